"""Student's t-test, and the thresholds that every verdict shares.

The test is written out here because importing SciPy would load a second BLAS beside the one that peers use.
"""

import functools
import math
from typing import Literal

from kernelfleet.kernels.dispatch.surface import TIE

#: A time is slower or faster, and any other measure is worse or better.
Verdict = Literal["slower", "faster", "worse", "better", "same", "inconclusive"]

#: The allowed probability that, for unchanged code, any row of a whole table is called slower or faster.
FALSE_ALARM_RATE = 0.01
#: The default threshold: a smaller change is not reported, however certain it is.
THRESHOLD = round(TIE - 1, 6)
#: Two times are called the same if their ratio's whole interval is within this fraction of 1, or within the threshold
#: if that is larger.
SAME_WITHIN = 0.05


def margin_for(threshold: float) -> float:
    """Return the slowdown that a row's interval must rule out, if the row is to count as judged and not be slower."""
    return max(0.1, 2 * threshold)


def t_tail(t: float, degrees_of_freedom: int) -> float:
    """Return the chance of a value above ``|t|``, by the finite series for whole degrees of freedom."""
    angle = math.atan(abs(t) / math.sqrt(degrees_of_freedom))
    odd, total = degrees_of_freedom % 2, 0.0
    term = math.cos(angle) if odd else 1.0
    for k in range(1 + odd, degrees_of_freedom, 2):
        total += term
        term *= math.cos(angle) ** 2 * k / (k + 1)
    inside = 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total
    return max(0.0, (1 - inside) / 2)


@functools.cache
def t_beyond(tail: float, degrees_of_freedom: int) -> float:
    """Return the value of t that is exceeded with the chance ``tail``."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        if t_tail(math.tan(middle), degrees_of_freedom) > tail:
            low = middle
        else:
            high = middle
    return math.tan(low)


def verdict(log_ratio: float, half_width: float, significant: bool, threshold: float = THRESHOLD) -> Verdict:
    """Name the change that a ratio of times shows. ``half_width`` is that of its 90% interval, on the log scale."""
    if significant and abs(log_ratio) > math.log1p(threshold):
        return "slower" if log_ratio > 0 else "faster"
    if abs(log_ratio) + half_width < math.log1p(max(threshold, SAME_WITHIN)):
        return "same"
    return "inconclusive"
