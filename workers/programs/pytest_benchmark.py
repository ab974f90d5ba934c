"""pytest-benchmark: how it is started, and how its JSON is read. Its times are seconds for one call."""

import json
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from kernelfleet.workers.model.records import Result, now
from kernelfleet.workers.programs.reading import json_output, names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject, Output
from kernelfleet.workers.programs.reading.problems import Notice
from kernelfleet.workers.programs.reading.timing import SECOND, Measurement
from kernelfleet.workers.programs.tool import (
    RESULTS_FILE,
    WHILE_LISTING,
    Failed,
    ListedBenchmark,
    Listing,
    Options,
    Start,
    Tool,
)
from kernelfleet.workers.system.process import Exit, with_log

NAME = "pytest-benchmark JSON"
_PLUG_IN = Path(__file__).with_name("kernelfleet_pytest.py")
_REPORT = "report.json"
_NO_TESTS = "exited with code 5"
#: The part of an object's ``repr`` that differs in every process.
_ADDRESS = re.compile(r" at 0x[0-9A-Fa-f]{6,}")


class TimedTest(NamedTuple):
    name: str
    #: The name with its module and class: ``tests/test_json.py::test_load``.
    full_name: str
    outcome: Measurement
    iterations: int | None
    #: The median of whatever samples it has, which is part of an imported run's uid.
    plain_median: float


class PytestBenchmark(Tool):
    """A small plug-in lists the tests that use the ``benchmark`` fixture, and runs one."""

    output_format = NAME

    def __init__(self, words: Sequence[str], variables: dict[str, str], threads: int) -> None:
        super().__init__(words, variables, threads)
        #: From the listing: the file of each selector, and why each file that was skipped whole was.
        self._files: dict[str, str] = {}
        self._skipped: dict[str, str] = {}

    def listing(self, start: Start, scratch: Path) -> Listing:
        """List the tests twice. A test whose id is not the same both times is known by its position."""
        reports = []
        for _ in range(2):
            ended = yield from start(_with_plug_in(scratch, ["--collect-only"]))
            reports.append(report := _report_in(scratch))
            if report and not report["tests"] and report["skipped"] and ended.failure in (None, _NO_TESTS):
                raise Failed("skipped", "; ".join(dict.fromkeys(report["skipped"].values())))
            if ended.failure and ended.failure != _NO_TESTS:
                raise Failed(ended.status, ended.reason(WHILE_LISTING))
            if not report:
                return None
            if not report["tests"]:
                raise Failed("crashed", with_log("it has no benchmarks", ended.log))
        first, second = reports
        self._skipped = first["skipped"]
        again = {_ADDRESS.sub("", test["id"]) for test in second["tests"]}
        selectors, named = [], Output[TimedTest](first)
        for test in first["tests"]:
            name, full_name = test["name"], test["id"]
            if _ADDRESS.sub("", full_name) not in again:
                name, full_name = test["position"].rpartition("::")[2], test["position"]
            selectors.append(test["position"] if _ADDRESS.search(full_name) else full_name)
            self._files[selectors[-1]] = test["file"]
            named.records.append(TimedTest(name, full_name, Measurement(status="lost"), None, 0))
        return list(map(ListedBenchmark, selectors, results_of(named, "", now())))

    def run_options(self, selector: str | None, seconds: float, scratch: Path) -> Options:
        # A skipped test leaves nothing to save, and a project that turns warnings into errors would fail on that.
        arguments = [f"--benchmark-json={scratch / RESULTS_FILE}", "-W", "ignore:Not saving anything"]
        if not self._has("--benchmark-max-time"):
            arguments.append(f"--benchmark-max-time={seconds:.6f}")
        order = {"selector": selector, "file": self._files[selector]} if selector else {}
        return _with_plug_in(scratch, arguments, **order)

    def why_untimed(self, ended: Exit, scratch: Path) -> str | None:
        reasons = _report_in(scratch).get("skipped", {})
        return next((reason for name, reason in reasons.items() if name not in self._skipped), None)

    def why_unlisted(self, result: Result) -> str | None:
        module = f"{result.params.get('module')}/".replace("::", "/")
        return next((reason for name, reason in self._skipped.items() if module.startswith(f"{name}/")), None)

    def may_share_names_with(self, other: Self) -> bool:
        return self._words[1:] == other._words[1:]

    def read(self, text: str) -> Iterator[Result | Notice]:
        for output in outputs(text):
            yield from output.notices
            yield from results_of(output, "", now())


def _with_plug_in(scratch: Path, arguments: list[str], **order: str) -> Options:
    (scratch / _PLUG_IN.name).write_bytes(_PLUG_IN.read_bytes())
    (scratch / _REPORT).unlink(missing_ok=True)
    variables = {"KERNELFLEET_PYTEST": json.dumps(order | {"report": str(scratch / _REPORT)})}
    return Options(["-p", _PLUG_IN.stem, "--benchmark-only", *arguments], variables, scratch)


def _report_in(scratch: Path) -> JsonObject:
    return dict(json.loads((scratch / _REPORT).read_text())) if (scratch / _REPORT).exists() else {}


def outputs(text: str) -> Iterator[Output[TimedTest]]:
    return json_output.documents(text, "benchmarks", "fullname", read_test)


def read_test(row: JsonObject) -> TimedTest:
    name, full_name = row["name"], row.get("fullname") or row["name"]
    for text in (name, full_name):
        names.require_text(text)
    stats = row.get("stats") or {}
    samples, rounds = timing.samples_ns(stats.get("data"), SECOND), timing.count_of(stats.get("rounds"))
    median = timing.optional_ns(stats.get("median"), SECOND)
    if samples and (len(samples) >= (rounds or 1) or not median):
        outcome = timing.from_samples(samples)
    elif median:
        deviation = (timing.optional_ns(stats.get("iqr"), SECOND) or 0) / timing.IQR_PER_DEVIATION
        outcome = timing.from_summary(median, deviation, rounds, timing.optional_ns(stats.get("min"), SECOND))
    else:
        outcome = timing.unusable(stats.get("median"))
    plain_median = statistics.median(samples) if samples else median or 0
    return TimedTest(name, full_name, outcome, timing.count_of(stats.get("iterations")), plain_median)


def results_of(output: Output[TimedTest], machine: str, at: str) -> list[Result]:
    python, results = _python_of(output.header.get("machine_info") or {}), []
    for test in output.records:
        params: names.Params = {}
        if module := test.full_name.removesuffix(test.name).removesuffix("::"):
            params["module"] = names.exact_name(module.replace("\\", "/"))
        if python:
            params["python"] = python
        name, calls = names.exact_name(_ADDRESS.sub("", test.name)), test.iterations
        results.append(
            Result(machine, name, params, names.DEFAULT_VARIANT, measured_at=at, calls_per_sample=calls, **test.outcome)
        )
    return timing.numbered(results)


def _python_of(info: JsonObject) -> str | None:
    """Return ``3.13`` or ``PyPy 3.10``. A patch release is only a change of environment, and continues the series."""
    version = ".".join(str(info.get("python_version") or "").split(".")[:2])
    implementation = info.get("python_implementation") or "CPython"
    if implementation != "CPython":
        return names.short_name("Python", f"{implementation} {version}")
    return names.short_name("Python", version) if version else None
