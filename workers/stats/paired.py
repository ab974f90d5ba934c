"""The statistical test behind ``ab``: when to measure another pair of processes, and what the pairs prove.

A pair is one fresh process for the old code and one for the new, and gives one ratio of times. The first few pairs only
screen for the variants that seem to differ, called suspects. A verdict of slower or faster uses only the later, *fresh*
pairs, so a lucky screening cannot bias it.

The allowed rate of false alarms is divided equally (Bonferroni's correction) among the machines, then among one
machine's suspects, and then among the few times at which the test is made.

A worker calls `PairedTest.undecided` to know when to stop, and the driver calls `PairedTest.decisions` to judge. Both
are given all of one machine's comparisons, so both use the same significance level.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelfleet.workers.stats.significance import FALSE_ALARM_RATE, THRESHOLD, Verdict, t_beyond, t_tail, verdict

SCREENING_PAIRS = 3
#: The significance test is made only when the number of pairs after the screening ones is one of these.
LOOKS = (4, 6, 9, 14)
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


@dataclass(frozen=True)
class PairedTest:
    #: The smallest change that is reported, as a share of the time.
    threshold: float = THRESHOLD
    #: The number of separate tests that share the rate of false alarms: the run's machines, times two if the plan has
    #: both programs and Python benchmarks.
    machines: int = 1

    def undecided(self, comparisons: Sequence[LogRatios]) -> list[bool]:
        """Return, for each comparison of one machine, whether it needs another pair of processes."""
        level = self._significance_level(comparisons)
        return [self._needs_more(logs, level) for logs in comparisons]

    def decisions(self, comparisons: Sequence[LogRatios]) -> list[PairedVerdict | None]:
        """Judge each comparison of one machine. One with no pairs has no decision."""
        level = self._significance_level(comparisons)
        return [self._decide(logs, level) if logs else None for logs in comparisons]

    def _significance_level(self, comparisons: Sequence[LogRatios]) -> float:
        suspects = sum(self._is_suspect(logs) for logs in comparisons)
        return FALSE_ALARM_RATE / self.machines / max(1, suspects) / len(LOOKS)

    @property
    def _suspicious(self) -> float:
        """The size of log ratio above which screening makes a comparison a suspect.

        A threshold above the default is reduced by up to a quarter, so that noise in the few screening pairs does not
        hide a change that is just over it.
        """
        return math.log1p(max(min(self.threshold, THRESHOLD), 0.75 * self.threshold))

    def _is_suspect(self, logs: LogRatios) -> bool:
        return len(logs) >= SCREENING_PAIRS and abs(_screened(logs)) > self._suspicious

    def _needs_more(self, logs: LogRatios, level: float) -> bool:
        if len(logs) < SCREENING_PAIRS:
            return True
        fresh = logs[SCREENING_PAIRS:]
        if not self._is_suspect(logs) or len(fresh) >= LOOKS[-1] or _is_significant(logs, level):
            return False
        if len(fresh) < 2:
            return True
        # Give up on a suspect whose fresh pairs show little of the change that screening suggested.
        return math.copysign(1, _screened(logs)) * statistics.median(fresh) > 0.75 * self._suspicious

    def _decide(self, logs: LogRatios, level: float) -> PairedVerdict:
        if len(logs) == 1:
            ratio = math.exp(logs[0])
            return PairedVerdict("inconclusive", ratio, ratio, ratio)
        significant = _is_significant(logs, level)
        mean, error, degrees_of_freedom = _trimmed_mean(logs[SCREENING_PAIRS:] if significant else logs)
        half_width = error * t_beyond(0.025, degrees_of_freedom)
        # The claim that two times are the same is two one-sided tests, each at 5%.
        outcome = verdict(mean, error * t_beyond(0.05, degrees_of_freedom), significant, self.threshold)
        return PairedVerdict(outcome, math.exp(mean), math.exp(mean - half_width), math.exp(mean + half_width))


def _screened(logs: LogRatios) -> float:
    """Return the change that screening suggests: the median log ratio of the screening pairs."""
    return statistics.median(logs[:SCREENING_PAIRS])


def _is_significant(logs: LogRatios, level: float) -> bool:
    """Test the pairs after screening, one-sided in the direction that screening suggested."""
    fresh = logs[SCREENING_PAIRS:]
    if len(fresh) not in LOOKS:
        return False
    mean, error, degrees_of_freedom = _trimmed_mean(fresh)
    return mean * _screened(logs) > 0 and t_tail(mean / error, degrees_of_freedom) < level


def _trimmed_mean(logs: LogRatios) -> tuple[float, float, int]:
    """Return the trimmed mean, its standard error and its degrees of freedom (Tukey and McLaughlin).

    Trimming keeps one odd pair from hiding a change.
    """
    ordered, cut = sorted(logs), len(logs) // 6
    kept = ordered[cut : len(logs) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = max(statistics.variance(winsorised), _LEAST_DEVIATION**2) * (len(logs) - 1)
    return statistics.fmean(kept), math.sqrt(squares / len(kept) / (len(kept) - 1)), len(kept) - 1
