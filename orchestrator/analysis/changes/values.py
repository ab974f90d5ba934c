"""Find the changes in a series of any measure. Its values may be exact, zero or negative."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from kernelfleet.orchestrator.analysis.changes.detection import FEWEST_POINTS, Change, changes_in
from kernelfleet.workers.model.measures import Measure

#: The least threshold that the search is given. A smaller change cannot be told from its least noise.
_LEAST_THRESHOLD = 0.001
#: A value is at most this many typical sizes from zero, so that its exponential stays finite.
_FARTHEST = 200


def is_exact(values: Sequence[float], rule: Measure) -> bool:
    """Say whether a series has no noise: its measure is known to have none, or most of its values repeat the last."""
    repeats = sum(old == new for old, new in itertools.pairwise(values))
    return rule.exact or (len(values) >= FEWEST_POINTS and 2 * repeats > len(values) - 1)


def changes_of_values(values: Sequence[float], rule: Measure) -> list[Change]:
    low, high = min(values), max(values)
    if not rule.differs(low, high) and not low <= 0 <= high:
        return []
    if is_exact(values, rule):
        return _steps(values, rule)
    threshold = max(_LEAST_THRESHOLD, rule.threshold / 2)
    if low > 0:
        found = changes_in(values, None, threshold)
    else:
        # The search works on logarithms. These are then the values themselves, in units of their typical size.
        size = max(statistics.median(map(abs, values)), max(-low, high) / _FARTHEST)
        found = changes_in([math.exp(value / size) for value in values], None, threshold) if size else []
        found = [replace(one, before=size * math.log(one.before), after=size * math.log(one.after)) for one in found]
    return [change for change in found if rule.differs(change.before, change.after)]


def _steps(values: Sequence[float], rule: Measure) -> list[Change]:
    """Each value that differs from the last level starts a new one, so small steps count once they add up."""
    changes, level = [], values[0]
    for at, (previous, value) in enumerate(itertools.pairwise(values), start=1):
        if rule.differs(level, value) or rule.differs(previous, value):
            is_sudden = rule.differs(previous, value)
            changes.append(Change(at, previous if is_sudden else level, value, {at: 1.0}, not is_sudden, 0.0))
            level = value
    return changes
