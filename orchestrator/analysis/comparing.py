"""Verdicts on two sets of results, by the noise between runs, and corrected across the table."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelfleet.orchestrator.analysis.regressions import changes_among, segments
from kernelfleet.workers.stats.significance import FALSE_ALARM_RATE, t_beyond, t_tail, verdict

Row = dict[str, Any]
_MOST_A_SIDE, _MOST_HISTORY = 10, 40
#: With fewer degrees of freedom than this, a series does not know its own noise.
_ENOUGH = 3
#: The noise that is assumed when no series knows its own, and how many degrees of freedom that guess is worth.
_ASSUMED, _ASSUMED_WORTH, _POOLED_WORTH = 0.05, 5, 2
_LEAST_NOISE = 0.005


@dataclass(frozen=True)
class Contrast:
    """One row before its verdict. The noise is in ``squares``, the residuals of results that should have been equal."""

    row: Row
    log_ratio: float | None = None
    #: The variance of ``log_ratio``, over that of one result.
    leverage: float = 0.0
    squares: float = 0.0
    freedom: int = 0


def contrast(identity: Row, base: Sequence[Any], head: Sequence[Any], others: Sequence[Sequence[Any]]) -> Contrast:
    """Each side's points, the oldest first, and the series' other points, by branch or machine."""
    row = identity | {"reason": None}
    used = []
    for name, points in (("base", base), ("head", head)):
        timed = [point for point in points if point.median_ns]
        used.append(_levels(timed)[-1][-_MOST_A_SIDE:] if timed else [])
        row |= {f"{name}_ns": math.exp(_mean_log(used[-1])) if timed else None, f"{name}_count": len(used[-1])}
        row[f"{name}_status"] = points[-1].status if points else None
        if not timed:
            row["reason"] = f"{name} is {points[-1].status}: {points[-1].reason}" if points else f"{name} lacks it"
    if row["reason"]:
        return Contrast(row)
    if len({points[-1].definition_hash for points in used}) > 1:
        return Contrast(row | {"reason": "its definition changed"})
    past = ([point for point in points if point.median_ns][-_MOST_HISTORY:] for points in others)
    groups = [*used, *(level for points in past for level in _levels(points))]
    squares = sum((math.log(point.median_ns) - _mean_log(group)) ** 2 for group in groups for point in group)
    # A side that was disturbed throughout is taken to be twice as noisy.
    leverage = sum((4 if all(point.noise for point in points) else 1) / len(points) for points in used)
    return Contrast(row, _mean_log(used[1]) - _mean_log(used[0]), leverage, squares, sum(len(g) - 1 for g in groups))


def _mean_log(points: Sequence[Any]) -> float:
    return math.fsum(math.log(point.median_ns) for point in points) / len(points)


def _levels(points: Sequence[Any]) -> list[Sequence[Any]]:
    found = []
    for part in segments(points):
        edges = [0, *(change.at for change in changes_among(part)), len(part)]
        found += [part[start:end] for start, end in itertools.pairwise(edges)]
    return list(found)


def judged(contrasts: Sequence[Contrast]) -> list[Row]:
    """Holm's correction holds the chance of any false ``slower`` or ``faster`` in the table to `FALSE_ALARM_RATE`."""
    known = [one.squares / one.freedom for one in contrasts if one.freedom >= _ENOUGH]
    pooled = statistics.median(known) if len(known) >= 5 else None
    tests = {}
    for index, one in enumerate(contrasts):
        if one.log_ratio is not None:
            guessing = pooled is None and one.freedom < _ENOUGH
            prior, worth = (_ASSUMED**2, _ASSUMED_WORTH) if guessing else (pooled or 0, _POOLED_WORTH * bool(pooled))
            variance = max(_LEAST_NOISE**2, (one.squares + prior * worth) / (one.freedom + worth))
            error, freedom = math.sqrt(variance * one.leverage), min(200, one.freedom + worth)
            tests[index] = (2 * t_tail(one.log_ratio / error, freedom), error, freedom, guessing)
    ranked = enumerate(sorted(tests, key=tests.__getitem__))
    passed = itertools.takewhile(lambda item: tests[item[1]][0] * (len(tests) - item[0]) < FALSE_ALARM_RATE, ranked)
    significant = {index for _, index in passed}

    def row(index: int, one: Contrast) -> Row:
        if one.log_ratio is None:
            return one.row | {"verdict": "inconclusive", "ratio": None, "ratio_low": None, "ratio_high": None}
        _, error, freedom, guessing = tests[index]
        half = error * t_beyond(0.025, freedom)
        said = verdict(one.log_ratio, error * t_beyond(0.05, freedom), index in significant)
        reason = f"too few runs to know its noise, so {_ASSUMED:.0%} is assumed" if guessing else None
        ratios = {
            name: math.exp(one.log_ratio + side * half)
            for name, side in (("ratio", 0), ("ratio_low", -1), ("ratio_high", 1))
        }
        return one.row | {"verdict": said, "reason": reason} | ratios

    return list(itertools.starmap(row, enumerate(contrasts)))
