"""What pairs of processes prove.

The first few pairs only screen, and may be as generous as they like: a verdict rests on fresh pairs alone, so the
choice of suspects cannot bias it. The allowed false alarms are shared among the suspects, and among the few counts
of pairs at which the evidence is looked at.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelfleet.workers.stats.significance import FALSE_ALARMS, LEAST_EFFECT, t_beyond, t_tail, verdict

SCREENING = 3
LOOKS = (4, 6, 9, 14)
#: No two processes are alike to better than this, however well a few of them agree.
_LEAST_SPREAD = 0.002


@dataclass(frozen=True)
class Evidence:
    #: The log of head's time over base's, for each pair of processes.
    logs: Sequence[float]

    @property
    def is_suspect(self) -> bool:
        return len(self.logs) >= SCREENING and abs(statistics.median(self.logs[:SCREENING])) > LEAST_EFFECT

    def is_proven(self, suspects: int) -> bool:
        fresh = self.logs[SCREENING:]
        if len(fresh) not in LOOKS:
            return False
        mean, error, freedom = _trimmed_mean(fresh)
        agrees = mean * statistics.median(self.logs[:SCREENING]) > 0
        return agrees and t_tail(mean / error, freedom) < FALSE_ALARMS / len(LOOKS) / max(1, suspects)

    def wants_more(self, suspects: int) -> bool:
        fresh = self.logs[SCREENING:]
        if len(self.logs) < SCREENING:
            return True
        if not self.is_suspect or len(fresh) >= LOOKS[-1] or self.is_proven(suspects):
            return False
        direction = math.copysign(1, statistics.median(self.logs[:SCREENING]))
        return len(fresh) < 2 or direction * statistics.median(fresh) > 0.75 * LEAST_EFFECT

    def judged(self, suspects: int) -> tuple[str, float, float, float]:
        """The verdict, the ratio, and its 95% interval."""
        proven = self.is_proven(suspects)
        if len(self.logs) < 2:
            return "inconclusive", *(math.exp(self.logs[0]),) * 3
        mean, error, freedom = _trimmed_mean(self.logs[SCREENING:] if proven else self.logs)
        half = error * t_beyond(0.025, freedom)
        # Each end of the claim that they are the same is one-sided.
        said = verdict(mean, error * t_beyond(0.05, freedom), proven)
        return said, math.exp(mean), math.exp(mean - half), math.exp(mean + half)


def _trimmed_mean(logs: Sequence[float]) -> tuple[float, float, int]:
    """With its standard error and degrees of freedom, after Tukey and McLaughlin, so one odd pair hides nothing."""
    ordered, cut = sorted(logs), len(logs) // 6
    kept = ordered[cut : len(logs) - cut]
    pulled_in = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = max(statistics.variance(pulled_in), _LEAST_SPREAD**2) * (len(logs) - 1)
    return statistics.fmean(kept), math.sqrt(squares / len(kept) / (len(kept) - 1)), len(kept) - 1
