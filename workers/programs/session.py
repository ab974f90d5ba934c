"""One benchmark program with one set of parameters, on one machine: check it, list its benchmarks, and run them."""

import os
import platform
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.api.needs import LIBRARY, MODULE, Needs
from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.detection.capabilities import capabilities
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.model.id_filter import matching
from kernelfleet.workers.model.plan import Settings, Task
from kernelfleet.workers.model.project import DEFAULT_VARIANT, PROGRAM, Format, Project
from kernelfleet.workers.model.records import CPU, NATIVE, Machine, Result, SkipKind, Status, now
from kernelfleet.workers.programs import commands
from kernelfleet.workers.programs.google_benchmark import GoogleBenchmark
from kernelfleet.workers.programs.llama_bench import LlamaBench
from kernelfleet.workers.programs.pytest_benchmark import PytestBenchmark
from kernelfleet.workers.programs.tool import Options, Tool
from kernelfleet.workers.stats.medians import estimate
from kernelfleet.workers.system.process import MOST_OUTPUT_BYTES, Exit, run_command, with_log

_TOOLS: dict[Format, type[Tool]] = {
    "google-benchmark": GoogleBenchmark,
    "pytest-benchmark": PytestBenchmark,
    "llama-bench": LlamaBench,
    "time": Tool,
}
_MOST_TIMINGS = 1_000


@dataclass
class Failed(Exception):
    """The program as a whole failed or was skipped."""

    status: Status
    reason: str
    #: Any that it reported before it failed.
    results: Sequence[Result] = ()
    skip_kind: SkipKind | None = None


def _not_chosen() -> Failed:
    return Failed("skipped", "-k matches nothing that it has", skip_kind="not_chosen")


@dataclass(frozen=True)
class Part:
    """What one start of the program measures: one listed benchmark, or else all that the program has."""

    #: The name by which the tool selects the benchmark. None runs everything that the program has.
    selector: str | None = None
    #: Placeholders, without times, for the results that this start should report. There are several if the program
    #: lists several benchmarks under one name.
    expected: tuple[Result, ...] = ()


@dataclass(frozen=True)
class Place:
    """The machine and CPUs that a program runs on, with the run's settings."""

    machine: Machine
    core_class: str | None
    cpus: list[int]
    settings: Settings


class ProgramSession:
    def __init__(self, place: Place, project: Project, task: Task) -> None:
        self._place, self._task, self._filters = place, task, project["filters"]
        self._program = program = project["programs"][task.benchmark]
        self._threads = len(place.cpus) if program["threads"] == "all" else program["threads"]
        self._values = {"threads": self._threads} | task.params
        self._tool = _TOOLS[program["format"]](commands.words_of(program["command"], self._values))
        self._is_verified = False
        self._folder = Path()

    @property
    def is_whole_command(self) -> bool:
        """Whether the command's own wall time is measured (``format = "time"``), so that it has only one result."""
        return self._program["format"] == "time"

    def planned_result(self, ending: Failed | None = None) -> Result:
        """Return the one result that the plan expects of this program, which says how the program as a whole ended."""
        task, machine = self._task, self._place.machine.name
        result = Result(
            machine, task.benchmark, task.params, DEFAULT_VARIANT, "ok", role=PROGRAM, verified=self._is_verified
        )
        return (
            replace(result, status=ending.status, reason=ending.reason, skip_kind=ending.skip_kind)
            if ending
            else result
        )

    def refuse_if_unable(self) -> None:
        """Raise `Failed` if this machine cannot run the program. That is known without building it."""
        hardware, cpus = self._place.machine.hardware, len(self._place.cpus)
        if self.is_whole_command and self._filters:
            name = f"{case_id(self._task.benchmark, self._task.params)}/{DEFAULT_VARIANT}"
            if not matching({name}, self._filters):
                raise _not_chosen()
        if hardware.isa != NATIVE:
            raise Failed(
                "skipped",
                f"a program is built by its own project, so it cannot be limited to {hardware.isa}; "
                "run it without --isa",
            )
        words = capabilities(hardware, platform.system(), cpus)
        if unmet := Needs.parse(self._program["needs"]).unmet(
            lambda word: word in words or word.startswith((MODULE, LIBRARY))
        ):
            raise Failed("skipped", f"needs {' or '.join(unmet)}")
        if self._threads > cpus:
            raise Failed("skipped", f"needs {self._threads} cores, and there are {cpus} to measure on")
        declared = [commands.filled(path, self._values) for path in self._program["inputs"]]
        for path in (Path(text).expanduser() for text in (*declared, *self._tool.inputs())):
            if path.is_absolute() and not path.exists():
                raise Failed("skipped", f"this host has no {path}")

    def start(self, folder: Path) -> Generator[None, None, list[Part]]:
        """Run the program's check command in ``folder``, and return the parts that the ``-k`` filters choose.

        ``folder`` is in this host's build of the project. Under ``--check`` there are no parts, as nothing is timed.
        """
        self._folder = folder
        if self._program["check"]:
            ended = yield from self._run(commands.arguments_of(self._program["check"], self._values), Options())
            if ended.failure:
                raise Failed("wrong" if ended.status == "crashed" else ended.status, ended.reason("its check"))
            self._is_verified = True
        if self._place.settings.check:
            if not self._is_verified:
                raise Failed("skipped", "it has no check command; add one to kernelfleet.toml")
            return []
        parts = yield from self._listed()
        if parts is None:
            return [Part()]
        chosen = {result.key for result in self._chosen([result for part in parts for result in part.expected])}
        return [part for part in parts if any(result.key in chosen for result in part.expected)]

    def _listed(self) -> Generator[None, None, list[Part] | None]:
        """Ask the program for its benchmarks, and return a part for each. Return None if it cannot list them."""
        with tempfile.TemporaryDirectory(prefix="kf-") as scratch:
            options = self._tool.listing_options(Path(scratch))
            if options is None:
                return None
            ended = yield from self._run(self._arguments(), options)
            if ended.failure:
                raise Failed(ended.status, ended.reason("listing its benchmarks, it"))
            listing = self._tool.listing(ended.output, Path(scratch))
        if listing is None:
            return None
        if not listing:
            raise Failed("crashed", with_log("it has no benchmarks", ended.log))
        by_selector: dict[str, list[Result]] = {}
        for selector, result in listing:
            bare = Result(result.machine, result.benchmark, result.params, result.variant, "lost")
            by_selector.setdefault(selector, []).append(self._as_measured_here(bare, []))
        return [Part(selector, tuple(expected)) for selector, expected in by_selector.items()]

    def measure(self, part: Part, seconds: float, fewest: int) -> Generator[None, None, list[Result]]:
        """Start the program for one part, and sample for about ``seconds``.

        If the part is one listed benchmark, a failure is returned as that benchmark's result. Otherwise it raises
        `Failed`. A command that is timed as a whole is started repeatedly, at least ``fewest`` times.
        """
        if self.is_whole_command:
            return [(yield from self._time_command(seconds, fewest))]
        try:
            found = yield from self._measure(part, seconds)
        except Failed as failure:
            if part.selector is None:
                raise
            return [replace(r, status=failure.status, reason=failure.reason, measured_at=now()) for r in part.expected]
        return found

    def _measure(self, part: Part, seconds: float) -> Generator[None, None, list[Result]]:
        with tempfile.TemporaryDirectory(prefix="kf-") as scratch:
            file = Path(scratch, "results.json")
            ended = yield from self._run(self._arguments(), self._tool.run_options(part.selector, seconds, file))
            is_written = file.exists() and 0 < file.stat().st_size <= MOST_OUTPUT_BYTES
            text = file.read_text(errors="replace") if is_written else ended.output
        try:
            read, problem = self._tool.results(text), None
        except InputError as error:
            read, problem = [], str(error)
        if len(read) == len(part.expected):  # Keep the listed names, which differ if a wrapper script is used.
            read = [
                replace(new, benchmark=old.benchmark, params=old.params)
                for new, old in zip(read, part.expected, strict=True)
            ]
        results = [self._as_measured_here(result, ended.noise) for result in read]
        if ended.failure:
            raise Failed(ended.status, ended.reason("it"), self._chosen(results, strictly=False))
        if problem and part.selector and "Failed to match any benchmarks" in ended.log:
            return []  # The selector was no benchmark, but some other line that the program printed in its listing.
        if problem:
            raise Failed("crashed", with_log(f"its output cannot be read: {problem}", ended.log))
        return results if part.selector else self._chosen(results)

    def _time_command(self, seconds: float, fewest: int) -> Generator[None, None, Result]:
        """Time the whole command. If there are to be several samples, a first run only warms the caches."""
        warm_ups = 1 if fewest > 1 else 0
        runs: list[Exit] = []
        while len(runs) < warm_ups + fewest or (
            sum(r.wall_ns for r in runs) < seconds * 1e9 and len(runs) < _MOST_TIMINGS
        ):
            runs.append((yield from self._run(self._arguments(), Options())))
            if runs[-1].failure:
                raise Failed(runs[-1].status, runs[-1].reason("it"))
        samples = [float(run.wall_ns) for run in runs[warm_ups:]]
        flags = [flag for run in runs for flag in run.noise]
        median, low, high = estimate(samples)
        return replace(
            self.planned_result(),
            samples_ns=samples,
            median_ns=median,
            low_ns=low,
            high_ns=high,
            best_ns=min(samples),
            noise=[flag for flag in dict.fromkeys(flags) if 2 * flags.count(flag) >= len(runs)],
            threads=self._threads,
            core_class=self._place.core_class,
        )

    def _arguments(self) -> list[str]:
        return commands.arguments_of(self._program["command"], self._values)

    def _run(self, arguments: list[str], options: Options) -> Generator[None, None, Exit]:
        cpus = self._place.cpus[: self._threads]
        variables = dict(os.environ) | DEVICES[CPU].child_environment(self._place.machine.hardware, cpus, None)
        variables |= {name: commands.filled(value, self._values) for name, value in self._program["env"].items()}
        variables |= options.variables
        if options.import_from:
            variables["PYTHONPATH"] = os.pathsep.join(
                filter(None, [str(options.import_from), variables.get("PYTHONPATH")])
            )
        timeout = self._program["timeout"] or self._place.settings.timeout
        return run_command(commands.with_options(arguments, options.arguments), self._folder, variables, cpus, timeout)

    def _as_measured_here(self, result: Result, noise: list[str]) -> Result:
        """Give a result that a tool reported this machine's name, and the parameters that the tool does not know."""
        task_params = self._task.params
        if self._program["format"] == "llama-bench":  # It reports whatever it was given on its command line.
            given = commands.placeholders(commands.bare(self._program["command"]))
            task_params = {name: value for name, value in task_params.items() if name not in given}
        if (result.threads or 1) > self._threads and result.status == "ok":
            reason = (
                f"it ran {result.threads} threads on {self._threads} CPUs; "
                "raise the program's threads in kernelfleet.toml"
            )
            result = Result(result.machine, result.benchmark, result.params, result.variant, "skipped", reason)
        return replace(
            result,
            machine=self._place.machine.name,
            params=result.params | task_params,
            measured_at=now(),
            noise=noise,
            core_class=self._place.core_class,
            program=self._task.benchmark,
            verified=self._is_verified,
        )

    def _chosen(self, results: list[Result], strictly: bool = True) -> list[Result]:
        """Keep the results that the ``-k`` filters match. A filter that names the program matches all of them.

        With ``strictly``, raise `Failed` if none is left.
        """
        name = f"{case_id(self._task.benchmark, self._task.params)}/{DEFAULT_VARIANT}"
        words = {word for text in self._filters for word in text.split()}
        names_program = {self._task.benchmark, name} & words or any(
            w.startswith(f"{self._task.benchmark}[") for w in words
        )
        if not self._filters or (names_program and matching({name}, self._filters)):
            return results
        ids = [f"{case_id(result.benchmark, result.params)}/{result.variant}" for result in results]
        kept = matching(set(ids), self._filters)
        if strictly and not kept:
            raise _not_chosen()
        return [result for result, result_id in zip(results, ids, strict=True) if result_id in kept]
