"""One variant of one case, on both sides, through a duel."""

import math
from dataclasses import dataclass, field, replace

from kernelfleet.workers.model.records import Result, now
from kernelfleet.workers.model.sides import BASE, HEAD, SIDES, named
from kernelfleet.workers.stats.medians import estimate


@dataclass(eq=False)
class Bout:
    variant: str
    #: Base's and head's time, for each pair of processes.
    pairs: list[tuple[float, float]] = field(default_factory=list)
    #: By side.
    last: dict[str, Result] = field(default_factory=dict)
    #: The sides differ in how they can be called, so both are timed from Python.
    from_python: bool = False

    @property
    def has_failed(self) -> bool:
        return any(result.status != "ok" for result in self.last.values())

    @property
    def log_ratios(self) -> list[float]:
        return [] if self.has_failed else [math.log(head / base) for base, head in self.pairs]

    def add(self, base: Result, head: Result) -> bool:
        """Take in one pair of processes. False if their call paths differ, and they must measure again.

        The round with the median ratio stands for the pair: a change in the host's speed spoils only the round it hits.
        """
        self.last = {BASE: base, HEAD: head}
        if self.has_failed:
            return True
        if base.clock != head.clock and not self.from_python:
            self.from_python, self.pairs = True, []
            return False
        # From the end, because a side whose other variant crashed has started again.
        both = zip(reversed(base.samples_ns), reversed(head.samples_ns), strict=False)
        rounds = sorted(both, key=lambda times: times[1] / times[0])
        self.pairs.append(rounds[len(rounds) // 2])
        return True

    def results(self) -> list[Result]:
        found = []
        for index, side in enumerate(SIDES):
            result = replace(self.last[side], variant=named(side, self.variant), measured_at=now())
            if not self.has_failed:
                times = [pair[index] for pair in self.pairs]
                median, low, high = estimate(times)
                result = replace(result, samples_ns=times, python_samples_ns=[], best_ns=min(times), noise=[])
                result = replace(result, median_ns=median, low_ns=low, high_ns=high)
            elif result.status == "ok":
                reason = (
                    f"there is nothing to compare it with: {SIDES[1 - index]} is {self.last[SIDES[1 - index]].status}"
                )
                result = Result(
                    result.machine, result.benchmark, result.params, result.variant, "skipped", reason, result.device
                )
            found.append(result)
        return found
