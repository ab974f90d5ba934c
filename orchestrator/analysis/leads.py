"""How much faster one variant is than another, together with the two times that explain the figure."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernelfleet.workers.model.records import Result
from kernelfleet.workers.stats.standings import paths_of, shared_path, speed_up, timed_together

#: A speed-up is consistent with the two median times if it is within this factor of their quotient.
_AGREEMENT = 1.03


@dataclass(frozen=True)
class Lead:
    """One variant's speed-up over a rival. Both times are on the call path that was compared."""

    rival: Result
    path: str | None
    own_ns: float
    rival_ns: float
    #: The median of the ratios in the rounds that both ran.
    ratio: float

    @property
    def uncertain_range(self) -> tuple[float, float] | None:
        """``ratio`` and the quotient of the two times, lower first, if they disagree.

        They do if the host's speed changed much between rounds.
        """
        low, high = sorted((self.ratio, self.rival_ns / self.own_ns))
        return None if high / low < _AGREEMENT else (low, high)


def time_on(result: Result, path: str | None) -> float:
    """Return a result's median on a call path, or its own median if it was not timed on that path."""
    if path == result.clock or path not in paths_of(result):
        return result.median_ns or 0.0
    return statistics.median(paths_of(result)[path])


def lead_over(result: Result, rivals: Iterable[Result], path: str | None = None) -> Lead | None:
    """Return a result's lead over the fastest of some rivals, or None if it can be compared with none of them.

    With no call path given, each rival is compared on the one that it shares with the result.
    """
    leads = []
    for rival in rivals:
        shared = path or shared_path([result, rival])
        if ratio := speed_up(result, rival, shared):
            leads.append(Lead(rival, shared, time_on(result, shared), time_on(rival, shared), ratio.median))
    return min(leads, key=lambda lead: lead.ratio, default=None)


def over_baseline(result: Result, case: Sequence[Result], path: str | None = None) -> Lead | None:
    return lead_over(result, (other for other in timed_together(case) if other.role == "baseline"), path)


def over_peer(result: Result, case: Sequence[Result], path: str | None = None) -> Lead | None:
    """Return the lead over the fastest peer with the same number of threads."""
    peers = (other for other in timed_together(case) if other.role == "peer")
    return lead_over(result, (peer for peer in peers if peer.threads == result.threads), path)
