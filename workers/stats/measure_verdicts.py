"""Judge two sets of values of a measure other than time. Values may be exact, zero or negative."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kernelfleet.workers.model.measures import Measure
from kernelfleet.workers.stats.significance import Verdict, margin_for, t_beyond, t_tail

#: The chance that noise alone is taken for a change. It is small, since a table has many rows.
_LEVEL = 0.0005
#: With fewer degrees of freedom, the values' own noise is not trusted. Assumed noise counts for `_ASSUMED_DEGREES`.
_ENOUGH_DEGREES, _ASSUMED_DEGREES = 3, 30
#: ``ab`` takes this many pairs before it believes a change that is not exact, and stops at the second number.
_CONFIRMING_PAIRS, _MOST_PAIRS = 6, 17


class MeasureVerdict(NamedTuple):
    verdict: Verdict
    base: float
    head: float
    #: Half the width of the 95% interval of ``head - base``.
    half_width: float

    def may_be_far_worse(self, rule: Measure) -> bool:
        """Say whether the interval allows twice the least change that counts, or the margin that a time gets."""
        lenient = replace(rule, threshold=margin_for(rule.threshold), least_change=2 * rule.least_change)
        return any(lenient.is_worse(self.base, self.head + side * self.half_width) for side in (-1, 1))


def judge(rule: Measure, base: Sequence[float], head: Sequence[float], others: Sequence[float] = ()) -> MeasureVerdict:
    """Compare the sides' medians. ``others`` are further values of the series in order, which show its noise."""
    old, new = statistics.median(base), statistics.median(head)
    deviation, degrees = _noise(rule, base, head, others)
    error = deviation * math.sqrt(1 / len(base) + 1 / len(head))
    half_width = error * t_beyond(0.025, degrees)
    verdict: Verdict
    if not rule.differs(old, new):
        verdict = (
            "same" if half_width <= max(rule.threshold * abs(old), rule.least_change, abs(old) / 20) else "inconclusive"
        )
    elif error and t_tail((new - old) / error, degrees) >= _LEVEL:
        verdict = "inconclusive"
    else:
        verdict = "worse" if rule.is_worse(old, new) else "better"
    if verdict == "inconclusive" and rule.floor is not None and max(*base, *head) <= rule.floor:
        verdict = "same"
    return MeasureVerdict(verdict, old, new, half_width)


def _noise(rule: Measure, base: Sequence[float], head: Sequence[float], others: Sequence[float]) -> tuple[float, int]:
    """Return the standard deviation of one value, and the degrees of freedom of that estimate."""
    degrees = len(base) + len(head) - 2
    if degrees >= _ENOUGH_DEGREES:
        squares = sum(len(side) * statistics.pvariance(side) for side in (base, head))
        return math.sqrt(squares / degrees), min(200, degrees)
    if len(others) > _ENOUGH_DEGREES:
        # For normal noise, the median step between neighbours is 0.954 standard deviations.
        steps = [abs(later - earlier) for earlier, later in zip(others, others[1:], strict=False)]  # noqa: RUF007
        return statistics.median(steps) / 0.954, min(200, len(steps))
    assumed = 0.0 if rule.exact else rule.noise * min(abs(statistics.median(side)) for side in (base, head))
    return max(assumed, *(statistics.pstdev(side) for side in (base, head))), _ASSUMED_DEGREES


def needs_more_pairs(rule: Measure, base: Sequence[float], head: Sequence[float]) -> bool:
    verdict, pairs = judge(rule, base, head).verdict, min(len(base), len(head))
    if verdict == "worse":
        return pairs < _CONFIRMING_PAIRS and not (rule.exact and len({*base, *head}) == 2)
    return verdict == "inconclusive" and pairs < _MOST_PAIRS
