"""Turn the probability of a change at each point into a list of changes.

A *level* is the typical log time of a stretch of points. A *cut* is the index of the first point of a new level. A
*step* is a change at one cut, and a *drift* is a change that is spread over many points.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.changes import noise, posterior
from kernelfleet.orchestrator.analysis.changes.drift import find_drift
from kernelfleet.workers.stats.significance import THRESHOLD, t_tail

#: A shorter series is not searched.
FEWEST_POINTS = 4
#: The prior odds of a change at each point, for each pass. They start high, since a missed change inflates the noise.
_ODDS = (0.2, 0.05, 0.02, 0.005)
#: New levels are taken to lie within about this much of the old, on the log scale.
_TYPICAL_RANGE = 0.4
#: The prior odds of the last `_RECENT` points are multiplied by up to `_RECENT_FAVOUR`. A change there has little
#: evidence yet, and is the one that users most need to hear of.
_RECENT, _RECENT_FAVOUR = 5, 20.0
#: A change is reported when this much probability lies within `_NEAR` points of it.
_LIKELY, _NEAR = 0.6, 4
#: A change is also reported when a longer stretch holds about this much probability in total.
_CERTAIN = 0.97
#: A cut with at least this probability is never merged with the cut before it as part of one slope.
_SHARP = 0.8
#: In a drift's ``possible_starts``, the weight of every start but the best estimate, whose weight is 1.
_FAINT = 0.01
#: A leap is a gap of `_LEAP_OVER_RANGE` times the range of the points on either side of it, or of `_SURE_LEAP` on the
#: log scale. `_late_leap` also needs `_LEAST_LEAP`, or less once over `_FEW_BEFORE` points show the usual range.
_LEAST_LEAP, _SURE_LEAP, _LEAP_OVER_RANGE, _FEW_BEFORE = math.log(1.5), math.log(3), 4, 3
#: `_grid` takes every level in the range if it spans fewer than `_FEW_LEVELS`, and never more than `_MOST_LEVELS`.
_FEW_LEVELS, _MOST_LEVELS = 30, 400
_WINDOW = np.ones(2 * _NEAR + 1)


@dataclass(frozen=True)
class Change:
    #: The index of the first point at the new level.
    at: int
    #: The median time on each side, up to the neighbouring changes.
    before: float
    after: float
    #: Each index at which it may have begun, with its probability.
    possible_starts: dict[int, float]
    #: Whether it is a drift and not a step. If so, ``at`` is only roughly where it began to show.
    gradual: bool
    #: The chance that noise alone would make so large a difference at this point.
    p_value: float

    @property
    def ratio(self) -> float:
        return self.after / self.before


def changes_in(
    values: Iterable[float], weights: Iterable[float] | None = None, threshold: float = THRESHOLD
) -> list[Change]:
    """Find the steps and drifts in a series of times. Values that are missing or not positive are ignored."""
    given = np.array(list(values), float)
    trust = np.ones(len(given)) if weights is None else np.array(list(weights), float)
    if given.ndim != 1 or trust.shape != given.shape or not ((trust >= 0) & (trust <= 1)).all():
        raise InputError("give a flat list of values, and for each of them a weight from 0 to 1, or no weights")
    kept = np.flatnonzero((given > 0) & (given < np.inf))
    logs = np.log(given[kept])
    min_log_change = math.log1p(threshold)
    if len(logs) < FEWEST_POINTS or logs.max() - logs.min() < min_log_change:
        return []
    cuts, chances = _cut(logs, trust[kept])
    _move_to_leaps(logs, cuts, chances)
    if leap := _late_leap(logs, trust[kept], cuts[-1] if cuts else 0):
        cuts.append(leap)
        chances[leap] = 1.0
    while cuts and (jumps := abs(np.diff(levels_between(logs, cuts)))).min() < min_log_change:
        del cuts[jumps.argmin()]
    changes = _with_drifts(logs, _steps(logs, cuts, chances), min_log_change)
    return [
        replace(
            change,
            at=int(kept[change.at]),
            possible_starts={int(kept[at]): p for at, p in change.possible_starts.items()},
        )
        for change in changes
    ]


def _steps(logs: np.ndarray, cuts: list[int], chances: np.ndarray) -> list[Change]:
    """Describe the change at each cut. Neighbouring cuts that are parts of one slope become one gradual change."""
    if not cuts:
        return []
    edges, levels = [0, *cuts, len(logs)], levels_between(logs, cuts)
    found: list[Change] = []
    for index, (start, at, end) in enumerate(zip(edges, cuts, edges[2:], strict=False)):
        near = range(max(start + 1, at - 3 * _NEAR), min(end, at + 3 * _NEAR + 1))
        starts = {t: float(chances[t]) for t in near if t == at or chances[t] >= 0.002 * chances[at]}
        before, after = levels[index : index + 2]
        error = noise.spread(_residuals(logs[start:end], [at - start])) * math.sqrt(1 / (at - start) + 1 / (end - at))
        p_value = t_tail((after - before) / error, min(200, end - start - 2))
        if index and chances[at] < _SHARP and _is_slope(logs[start:at], levels[index - 1 : index + 2]):
            found[-1] = replace(found[-1], after=math.exp(after), gradual=True)
        else:
            gradual = _is_gradual(logs[start:end], at - start)
            found.append(Change(at, math.exp(before), math.exp(after), starts, gradual, p_value))
    return found


def _with_drifts(logs: np.ndarray, steps: list[Change], least: float) -> list[Change]:
    """Return the changes, after looking for a drift in each stretch between sudden steps.

    A drift that fits better than the other steps in its stretch replaces them. ``least`` is the smallest change that
    counts, on the log scale.
    """
    sudden = [step for step in steps if _is_sudden(logs, step)]
    found = list(sudden)
    for start, end in itertools.pairwise([0, *(step.at for step in sudden), len(logs)]):
        stretch, inside = logs[start:end], [step for step in steps if start < step.at < end]
        drift = find_drift(stretch, least)
        if drift and drift.misfit < abs(_residuals(stretch, [step.at - start for step in inside])).sum():
            at, size = start + drift.at, drift.after - drift.before
            # Its start is only roughly known, and later results may move it anywhere in the first half of the ramp.
            first_half = range(start + drift.start + 1, start + (drift.start + drift.end) // 2 + 1)
            starts = dict.fromkeys(first_half, _FAINT) | {at: 1.0}
            p_value = t_tail(size / drift.standard_error, min(200, len(stretch) - 2))
            inside = [Change(at, math.exp(drift.before), math.exp(drift.after), starts, True, p_value)]
        found += inside
    return sorted(found, key=lambda change: change.at)


def _is_sudden(logs: np.ndarray, step: Change) -> bool:
    """Return whether most of a change happens among the three points on each side of it."""
    before, after = logs[max(0, step.at - 3) : step.at], logs[step.at : step.at + 3]
    jump = noise.quantile(after, 0.5) - noise.quantile(before, 0.5)
    return not step.gradual and jump / math.log(step.ratio) > 0.6


def _cut(logs: np.ndarray, weights: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the points at which a new level starts, and the probability of that at every point."""
    count = len(logs)
    noise_scale = noise.relative_scale(logs)
    # On the first pass there are no levels yet, so the differences between neighbours estimate the noise.
    jumps = (logs[1:] - logs[:-1]) / noise_scale[1:] / math.sqrt(2)
    residuals = np.concatenate([jumps, -jumps])
    redundancy = 1.5
    cuts: list[int] = []
    for turn, prior in enumerate(_ODDS):
        spread = noise.spread(residuals)
        redundancy = noise.redundancy(residuals / spread) if turn else redundancy
        levels, spacing = _grid(logs, spread / 2)
        likelihood = np.empty((count, len(levels)))
        table = noise.density(residuals / spread, count) ** (1 / redundancy)
        posterior.likelihoods(logs, levels, noise_scale * (spread / noise.STEPS), table, weights, likelihood)
        odds = np.full(count + 1, prior * min(1, spacing / _TYPICAL_RANGE))
        odds[-1 - _RECENT :] *= max(1, min(_RECENT_FAVOUR, count / _RECENT))
        chances = posterior.starts(likelihood, odds, first=min(4, count // 2), last=2)
        cuts = _likely(chances)
        cuts = sorted(cuts + _vague(chances, cuts, _CERTAIN + 8 * prior))
        if turn and not cuts:
            break
        residuals = _residuals(logs, cuts) / noise_scale
    return cuts, chances


def _move_to_leaps(logs: np.ndarray, cuts: list[int], chances: np.ndarray) -> None:
    """Move each cut to a nearby point at which its two levels are cleanly apart, if there is one.

    To `_cut`, a noisy point beside a leap is an outlier of either level, so it may put the point on the wrong side. It
    also pads a level that is too short.
    """
    for index, cut in enumerate(cuts):
        start, end = ([0, *cuts][index], [*cuts, len(logs)][index + 1])
        for at in range(max(start + 1, cut - _NEAR), min(end - 1, cut + _NEAR + 1)):
            if at != cut and _is_leap(logs[start:at], logs[at:end], least=0):
                chances[start + 1 : end][abs(np.arange(start + 1, end) - cut) <= _NEAR] = 0
                cuts[index], chances[at] = at, 1.0
                break


def _is_leap(before: np.ndarray, after: np.ndarray, least: float) -> bool:
    gap = max(after.min() - before.max(), before.min() - after.max())
    return bool(gap > least and (gap > _SURE_LEAP or gap > _LEAP_OVER_RANGE * max(np.ptp(before), np.ptp(after))))


def _late_leap(logs: np.ndarray, weights: np.ndarray, start: int) -> int | None:
    """Return the index at which the last few points jump far from the level that began at ``start``, or else None.

    `_cut` can miss such a jump when only two or three points follow it, because it treats each as an outlier, whether
    it is 15 standard deviations out or a thousand. At least one of the points must have a weight above 0.5, since a
    busy host can also cause a jump.
    """
    for at in range(max(start + 2, len(logs) - posterior.SHORTEST + 1), len(logs) - 1):
        least = _LEAST_LEAP * min(1, _FEW_BEFORE / (at - start))
        if _is_leap(logs[start:at], logs[at:], least) and weights[at:].max() > 0.5:
            return at
    return None


def _grid(logs: np.ndarray, apart: float) -> tuple[np.ndarray, float]:
    """Return evenly spaced candidate levels near the points, and their spacing."""
    low, high = logs.min() / apart, logs.max() / apart
    if high - low < _FEW_LEVELS:  # Then it is quicker to take them all.
        return np.arange(round(low) - 1, round(high) + 2) * apart, apart
    while len(near := np.unique(np.rint(logs / apart)[:, None] + (-1, 0, 1))) > _MOST_LEVELS:
        apart *= 1.5
    return near * apart, apart


def _likely(chances: np.ndarray) -> list[int]:
    """Return the most probable point of each window that holds at least `_LIKELY` probability of a change."""
    left = chances.copy()
    cuts = []
    while (mass := np.correlate(left, _WINDOW, "full")[_NEAR:-_NEAR]).max() >= _LIKELY:
        centre = int(mass.argmax())
        window = slice(max(0, centre - _NEAR), centre + _NEAR + 1)
        at = window.start + int(left[window].argmax())
        cuts.append(at)
        # A sharp peak is one change, and another may share its window.
        left[slice(max(0, at - 2), at + 3) if left[at] > 0.5 else window] = 0
    return sorted(cuts)


def _vague(chances: np.ndarray, cuts: list[int], enough: float) -> list[int]:
    """Return the middle of each stretch whose probability adds up to a change, though no window holds much of it."""
    found = []
    for start, end in itertools.pairwise([0, *cuts, len(chances)]):
        mass = chances[start + 2 * _NEAR : max(0, end - 2 * _NEAR)].cumsum()
        if len(mass) and mass[-1] >= enough:
            found.append(start + 2 * _NEAR + int(np.searchsorted(mass, mass[-1] / 2)))
    return found


def levels_between(logs: np.ndarray, cuts: Sequence[int]) -> list[float]:
    return [noise.quantile(logs[start:end], 0.5) for start, end in itertools.pairwise([0, *cuts, len(logs)])]


def _residuals(logs: np.ndarray, cuts: Sequence[int]) -> np.ndarray:
    left = logs.copy()
    for start, end in itertools.pairwise([0, *cuts, len(logs)]):
        left[start:end] -= noise.quantile(logs[start:end], 0.5)
    return left


def _is_slope(logs: np.ndarray, levels: Sequence[float]) -> bool:
    """Return whether the middle of three levels is no level at all, but part of a drift from the first to the third."""
    up, further = levels[1] - levels[0], levels[2] - levels[1]
    if up * further < 0 or max(abs(up), abs(further)) > 3 * min(abs(up), abs(further)) or len(logs) < 4:
        return False
    first, second = levels_between(logs, [len(logs) // 2])
    return (second - first) / (up + further) > 0.1  # A steady drift would give 0.25, and a flat level 0.


def _is_gradual(logs: np.ndarray, at: int) -> bool:
    """Return whether a straight line fits the points better than a step at ``at``."""
    if min(at, len(logs) - at) < 2 * posterior.SHORTEST:
        return False
    (before, after), about_step = levels_between(logs, [at]), _residuals(logs, [at])
    about_line = logs - before - (after - before) / (len(logs) / 2) * (np.arange(len(logs)) - (at - 1) / 2)
    return bool(abs(about_line).sum() < 0.9 * abs(about_step).sum())
