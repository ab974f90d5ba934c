"""pytest-benchmark: how it is started, and how its JSON is read. Its times are seconds for one call."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernelfleet.workers.model.records import Result, now
from kernelfleet.workers.programs.reading import json_output, names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject, Output
from kernelfleet.workers.programs.reading.problems import Notice
from kernelfleet.workers.programs.reading.timing import SECOND, Measurement
from kernelfleet.workers.programs.tool import Listing, Options, Tool

NAME = "pytest-benchmark JSON"
_PLUG_IN = Path(__file__).with_name("kernelfleet_pytest.py")


class TimedTest(NamedTuple):
    name: str
    #: The name with its module and class: ``tests/test_json.py::test_load``.
    full_name: str
    outcome: Measurement
    iterations: int | None
    #: The median of whatever samples it has, which is part of an imported run's uid.
    plain_median: float


class PytestBenchmark(Tool):
    """A small plug-in lists the tests that use the ``benchmark`` fixture, and selects one by its id."""

    output_format = NAME

    def _with_plug_in(self, scratch: Path, arguments: list[str], variables: dict[str, str]) -> Options:
        (scratch / _PLUG_IN.name).write_bytes(_PLUG_IN.read_bytes())
        return Options(["-p", _PLUG_IN.stem, "--benchmark-only", *arguments], variables, scratch)

    def listing_options(self, scratch: Path) -> Options:
        return self._with_plug_in(scratch, ["--collect-only"], {"KERNELFLEET_LIST_TO": str(scratch / "tests.json")})

    def listing(self, output: str, scratch: Path) -> Listing | None:
        if not (scratch / "tests.json").exists():
            return None
        [listed] = outputs((scratch / "tests.json").read_text())
        return list(zip((test.full_name for test in listed.records), results_of(listed, "", now()), strict=True))

    def run_options(self, selector: str | None, seconds: float, results: Path) -> Options:
        arguments = [f"--benchmark-json={results}"]
        if not self._has("--benchmark-max-time"):
            arguments.append(f"--benchmark-max-time={seconds:.6f}")
        return self._with_plug_in(results.parent, arguments, {"KERNELFLEET_ONLY_TEST": selector or ""})

    def read(self, text: str) -> Iterator[Result | Notice]:
        for output in outputs(text):
            yield from output.notices
            yield from results_of(output, "", now())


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
        name, calls = names.exact_name(test.name), test.iterations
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
