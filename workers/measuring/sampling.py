"""Sample a case's variants in shuffled rounds, reallocating the buffers between blocks of rounds."""

import itertools
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from kernelfleet.workers.measuring.variant_run import VariantRun
from kernelfleet.workers.stats.medians import FEWEST, estimate
from kernelfleet.workers.stats.standings import rank_against

#: Sampling can stop when the median's confidence interval is within this fraction of the median, on either side.
NARROW = 0.005
#: The fewest rounds after which a narrow interval is believed. With fewer, it can be narrow by luck.
CONVINCING = 20
MOST_ROUNDS = 2_000
#: The most times that sampling starts again because a variant became much faster after its warm-up.
_RESTARTS = 3
#: In ``ab``, the buffers move to new memory after this many rounds.
_ROUNDS_PER_PLACEMENT = 4


@dataclass(frozen=True)
class Sampler:
    """Takes the samples of one case. `Trial` supplies the variants and the callbacks."""

    #: The variants that have not failed. The list shrinks as they do.
    alive: list[VariantRun]
    #: Applies a step to some variants, and removes from ``alive`` any that fails.
    for_each: Callable[[list[VariantRun], Callable[[VariantRun], object]], None]
    #: Moves the buffers to new memory, and attaches these variants to them.
    reallocate: Callable[[list[VariantRun]], None]
    #: Reads the host's state after a round.
    probe: Callable[[], None]
    rng: random.Random

    def sample(self, budget: float) -> None:
        """Sample until every variant's interval is narrow or its time is used up.

        ``budget`` is the seconds for each variant. `_BudgetShares` may move some of that time between variants.
        """
        has_python_rival = not all(run.is_native for run in self.alive)
        for attempt in range(_RESTARTS + 1):
            if attempt:
                self.reallocate(self.alive)
            self.for_each(self.alive, lambda run: run.warm_up(has_python_rival))
            if self._sample_blocks(budget, may_restart=attempt < _RESTARTS):
                return

    def sample_in_turns(self, wait_for_turn: Callable[[], bool], from_python: bool, rehearse: bool) -> None:
        """Sample one side of ``ab``: warm up in the first turn, then take a round in each until told to stop.

        ``wait_for_turn`` blocks while the other side's process runs, and returns False to stop. With ``rehearse``, an
        extra warm-up before the first turn compiles the timing loops, so that both processes can compile at the same
        time.
        """

        def warm_up(run: VariantRun) -> None:
            # Each variant is compared with itself on the other side, and so needs only one call path.
            run.warm_up(has_python_rival=False, from_python=from_python)

        if rehearse and not from_python:
            self.for_each([run for run in self.alive if run.is_native], warm_up)
        # Warm up even if `wait_for_turn` says to stop. A process that was restarted after the last round is told to
        # stop at once, but it still needs one sample to report.
        wait_for_turn()
        self.for_each(self.alive, warm_up)
        for rounds in itertools.count():
            if not self.alive or (not wait_for_turn() and rounds):
                return
            if rounds and rounds % _ROUNDS_PER_PLACEMENT == 0:
                self.reallocate(self.alive)
            self._round(self.alive)

    def _sample_blocks(self, budget: float, may_restart: bool) -> bool:
        """Take blocks of rounds, each on new buffers, and return True when sampling is finished.

        With ``may_restart``, return False early if a variant has become so much faster that its warm-up was too short.
        """

        def unfinished(runs: list[VariantRun]) -> list[VariantRun]:
            return [run for run in runs if run in self.alive and _wants_more(run, shares)]

        shares = _BudgetShares(self.alive, budget)
        for run in self.alive:
            run.sampling_s = 0
        active = unfinished(self.alive)
        rounds = 0
        while not all(map(_is_narrow, active)):
            start = time.monotonic()
            self.reallocate(active)
            cost = time.monotonic() - start
            for run in active:
                run.charge(cost / len(active))
            # Even the shortest measurement uses three allocations of the buffers. Later blocks are longer, so that
            # reallocating takes a small part of the time.
            least_rounds = rounds + 2
            until = start + 5 * cost if rounds >= FEWEST else start
            active = unfinished(active)
            while active and (rounds < least_rounds or time.monotonic() < until):
                self._round(active)
                rounds += 1
                shares.review(active, rounds)
                active = unfinished(active)
            if may_restart and any(map(_was_not_warm, self.alive)):
                return False
        return True

    def _round(self, runs: list[VariantRun]) -> None:
        self.for_each(self.rng.sample(runs, len(runs)), VariantRun.sample)
        self.probe()


class _BudgetShares:
    """Shares a case's sampling time among its variants.

    Each gets the same, unless noise leaves it unclear which is the fastest. Then the variants that are clearly slower
    stop at half of their time, and the candidates for the fastest use what that saves.
    """

    def __init__(self, runs: list[VariantRun], budget: float) -> None:
        self._runs, self._budget = runs, budget
        self._possible_winners: list[VariantRun] = []
        self._next_review = FEWEST

    def review(self, active: list[VariantRun], rounds: int) -> None:
        """Update which variants could still be the fastest.

        This sorts their samples, so it is done less often as the number of ``rounds`` grows.
        """
        if rounds < self._next_review:
            return
        self._next_review = rounds + 1 + rounds // 4
        rivals = [run for run in self._runs if run.variant.role != "yardstick" and run.timings[-1].samples]
        self._possible_winners = []
        if rivals:
            # If any rival is a Python callable, every variant's last timing is from Python.
            leader = min(rivals, key=lambda run: statistics.median(run.timings[-1].samples))
            close = [run for run in rivals if run in active and _may_be_as_fast(run, leader)]
            if close and leader in active:
                self._possible_winners = [leader, *close]

    def has_time_for(self, run: VariantRun) -> bool:
        if not self._possible_winners:
            return run.sampling_s < self._budget
        if run not in self._possible_winners:
            return run.sampling_s < self._budget / 2
        return sum(map(self._committed, self._runs)) < self._budget * len(self._runs)

    def _committed(self, run: VariantRun) -> float:
        """Return the seconds of the case's total budget to count as spent on a variant.

        That is at least half of the variant's budget, which even a clearly slower one gets. A variant that went over
        its budget only to take the minimum number of samples counts as having used exactly its budget.
        """
        if len(run.timings[0].samples) <= FEWEST and run.sampling_s > self._budget:
            return self._budget
        return max(run.sampling_s, self._budget / 2)


def _may_be_as_fast(run: VariantRun, leader: VariantRun) -> bool:
    return run is not leader and rank_against(leader.timings[-1].samples, run.timings[-1].samples) == "undecided"


def _wants_more(run: VariantRun, shares: _BudgetShares) -> bool:
    count = len(run.timings[0].samples)
    # Fewer samples are better than a timeout: leave room for this one and for the last verification.
    if count and run.seconds_left < 3 * max(run.call_ns / 1e9, run.sampling_s / count):
        return False
    return count < FEWEST or (count < MOST_ROUNDS and shares.has_time_for(run))


def _is_narrow(run: VariantRun) -> bool:
    return all(
        len(timing.samples) >= CONVINCING and estimate(timing.samples).spread <= NARROW for timing in run.timings
    )


def _was_not_warm(run: VariantRun) -> bool:
    """Say whether a variant has become much faster since its warm-up. A slow start can be steady for a while."""
    samples = run.timings[0].samples
    return len(samples) >= 2 and max(samples[-2:]) < run.call_ns / 3 and run.seconds_left > 1
