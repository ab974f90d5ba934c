"""Judge two sets of stored results against the noise between runs, with a correction for multiple comparisons."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelfleet.orchestrator.analysis.changes.values import changes_of_values
from kernelfleet.orchestrator.analysis.measure_rows import measure_row
from kernelfleet.orchestrator.analysis.series_changes import changes_among, segment_key, segments
from kernelfleet.orchestrator.model.history import Point, VariantOnMachine, timed
from kernelfleet.orchestrator.model.verdicts import Ruling, SideFacts, VerdictRow, not_compared
from kernelfleet.workers.model.measures import Measure
from kernelfleet.workers.stats.significance import FALSE_ALARM_RATE, THRESHOLD, t_beyond, t_tail, verdict

DEFINITION_CHANGED, HARDWARE_CHANGED = "its definition changed", "its hardware changed"
#: The most results that are used for each side's time, and from each branch's other runs to estimate the noise.
_MOST_A_SIDE, _MOST_HISTORY = 10, 40
#: With fewer degrees of freedom than this, a series' own estimate of its noise is not trusted.
_ENOUGH_DEGREES = 3
#: The relative noise that is assumed when there are too few results to estimate it.
_ASSUMED_NOISE = 0.05
#: The weights, in degrees of freedom, of `_ASSUMED_NOISE` and of the noise pooled from all the series in the table.
_ASSUMED_DEGREES, _POOLED_DEGREES = 5, 2
_LEAST_NOISE = 0.005


class Difference(NamedTuple):
    """The difference between two sides, with the data from which the series' noise is estimated."""

    log_ratio: float
    #: The variance of ``log_ratio``, divided by the variance of one result.
    leverage: float
    #: The squared residuals of results that should have been equal.
    sum_of_squares: float
    degrees_of_freedom: int


@dataclass(frozen=True)
class Comparison:
    """One row before its verdict."""

    name: VariantOnMachine
    sides: SideFacts
    #: A string is the reason why the sides cannot be compared.
    difference: Difference | str


class _Test(NamedTuple):
    p_value: float
    log_ratio: float
    standard_error: float
    degrees_of_freedom: int
    noise_is_assumed: bool


def comparison_of(
    name: VariantOnMachine,
    base: Sequence[Point],
    head: Sequence[Point],
    others: Sequence[Sequence[Point]] = (),
    across_hardware: bool = False,
) -> Comparison:
    """Return the difference between two sides' times, or the reason why they cannot be compared.

    Each list of points has the oldest first. Only a side's results since its last change in time are used. ``others``
    holds the points that belong to neither side, with a list for each branch; they help to estimate the noise. Unless
    ``across_hardware``, the sides must have been measured on the same class of hardware.
    """
    head_used = _newest_level(timed(head))
    same_hardware = [p for p in timed(base) if head_used and p.hardware_class_id == head_used[-1].hardware_class_id]
    base_used = _newest_level(timed(base) if across_hardware else same_hardware or timed(base))
    sides = SideFacts(
        base_ns=math.exp(_mean_log(base_used)) if base_used else None,
        base_count=len(base_used),
        base_status=base[-1].status if base else None,
        head_ns=math.exp(_mean_log(head_used)) if head_used else None,
        head_count=len(head_used),
        head_status=head[-1].status if head else None,
        base=None,
        head=None,
        unit="ns",
    )
    sides["base"], sides["head"] = sides["base_ns"], sides["head_ns"]
    for side, points, used in (("head", head, head_used), ("base", base, base_used)):
        if not points:
            return Comparison(name, sides, f"{side} lacks it")
        if not used or (side == "head" and not points[-1].median_ns):
            return Comparison(name, sides, f"{side} is {points[-1].status}: {points[-1].reason}")
    if not across_hardware and not same_hardware:
        return Comparison(name, sides, HARDWARE_CHANGED)
    if base_used[-1].definition_hash != head_used[-1].definition_hash:
        return Comparison(name, sides, DEFINITION_CHANGED)
    groups = [base_used, head_used]
    groups += [level for points in others for level in _levels(timed(points)[-_MOST_HISTORY:])]
    difference = Difference(
        log_ratio=_mean_log(head_used) - _mean_log(base_used),
        leverage=_leverage(base_used) + _leverage(head_used),
        sum_of_squares=sum(len(group) * _variance_of_logs(group) for group in groups),
        degrees_of_freedom=sum(len(group) - 1 for group in groups),
    )
    return Comparison(name, sides, difference)


def row_of_measure(
    name: VariantOnMachine,
    rule: Measure,
    base: Sequence[Point],
    head: Sequence[Point],
    others: Sequence[Point] = (),
    across_hardware: bool = False,
) -> VerdictRow:
    """Compare two sides' points in the series of a measure other than time, as `comparison_of` does times."""

    def newest_level(points: Sequence[Point]) -> Sequence[Point]:
        part = segments(points)[-1] if points else []
        changes = changes_of_values([point.value for point in part], rule) if part else []
        return part[changes[-1].at if changes else 0 :][-_MOST_A_SIDE:]

    head_used = newest_level(timed(head)) if timed(head[-1:]) else []
    same_hardware = [p for p in timed(base) if not head_used or p.hardware_class_id == head_used[-1].hardware_class_id]
    base_used = newest_level(timed(base) if across_hardware else same_hardware)
    obstacle = None
    for side, points in (("base", base), ("head", head)):
        if not points:
            obstacle = f"{side} lacks it"
        elif points[-1].status != "ok" and (side == "head" or not timed(points)):
            obstacle = f"{side} is {points[-1].status}: {points[-1].reason}"
    if timed(base) and head_used and not base_used:
        obstacle = HARDWARE_CHANGED
    elif base_used and head_used and segment_key(base_used[-1])[1:] != segment_key(head_used[-1])[1:]:
        obstacle = DEFINITION_CHANGED
    of_time = verdicts([comparison_of(name, [], [])])[0]
    of_time["base_status"], of_time["head_status"] = (points[-1].status if points else None for points in (base, head))
    values = [[point.value for point in points] for points in (base_used, head_used, timed(others)[-_MOST_HISTORY:])]
    return measure_row(of_time, rule, values[0], values[1], values[2], obstacle)


def _mean_log(points: Sequence[Point]) -> float:
    return math.fsum(math.log(point.median_ns) for point in points) / len(points)


def _variance_of_logs(points: Sequence[Point]) -> float:
    mean = _mean_log(points)
    return math.fsum((math.log(point.median_ns) - mean) ** 2 for point in points) / len(points)


def _leverage(points: Sequence[Point]) -> float:
    """Return the variance of a side's mean, relative to that of one result.

    If all its results are flagged as noisy, their standard deviation is taken to be double.
    """
    return (4 if all(point.noise for point in points) else 1) / len(points)


def _levels(points: Sequence[Point]) -> list[Sequence[Point]]:
    """Split timed points into stretches within which nothing changed."""
    found: list[Sequence[Point]] = []
    for part in segments(points):
        edges = [0, *(change.at for change in changes_among(part)), len(part)]
        found += [part[start:end] for start, end in itertools.pairwise(edges)]
    return found


def _newest_level(points: Sequence[Point]) -> Sequence[Point]:
    return _levels(points)[-1][-_MOST_A_SIDE:] if points else []


def verdicts(comparisons: Sequence[Comparison], threshold: float = THRESHOLD) -> list[VerdictRow]:
    """Judge a table. Holm's correction holds the chance of any false ``slower`` or ``faster`` to `FALSE_ALARM_RATE`."""
    differences = {
        i: entry.difference for i, entry in enumerate(comparisons) if isinstance(entry.difference, Difference)
    }
    variances = [
        entry.sum_of_squares / entry.degrees_of_freedom
        for entry in differences.values()
        if entry.degrees_of_freedom >= _ENOUGH_DEGREES
    ]
    pooled_variance = statistics.median(variances) if len(variances) >= 5 else None
    tests = {index: _t_test(difference, pooled_variance) for index, difference in differences.items()}
    significant = set()
    for rank, index in enumerate(sorted(tests, key=lambda index: tests[index].p_value)):
        if tests[index].p_value * (len(tests) - rank) >= FALSE_ALARM_RATE:
            break
        significant.add(index)
    rows: list[VerdictRow] = []
    for index, entry in enumerate(comparisons):
        if isinstance(entry.difference, str):
            ruling = not_compared(entry.difference)
        else:
            ruling = _ruling(tests[index], index in significant, threshold)
            ruling["difference"] = (entry.sides["head"] or 0) - (entry.sides["base"] or 0)
        rows.append({**entry.name, **entry.sides, **ruling})
    return rows


def _t_test(difference: Difference, pooled_variance: float | None) -> _Test:
    """Test a difference against the series' own noise, blended with the typical noise of all the series compared.

    ``pooled_variance`` is that typical noise, or None if too few series have an estimate. A series with too few results
    of its own is then blended with `_ASSUMED_NOISE` instead.
    """
    is_assumed = pooled_variance is None and difference.degrees_of_freedom < _ENOUGH_DEGREES
    if is_assumed:
        prior_variance, prior_degrees = _ASSUMED_NOISE**2, _ASSUMED_DEGREES
    elif pooled_variance is not None:
        prior_variance, prior_degrees = pooled_variance, _POOLED_DEGREES
    else:
        prior_variance, prior_degrees = 0, 0
    degrees = difference.degrees_of_freedom + prior_degrees
    variance = max(_LEAST_NOISE**2, (difference.sum_of_squares + prior_variance * prior_degrees) / degrees)
    error, degrees = math.sqrt(variance * difference.leverage), min(200, degrees)
    return _Test(2 * t_tail(difference.log_ratio / error, degrees), difference.log_ratio, error, degrees, is_assumed)


def _ruling(test: _Test, is_significant: bool, threshold: float) -> Ruling:
    half_width = test.standard_error * t_beyond(0.025, test.degrees_of_freedom)
    one_sided = test.standard_error * t_beyond(0.05, test.degrees_of_freedom)
    return Ruling(
        verdict=verdict(test.log_ratio, one_sided, is_significant, threshold),
        difference=None,
        ratio=math.exp(test.log_ratio),
        ratio_low=math.exp(test.log_ratio - half_width),
        ratio_high=math.exp(test.log_ratio + half_width),
        reason=f"too few runs to know its noise, so {_ASSUMED_NOISE:.0%} is assumed" if test.noise_is_assumed else None,
    )
