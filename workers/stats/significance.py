"""Student's t, for verdicts across runs and processes. Importing scipy would load a second BLAS beside the peers'."""

import functools
import math

#: The chance, for a whole table, that unchanged code is called slower or faster.
FALSE_ALARMS = 0.01
#: A smaller change is never called one, and a ratio that is surely within the larger is called the same.
LEAST_EFFECT, SAME_WITHIN = math.log(1.02), math.log(1.05)


def t_tail(t: float, freedom: int) -> float:
    """The chance of a value above ``|t|``, by the finite series for whole degrees of freedom."""
    angle = math.atan(abs(t) / math.sqrt(freedom))
    odd, total = freedom % 2, 0.0
    term = math.cos(angle) if odd else 1.0
    for k in range(1 + odd, freedom, 2):
        total += term
        term *= math.cos(angle) ** 2 * k / (k + 1)
    inside = 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total
    return max(0.0, (1 - inside) / 2)


@functools.cache
def t_beyond(tail: float, freedom: int) -> float:
    """The value that is exceeded with this chance."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(math.tan(middle), freedom) > tail else (low, middle)
    return math.tan(low)


def verdict(log_ratio: float, half_width: float, significant: bool) -> str:
    if significant and abs(log_ratio) > LEAST_EFFECT:
        return "slower" if log_ratio > 0 else "faster"
    return "same" if abs(log_ratio) + half_width < SAME_WITHIN else "inconclusive"
