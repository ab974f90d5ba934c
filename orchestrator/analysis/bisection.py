"""Decide which commit of a range to measure next, from the verdicts on those that have been."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["good", "bad", "skipped"]
#: A commit that is neither clearly good nor clearly bad is measured up to this many times; then its median decides.
_MOST_MEASUREMENTS = 5


@dataclass
class Bisection:
    """The state of a bisection. A ``place`` is a commit's index in the range: 0 is good, and the last is bad."""

    count: int
    #: How far the bad end is from the good one: the log of their times' ratio, or another measure's difference.
    #: It is positive, whichever way the change went.
    effect: float
    #: Each commit's measurements, as its distance from the good end in the same way.
    log_ratios: dict[int, list[float]] = field(default_factory=dict)
    skipped: set[int] = field(default_factory=set)

    def log_ratio(self, place: int) -> float:
        return statistics.median(self.log_ratios[place])

    def verdict(self, place: int) -> Verdict:
        if place in self.skipped:
            return "skipped"
        if place in (0, self.count - 1):
            return "bad" if place else "good"
        return "bad" if self.log_ratio(place) > self.effect / 2 else "good"

    def is_unclear(self, place: int) -> bool:
        """Return whether a commit's time is so near halfway between good and bad that it should be measured again."""
        measured = len(self.log_ratios[place])
        margin = self.effect / 4 / math.sqrt(measured)
        return measured < _MOST_MEASUREMENTS and abs(self.log_ratio(place) - self.effect / 2) < margin

    @property
    def bounds(self) -> tuple[int, int]:
        """Return ``(good, bad)``: the last good commit before the first known bad one, and that bad one."""
        known = sorted({0, self.count - 1, *self.log_ratios} - self.skipped)
        bad = next(place for place in known if self.verdict(place) == "bad")
        return known[known.index(bad) - 1], bad

    def next_place(self) -> int | None:
        """Return the commit nearest the middle of the remaining range, or None if none is left that is not skipped."""
        good, bad = self.bounds
        left = [place for place in range(good + 1, bad) if place not in self.skipped]
        return min(left, key=lambda place: abs(2 * place - good - bad), default=None)
