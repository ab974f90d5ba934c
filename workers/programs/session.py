"""One benchmark program with one set of parameters, on one machine: check it, list its benchmarks, and run them."""

import platform
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.api.needs import LIBRARY, MODULE, Needs
from kernelfleet.kernels.errors import InputError
from kernelfleet.workers import measures
from kernelfleet.workers.detection.capabilities import capabilities
from kernelfleet.workers.model.id_filter import matching
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.project import DEFAULT_VARIANT, PROGRAM, Format, Project
from kernelfleet.workers.model.records import Key, Result, now
from kernelfleet.workers.programs import commands
from kernelfleet.workers.programs.bencher import Bencher
from kernelfleet.workers.programs.google_benchmark import GoogleBenchmark
from kernelfleet.workers.programs.llama_bench import LlamaBench
from kernelfleet.workers.programs.pytest_benchmark import PytestBenchmark
from kernelfleet.workers.programs.reading import names
from kernelfleet.workers.programs.starting import Place, Starter
from kernelfleet.workers.programs.tool import RESULTS_FILE, Failed, ListedBenchmark, Options, Tool
from kernelfleet.workers.stats.medians import estimate
from kernelfleet.workers.system.process import MOST_OUTPUT_BYTES, Exit, with_log

_TOOLS: dict[Format, type[Tool]] = {
    "google-benchmark": GoogleBenchmark,
    "pytest-benchmark": PytestBenchmark,
    "llama-bench": LlamaBench,
    "bencher": Bencher,
    "time": Tool,
}
_MOST_TIMINGS = 1_000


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

    @property
    def key(self) -> Key | None:
        """What is the same for this part in every version of the program."""
        return self.expected[0].key if self.expected else None

    @property
    def title(self) -> str | None:
        return self.expected[0].benchmark if self.expected else None


class ProgramSession:
    def __init__(self, place: Place, project: Project, task: Task) -> None:
        self._place, self.task, self._filters = place, task, project["filters"]
        self._program = program = project["programs"][task.benchmark]
        self._threads = len(place.cpus) if program["threads"] == "all" else program["threads"]
        self._values = {"threads": self._threads} | task.params
        variables = {name: commands.filled(value, self._values) for name, value in program["env"].items()}
        words = commands.words_of(program["command"], self._values)
        self._tool = _TOOLS[program["format"]](words, variables, self._threads)
        self._starter = Starter(place, project, variables, program["timeout"] or place.settings.timeout, words)
        self._is_verified = False
        self._was_asked = False
        self._listed: list[ListedBenchmark] | None = None
        #: Whether its results get the parameter ``program``, because an earlier program reports the same names.
        self.is_second = False

    @property
    def is_whole_command(self) -> bool:
        """Whether the command's own wall time is measured (``format = "time"``), so that it has only one result."""
        return self._program["format"] == "time"

    def planned_result(self, ending: Failed | None = None) -> Result:
        """Return the one result that the plan expects of this program, which says how the program as a whole ended."""
        task, machine = self.task, self._place.machine.name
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
            name = f"{case_id(self.task.benchmark, self.task.params)}/{DEFAULT_VARIANT}"
            if not matching({name}, self._filters):
                raise _not_chosen()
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
        self._starter.refuse_if_cap_is_unknowable()

    def check(self, root: Path) -> Generator[None, None, None]:
        """Run the program's check command. ``root`` is the top of this host's build of the project."""
        self._starter.root = root
        if self._program["check"]:
            arguments = commands.arguments_of(self._program["check"], self._values)
            ended = yield from self._starter.run(arguments, Options(), self._threads)
            if ended.failure:
                raise Failed("wrong" if ended.status == "crashed" else ended.status, ended.reason("its check"))
            self._is_verified = True
        elif self._place.settings.check:
            raise Failed("skipped", "it has no check command; add one to kernelfleet.toml")

    def list_benchmarks(self, root: Path) -> Generator[None, None, None]:
        """Ask the program for its benchmarks, unless it has been asked already."""
        self._starter.root = root
        if not self._was_asked:
            self._was_asked = True
            with tempfile.TemporaryDirectory(prefix="kf-") as scratch:
                self._listed = yield from self._tool.listing(self._start, Path(scratch))

    def could_clash_with(self, other: "ProgramSession") -> bool:
        """Say whether only the benchmarks' own names can tell this program's results from another's."""
        return self._program["format"] == other._program["format"] and self._own_params == other._own_params

    def shares_names_with(self, other: "ProgramSession") -> bool:
        """Say whether two programs report one name. If either has no listing, their commands decide."""
        if self._listed is None or other._listed is None:
            return self._tool.may_share_names_with(other._tool)
        return not {entry.result.key for entry in self._listed}.isdisjoint(entry.result.key for entry in other._listed)

    def parts(self) -> list[Part]:
        """Return the parts that the ``-k`` filters choose, or raise `Failed`. Under ``--check`` there are none."""
        if self._place.settings.check:
            return []
        if self._listed is None:
            return [Part()]
        by_selector: dict[str, list[Result]] = {}
        for selector, result in self._listed:
            by_selector.setdefault(selector, []).append(self._as_measured_here(result, []))
        parts = [Part(selector, tuple(expected)) for selector, expected in by_selector.items()]
        chosen = {result.key for result in self._chosen([result for part in parts for result in part.expected])}
        return [part for part in parts if any(result.key in chosen for result in part.expected)]

    def why_unlisted(self, result: Result) -> str | None:
        return self._tool.why_unlisted(result)

    def measure(
        self, part: Part, seconds: float, fewest: int, warm_up: bool = True
    ) -> Generator[None, None, list[Result]]:
        """Start the program for one part, and sample for about ``seconds``.

        If the part is one listed benchmark, a failure is returned as that benchmark's result. Otherwise it raises
        `Failed`. A command that is timed as a whole is started repeatedly, at least ``fewest`` times. With ``warm_up``,
        an untimed start comes first, which measures its memory.
        """
        if self.is_whole_command:
            return [(yield from self._time_command(seconds, fewest, warm_up))]
        try:
            return (yield from self._measure(part, seconds))
        except Failed as failure:
            if part.selector is None or failure.skip_kind == "above_cap":
                raise
            return [replace(r, status=failure.status, reason=failure.reason, measured_at=now()) for r in part.expected]

    def _measure(self, part: Part, seconds: float) -> Generator[None, None, list[Result]]:
        threads = max([self._threads, *(result.threads or 1 for result in part.expected)])
        if threads > len(self._place.cpus):
            raise Failed("skipped", f"needs {threads} cores, and there are {len(self._place.cpus)} to measure on")
        with tempfile.TemporaryDirectory(prefix="kf-") as folder:
            scratch = Path(folder)
            options = self._tool.run_options(part.selector, seconds, scratch)
            options = replace(options, with_memory=self._tool.does_the_work)
            ended = yield from self._starter.run_within_cap(self._arguments(), options, threads)
            file, why_untimed = scratch / RESULTS_FILE, self._tool.why_untimed(ended, scratch)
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
        results = [self._as_measured_here(_judged(result, threads), ended.noise) for result in read]
        if ended.failure:
            raise Failed(ended.status, ended.reason("it"), self._chosen(results, strictly=False))
        if problem and why_untimed:
            raise Failed("skipped", why_untimed)
        if problem:
            raise Failed("crashed", with_log(f"its output cannot be read: {problem}", ended.log))
        results = [self._with_measures(result, [ended]) for result in results]
        return results if part.selector else self._chosen(results)

    def _with_measures(self, result: Result, starts: Sequence[Exit]) -> Result:
        """Add the built-in measures, unless the program has reported one of the same name."""
        if result.status != "ok":
            return result
        size = commands.filled(self._program.get("size", ""), self._values)
        if size and not self._starter.file_at(size).is_file():
            raise Failed("crashed", f"its size cannot be measured: there is no file {size}")
        readings = measures.of_program(measures.ProgramSubject(starts, self._starter.file_at(size) if size else None))
        return replace(result, measures=readings | (result.measures or {}) or None)

    def _time_command(self, seconds: float, fewest: int, warm_up: bool) -> Generator[None, None, Result]:
        if self._starter.has_unchecked_cap:  # The check slows a start a little, so this one is not timed.
            yield from self._starter.run_within_cap(self._arguments(), Options(), self._threads)
        runs: list[Exit] = []
        while len(runs) < warm_up + fewest or (
            sum(r.wall_ns for r in runs) < seconds * 1e9 and len(runs) < _MOST_TIMINGS
        ):
            is_timed = len(runs) >= warm_up
            options = Options(counters=self._place.settings.counters) if is_timed else Options(with_memory=True)
            runs.append((yield from self._start(options)))
            if runs[-1].failure:
                raise Failed(runs[-1].status, runs[-1].reason("it"))
        samples = [float(run.wall_ns) for run in runs[warm_up:]]
        flags = [flag for run in runs for flag in run.noise]
        median, low, high = estimate(samples)
        return replace(
            self._with_measures(self.planned_result(), runs),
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

    def _start(self, options: Options) -> Generator[None, None, Exit]:
        return self._starter.run(self._arguments(), options, self._threads)

    @property
    def _own_params(self) -> dict[str, Any]:
        """The program's parameters that its tool knows nothing of."""
        reported = self._tool.reported_params(commands.placeholders(commands.bare(self._program["command"])))
        return {name: value for name, value in self.task.params.items() if name not in reported}

    def as_second(self, result: Result) -> Result:
        """Give a result the parameters that tell it from another program's of the same name."""
        return replace(result, params=result.params | self.task.params | {PROGRAM: self.task.benchmark})

    def _as_measured_here(self, result: Result, noise: list[str]) -> Result:
        """Give a result that a tool reported this machine's name, and the parameters that the tool does not know."""
        result = replace(
            result,
            machine=self._place.machine.name,
            benchmark=names.without_folder(result.benchmark, self._starter.root),
            params=result.params | self._own_params,
            measured_at=now(),
            noise=noise,
            core_class=self._place.core_class,
            program=self.task.benchmark,
            verified=self._is_verified,
        )
        return self.as_second(result) if self.is_second else result

    def _chosen(self, results: Sequence[Result], strictly: bool = True) -> list[Result]:
        """Keep the results that the ``-k`` filters match. A filter that names the program matches all of them.

        With ``strictly``, raise `Failed` if none is left.
        """
        name = f"{case_id(self.task.benchmark, self.task.params)}/{DEFAULT_VARIANT}"
        words = {word for text in self._filters for word in text.split()}
        names_program = {self.task.benchmark, name} & words or any(
            w.startswith(f"{self.task.benchmark}[") for w in words
        )
        if not self._filters or (names_program and matching({name}, self._filters)):
            return list(results)
        ids = [f"{case_id(result.benchmark, result.params)}/{result.variant}" for result in results]
        kept = matching(set(ids), self._filters)
        if strictly and not kept:
            raise _not_chosen()
        return [result for result, result_id in zip(results, ids, strict=True) if result_id in kept]


def _judged(result: Result, cpus: int) -> Result:
    """Drop a time that was taken with more threads than CPUs, and mark a failure that the benchmark itself reported."""
    if (result.threads or 1) > cpus and result.status == "ok":
        reason = f"it ran {result.threads} threads on {cpus} CPUs; raise the program's threads in kernelfleet.toml"
        return Result(result.machine, result.benchmark, result.params, result.variant, "skipped", reason)
    return replace(result, skip_kind="declined") if result.status == "crashed" else result
