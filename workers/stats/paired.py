"""The statistical test behind ``ab``: when to measure another pair of processes, and what the pairs prove.

A pair is one fresh process for the old code and one for the new, and gives one ratio of times. The first few pairs only
screen for the variants that seem to differ, called suspects. A verdict of slower or faster uses only the later, *fresh*
pairs, so a lucky screening cannot bias it.

The allowed rate of false alarms is divided equally (Bonferroni's correction) among the machines, then among one
machine's suspects, and then among the few times at which the test is made.

On a noisy host, a comparison may then be neither slower nor shown to be within `margin_for` its threshold. It is
*unsettled*, and gets more pairs. All its pairs are tested for a slowdown at the `LATE_LOOKS`, with a share of the rate
of false alarms that is divided among all the comparisons.

A worker calls `PairedTest.undecided` to know when to stop, and the driver calls `PairedTest.decisions` to judge. Both
are given all of one machine's comparisons, so both use the same significance level.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelfleet.workers.stats.significance import (
    FALSE_ALARM_RATE,
    THRESHOLD,
    Verdict,
    margin_for,
    t_beyond,
    t_tail,
    verdict,
)

SCREENING_PAIRS = 3
#: The significance test is made only when the number of pairs after the screening ones is one of these.
LOOKS = (4, 6, 9, 14)
#: The numbers of pairs, screening included, at which an unsettled comparison is tested. It gets no more than the last.
LATE_LOOKS = (8, 12, 18, 27, 40, 60, 90, 135, 200, 300)
#: The share of the rate of false alarms that those tests get.
_LATE_SHARE = 0.2
#: The least standard deviation that is assumed for the log ratios, even if a few pairs happen to agree more closely.
_LEAST_DEVIATION = 0.002
#: One comparison: the log of head's time over base's, for each pair of processes. Empty if a side failed.
LogRatios = Sequence[float]


class PairedVerdict(NamedTuple):
    """A verdict, with the ratio of head's time to base's and its 95% interval."""

    verdict: Verdict
    ratio: float
    low: float
    high: float


class _Levels(NamedTuple):
    """The significance levels of the test of a suspect's fresh pairs, and of the late test."""

    fresh: float
    late: float


@dataclass(frozen=True)
class PairedTest:
    #: The smallest change that is reported, as a share of the time.
    threshold: float = THRESHOLD
    #: The number of separate tests that share the rate of false alarms: the run's machines, times two if the plan has
    #: both programs and Python benchmarks.
    machines: int = 1

    def undecided(self, comparisons: Sequence[LogRatios]) -> list[bool]:
        """Return, for each comparison of one machine, whether it is still being screened or confirmed."""
        levels = self._levels(comparisons)
        return [self._needs_more(logs, levels) for logs in comparisons]

    def unsettled(self, comparisons: Sequence[LogRatios]) -> list[bool]:
        """Return, for each comparison of one machine, whether it may hide a slowdown that more pairs could show."""
        return [
            bool(found and found.verdict != "slower" and found.high >= 1 + margin_for(self.threshold))
            and len(logs) < LATE_LOOKS[-1]
            for logs, found in zip(comparisons, self.decisions(comparisons), strict=True)
        ]

    def decisions(self, comparisons: Sequence[LogRatios]) -> list[PairedVerdict | None]:
        """Judge each comparison of one machine. One with no pairs has no decision."""
        levels = self._levels(comparisons)
        return [self._decide(logs, levels) if logs else None for logs in comparisons]

    def _levels(self, comparisons: Sequence[LogRatios]) -> _Levels:
        rate = FALSE_ALARM_RATE / self.machines
        suspects, measured = sum(map(self._is_suspect, comparisons)), sum(map(bool, comparisons))
        return _Levels(
            fresh=(1 - _LATE_SHARE) * rate / max(1, suspects) / len(LOOKS),
            late=_LATE_SHARE * rate / max(1, measured) / len(LATE_LOOKS),
        )

    @property
    def _suspicious(self) -> float:
        """The size of log ratio above which screening makes a comparison a suspect.

        A threshold above the default is reduced by up to a quarter, so that noise in the few screening pairs does not
        hide a change that is just over it.
        """
        return math.log1p(max(min(self.threshold, THRESHOLD), 0.75 * self.threshold))

    def _is_suspect(self, logs: LogRatios) -> bool:
        return len(logs) >= SCREENING_PAIRS and abs(_screened(logs)) > self._suspicious

    def _needs_more(self, logs: LogRatios, levels: _Levels) -> bool:
        if len(logs) < SCREENING_PAIRS:
            return True
        fresh = logs[SCREENING_PAIRS:]
        if not self._is_suspect(logs) or len(fresh) >= LOOKS[-1] or self._significant_pairs(logs, levels):
            return False
        if len(fresh) < 2:
            return True
        # Give up on a suspect whose fresh pairs show little of the change that screening suggested.
        return math.copysign(1, _screened(logs)) * statistics.median(fresh) > 0.75 * self._suspicious

    def _significant_pairs(self, logs: LogRatios, levels: _Levels) -> LogRatios:
        """Return the pairs that prove a change, if any do. A suspect is tested in the direction that it suggested."""
        fresh = logs[SCREENING_PAIRS:]
        if self._is_suspect(logs) and len(fresh) in LOOKS and _is_significant(fresh, _screened(logs), levels.fresh):
            return fresh
        return logs if len(logs) in LATE_LOOKS and _is_significant(logs, 1, levels.late) else ()

    def _decide(self, logs: LogRatios, levels: _Levels) -> PairedVerdict:
        if len(logs) == 1:
            ratio = math.exp(logs[0])
            return PairedVerdict("inconclusive", ratio, ratio, ratio)
        proof = self._significant_pairs(logs, levels)
        mean, error, degrees_of_freedom = _trimmed_mean(proof or logs)
        half_width = error * t_beyond(0.025, degrees_of_freedom)
        # The claim that two times are the same is two one-sided tests, each at 5%.
        outcome = verdict(mean, error * t_beyond(0.05, degrees_of_freedom), bool(proof), self.threshold)
        return PairedVerdict(outcome, math.exp(mean), math.exp(mean - half_width), math.exp(mean + half_width))


def _screened(logs: LogRatios) -> float:
    """Return the change that screening suggests: the median log ratio of the screening pairs."""
    return statistics.median(logs[:SCREENING_PAIRS])


def _is_significant(logs: LogRatios, direction: float, level: float) -> bool:
    mean, error, degrees_of_freedom = _trimmed_mean(logs)
    return mean * direction > 0 and t_tail(mean / error, degrees_of_freedom) < level


def _trimmed_mean(logs: LogRatios) -> tuple[float, float, int]:
    """Return the trimmed mean, its standard error and its degrees of freedom (Tukey and McLaughlin).

    Trimming keeps one odd pair from hiding a change.
    """
    ordered, cut = sorted(logs), len(logs) // 6
    kept = ordered[cut : len(logs) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = max(statistics.variance(winsorised), _LEAST_DEVIATION**2) * (len(logs) - 1)
    return statistics.fmean(kept), math.sqrt(squares / len(kept) / (len(kept) - 1)), len(kept) - 1
