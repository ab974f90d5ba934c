"""The Bencher Metric Format: ``{"BENCHMARK": {"MEASURE": {"value": 1.5}}}``. Its ``latency`` is the time, in ns."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.measures import tools_reading
from kernelfleet.workers.model.measures import TIME, Reading, Readings, is_value
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.programs.reading import names, timing
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, Notice, left_out
from kernelfleet.workers.programs.reading.timing import Measurement

NAME = "Bencher Metric Format"

_TEXT = r'"(?:[^"\\\n]|\\.){0,2000}"'
_START = re.compile(
    rf'^[ \t]*(\{{)\s*{_TEXT}\s*:\s*\{{\s*{_TEXT}\s*:\s*\{{\s*"(?:lower_|upper_)?value"\s*:', re.MULTILINE
)
#: The measures that Bencher itself defines, other than time.
_DEFINED = {
    "throughput": Reading(value=0, unit="operations/s", better="higher"),
    "file-size": Reading(value=0, unit="bytes", better="lower"),
    "build-time": Reading(value=0, unit="s", better="lower"),
}


def recognises(text: str) -> bool:
    return _START.search(text) is not None


def read(text: str) -> Iterator[Result | Notice]:
    """Yield a result for each benchmark. Log lines may stand around the JSON, and several objects may follow."""
    benchmarks: dict[str, Any] = {}
    position = 0
    while start := _START.search(text, position):
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.start(1))
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno}: {error.msg}; it may have been cut short") from None
        for name, metrics in document.items():
            earlier = benchmarks.setdefault(name, metrics)
            if earlier is not metrics:
                if not (isinstance(earlier, dict) and isinstance(metrics, dict)) or earlier.keys() & metrics.keys():
                    raise InputError(f"it has a measure of {name[:200]!r} twice; give each run a file of its own")
                earlier.update(metrics)
    for name, metrics in benchmarks.items():
        try:
            yield _result(name, metrics)
        except DATA_ERRORS as error:
            yield left_out(f"benchmark {name[:200]!r}", error)


def _result(name: str, metrics: dict[str, Any]) -> Result:
    outcome = Measurement(status="ok")
    readings: Readings = {}
    for written, metric in metrics.items():
        measure, value = names.short_name("measure", written), metric["value"]
        if measure in ("latency", TIME):
            outcome = _time(metric) if timing.is_time(value) else timing.unusable(value)
        elif not is_value(value):  # Leaving it out would let a NaN pass a gate.
            reason = f"its {measure} is {str(value)[:60]}, which is not a usable number"
            return Result("", names.exact_name(name), {}, names.DEFAULT_VARIANT, "wrong", reason)
        else:
            known = _DEFINED.get(measure)
            readings[measure] = {**known, "value": value} if known else tools_reading(measure, value)
    if not metrics:
        raise InputError("it has no measure")
    measures = readings if readings and outcome["status"] == "ok" else None
    return Result("", names.exact_name(name), {}, names.DEFAULT_VARIANT, measures=measures, **outcome)


def _time(metric: dict[str, Any]) -> Measurement:
    """The format does not say what its bounds are, so they are kept as the interval only if they enclose the value."""
    outcome = timing.from_samples([float(metric["value"])])
    low, high = (timing.optional_ns(metric.get(bound)) for bound in ("lower_value", "upper_value"))
    if low and high and low <= outcome["median_ns"] <= high:
        outcome["low_ns"], outcome["high_ns"] = low, high
    return outcome
