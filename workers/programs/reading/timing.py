"""Times from other tools: their units, and the fields of a result that they fill."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Required, TypedDict

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.records import Result, SkipKind, Status
from kernelfleet.workers.stats.medians import estimate

#: In nanoseconds. Throughout this module, a numeric ``unit`` is the number of nanoseconds in a value's unit.
SECOND = 1e9
_UNIT_WORDS = {
    1.0: ("ns", "nsec", "nanosecond"),
    1e3: ("us", "μs", "usec", "microsecond"),
    1e6: ("ms", "msec", "millisecond"),
    1e9: ("s", "sec", "second"),
    6e10: ("min", "minute"),
    3.6e12: ("h", "hour"),
}
_UNITS = {word: ns for ns, words in _UNIT_WORDS.items() for word in words}
_UNITS |= {f"{word}s": ns for word, ns in _UNITS.items() if len(word) > 2}
#: The interquartile range of a normal distribution, in standard deviations.
IQR_PER_DEVIATION = 1.349


class Measurement(TypedDict, total=False):
    """The fields of a `Result` that say how a measurement ended."""

    status: Required[Status]
    reason: str
    skip_kind: SkipKind
    samples_ns: list[float]
    median_ns: float
    low_ns: float
    high_ns: float
    best_ns: float | None


@functools.lru_cache(256)
def unit_ns(unit: str) -> float:
    """Return how many nanoseconds a unit such as ``ms`` or ``ns/op`` is."""
    word = unit.strip().casefold().removesuffix("/op").removesuffix("/iter")
    if word not in _UNITS:
        raise InputError(f"the unit {unit!r} is not a time; use ns, us, ms or s")
    return _UNITS[word]


def is_time(value: Any, unit: float = 1.0) -> bool:
    return type(value) in (int, float) and 0 < value < 1e18 / unit


def time_ns(value: Any, unit: float = 1.0) -> float:
    """Return a time in nanoseconds, given its value and the nanoseconds in its unit."""
    if not is_time(value, unit):
        raise InputError(f"a time must be a positive, finite number, not {str(value)[:60]}")
    return _rounded(value * unit)


def _rounded(ns: float) -> float:
    """Round away the error of converting a unit, so that 1.01 ms is 1,010,000 ns."""
    return float(f"{ns:.15g}")


def optional_ns(value: Any, unit: float = 1.0) -> float | None:
    """Return a time in nanoseconds, or None if it is missing or unusable."""
    return _rounded(value * unit) if is_time(value, unit) else None


def samples_ns(values: Any, unit: float = 1.0) -> list[float]:
    """Return samples in nanoseconds, or none at all if any is unusable: the rest would give a biased median."""
    if not isinstance(values, list) or not all(is_time(value, unit) for value in values):
        return []
    return [_rounded(value * unit) for value in values]


def count_of(value: Any) -> int | None:
    """Return a positive count that the store can hold, or else None."""
    return value if type(value) is int and 0 < value < 2**31 else None


def from_samples(samples: list[float]) -> Measurement:
    median, low, high = estimate(samples) if len(samples) > 1 else (samples[0], samples[0], samples[0])
    return {
        "status": "ok",
        "samples_ns": samples,
        "median_ns": median,
        "low_ns": low,
        "high_ns": high,
        "best_ns": min(samples),
    }


def from_summary(median: float, deviation: float | None, count: int | None, best: float | None = None) -> Measurement:
    """Return the outcome for a tool's own statistics. The interval is that of a normal sample's median."""
    # A median's standard error is 1.253 times a mean's, and 1.96 of those make a 95% interval.
    half_width = min(median / 2, 1.96 * 1.253 * (deviation or 0) / math.sqrt(count or 1))
    return Measurement(
        status="ok", median_ns=median, low_ns=median - half_width, high_ns=median + half_width, best_ns=best
    )


def unusable(value: Any) -> Measurement:
    """Return the outcome for a benchmark whose time is negative, missing or not a number."""
    shown = "it is missing" if value is None else str(value)[:60]
    return Measurement(status="skipped", reason=f"its time is unusable: {shown}", skip_kind="unusable_time")


def numbered(results: Sequence[Result]) -> list[Result]:
    """Tell apart results that share a name: the second gets the parameter ``namesake=2``, and so on."""
    counts: dict[tuple[str, str, str], int] = {}
    distinct = []
    for result in results:
        counts[result.key] = count = counts.get(result.key, 0) + 1
        distinct.append(result if count == 1 else replace(result, params=result.params | {"namesake": count}))
    return distinct
