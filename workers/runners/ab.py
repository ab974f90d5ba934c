"""The loop of ``ab``: measure the old and the new code, its two sides, until every comparison has a verdict.

A *pair* is a few rounds that give one ratio of times, and in a round each side takes one sample. The first few pairs
only *screen* for the variants that seem to have changed. The later ones *confirm* that those changes are real. The
two sides never take samples at the same time. `ab_callables` and `ab_programs` say what a sample is.
"""

import itertools
import math
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kernelfleet.workers.model.events import Event
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.sides import SIDES
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.runners.paired_times import PairedTimes
from kernelfleet.workers.stats.paired import SCREENING_PAIRS, PairedTest

#: By default, unsettled comparisons get as long again as the others took, and at least this long.
_EXTRA_SECONDS = 300.0


class Rounds(NamedTuple):
    """How many rounds a pair takes."""

    screening: int
    confirming: int
    #: This many are taken even if the time has run out.
    fewest: int


@dataclass(frozen=True)
class Pair:
    #: Counts from 0.
    number: int

    @property
    def starts_a_stage(self) -> bool:
        return self.number in (0, SCREENING_PAIRS)

    def order(self, turn: int) -> Sequence[str]:
        """Return the sides so that the one that goes first alternates, between turns and between pairs."""
        return SIDES if (self.number + turn) % 2 else SIDES[::-1]

    def turns(self, rounds: Rounds, seconds: float) -> Iterator[Sequence[str]]:
        """Yield the order of the sides in each round, for at most about ``seconds``."""
        deadline = time.monotonic() + seconds
        for turn in range(rounds.screening if self.number < SCREENING_PAIRS else rounds.confirming):
            if turn >= rounds.fewest and time.monotonic() > deadline:
                return
            yield self.order(turn)


class BothSides(Protocol):
    """Some of a plan's tasks, on both sides."""

    def measure(self, pair: Pair) -> Iterator[Event]:
        """Add a pair of times to each comparison that is not decided."""

    def comparisons(self) -> list[PairedTimes]:
        """Return every comparison. Some may be known only after the first pair."""

    def results(self) -> Iterator[Result]:
        """Yield a result for each variant of each side."""


def measure(assignment: Assignment, sides: BothSides) -> Generator[Event, None, None]:
    """Measure pairs until `PairedTest` has decided every comparison, then yield all the results.

    Comparisons that are unsettled after that get more pairs, until they are settled or the time limit is reached.
    """
    duel = assignment.plan.duel
    assert duel
    test, only = PairedTest(duel["threshold"], assignment.machine_count), duel.get("measure")
    start, deadline = time.monotonic(), math.inf
    for number in itertools.count():
        yield from sides.measure(Pair(number))
        comparisons = sides.comparisons()
        for comparison in comparisons:
            comparison.review_measures(assignment.plan.measures, only)
        logs = [comparison.log_ratios if only in (None, TIME) else [] for comparison in comparisons]
        undecided = [
            not one.has_failed and (one.has_open_measure or (more if ratios else one.count < SCREENING_PAIRS))
            for one, ratios, more in zip(comparisons, logs, test.undecided(logs), strict=True)
        ]
        if not any(undecided) and deadline == math.inf:
            limit = duel.get("extra_seconds")
            deadline = time.monotonic() + (max(_EXTRA_SECONDS, time.monotonic() - start) if limit is None else limit)
        for comparison, more, is_unsettled in zip(comparisons, undecided, test.unsettled(logs), strict=True):
            comparison.is_decided = not (more or is_unsettled)
        if time.monotonic() >= deadline or all(comparison.is_decided for comparison in comparisons):
            break
    yield from sides.results()
