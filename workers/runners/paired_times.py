"""What ``ab`` has measured of one variant of one case, on both sides."""

import math
import statistics
from dataclasses import dataclass, field, replace

from kernelfleet.workers.measures import rule_for
from kernelfleet.workers.model.measures import Declarations, Readings
from kernelfleet.workers.model.records import Result, now
from kernelfleet.workers.model.sides import BASE, HEAD, named
from kernelfleet.workers.stats.measure_verdicts import needs_more_pairs
from kernelfleet.workers.stats.medians import estimate


@dataclass(eq=False)
class PairedTimes:
    """The times of one variant on both sides. A *pair* is one fresh process for base and one for head."""

    variant: str
    #: Base's and head's time, for each pair of processes.
    pairs: list[tuple[float, float]] = field(default_factory=list)
    #: Each side's result from the latest pair.
    latest: dict[str, Result] = field(default_factory=dict)
    #: The sides differ in how they can be called, so both are timed from Python.
    from_python: bool = False
    #: Set by `ab.measure` once no more pairs are needed.
    is_decided: bool = False
    #: Each side's other measures, with a sample for each pair of processes that gave one.
    readings: dict[str, Readings] = field(default_factory=lambda: {BASE: {}, HEAD: {}})
    #: Set by `ab.measure` while one of those has no verdict that can be believed.
    has_open_measure: bool = True
    #: How many pairs have been added, with or without times.
    count: int = 0

    @property
    def has_failed(self) -> bool:
        return any(result.status != "ok" for result in self.latest.values())

    @property
    def log_ratios(self) -> list[float]:
        return [] if self.has_failed else [math.log(head / base) for base, head in self.pairs]

    def review_measures(self, declarations: Declarations, only: str | None) -> None:
        """Set `has_open_measure`. ``only`` names the one measure that is judged, if not all are."""
        base, head = self.readings[BASE], self.readings[HEAD]
        rules = [rule_for(name, base[name], declarations) for name in base.keys() & head.keys() if only in (None, name)]
        self.has_open_measure = not self.has_failed and any(
            rule.judge and needs_more_pairs(rule, base[rule.name]["samples"], head[rule.name]["samples"])
            for rule in rules
        )

    def is_smaller_than(self, size: int) -> bool:
        """Say whether the case is warm and its arrays total less than ``size`` bytes. False before the first pair."""
        results = self.latest.values()
        return bool(results) and all(not result.cold and (result.footprint_bytes or 0) < size for result in results)

    def add(self, base: Result, head: Result) -> bool:
        """Record the results of one pair of processes.

        Return False if one side was timed from a native loop and the other from Python, so that both must be measured
        again. Only the round with the median ratio is kept, because a change in the host's speed spoils only the round
        in which it happens.
        """
        self.latest = {BASE: base, HEAD: head}
        if self.has_failed:
            return True
        if base.clock != head.clock and not self.from_python:
            self.from_python, self.pairs = True, []
            return False
        self.count += 1
        for side, result in self.latest.items():
            for name, reading in (result.measures or {}).items():
                earlier = self.readings[side].get(name)
                samples = [*(earlier["samples"] if earlier else ()), reading["value"]]
                self.readings[side][name] = {**reading, "value": statistics.median(samples), "samples": samples}
        # Match the rounds from the end. If another variant crashed on one side, that side's process was restarted, and
        # so has samples of the later rounds only.
        both = zip(reversed(base.samples_ns), reversed(head.samples_ns), strict=False)
        rounds = sorted(both, key=lambda times: times[1] / times[0])
        self.pairs += rounds[len(rounds) // 2 :][:1]  # There is none if a side reports only other measures.
        return True

    def results(self) -> list[Result]:
        """Return a result for each side, with one sample for each pair of processes."""
        return [
            self._result(BASE, HEAD, [base for base, _ in self.pairs]),
            self._result(HEAD, BASE, [head for _, head in self.pairs]),
        ]

    def _result(self, side: str, other: str, times: list[float]) -> Result:
        result = replace(self.latest[side], variant=named(side, self.variant), measured_at=now())
        if result.status != "ok":
            return result
        if self.has_failed:
            reason = f"there is nothing to compare it with: {other} is {self.latest[other].status}"
            return replace(skipped(result, result.variant, reason), skip_kind="unpaired")
        result = replace(result, measures=self.readings[side] or None)
        if not times:
            return replace(result, samples_ns=[])
        median, low, high = estimate(times)
        result = replace(result, samples_ns=times, python_samples_ns=[], noise=[])
        return replace(result, median_ns=median, low_ns=low, high_ns=high, best_ns=min(times))


def skipped(result: Result, variant: str, reason: str) -> Result:
    """Return a skipped result of the same case, for the variant ``variant``."""
    bare = Result(result.machine, result.benchmark, result.params, variant, "skipped", reason, result.device)
    return replace(bare, program=result.program)
