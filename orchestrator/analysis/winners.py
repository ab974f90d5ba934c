"""The verdict on one case: which variant is the fastest, by how much, and how sure that is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernelfleet.orchestrator.analysis import leads
from kernelfleet.orchestrator.analysis.leads import Lead
from kernelfleet.workers.model.records import CPU, Result
from kernelfleet.workers.stats import standings
from kernelfleet.workers.stats.standings import paths_of

#: A time from a compiled loop is worth mentioning if it is this many times faster than the winner's from Python.
_NOTABLE_SPEED_UP = 1.25


@dataclass(frozen=True)
class CaseVerdict:
    #: The variant with the lowest time on ``path``. If any is ``undecided``, it may not really be the fastest.
    winner: Result
    #: The one call path on which the variants are ranked, and on which the verdict's times are given.
    path: str | None
    #: The winner's lead over the best peer, or else the baseline, or else the next fastest. If the winner is itself a
    #: peer, the lead is over the fastest variant that is not one.
    lead: Lead | None
    #: The variants that are known to be about as fast as the winner.
    ties: list[Result]
    #: The variants that noise kept from being told apart from the winner.
    undecided: list[Result]
    #: If the variants were compared from Python: a variant that, without Python's overhead, is much faster than the
    #: winner's time from Python.
    faster_natively: Result | None
    #: The case's other timed variants, the fastest first.
    others: list[Result]

    @property
    def time_ns(self) -> float:
        return leads.time_on(self.winner, self.path)

    @property
    def is_retimed_from_python(self) -> bool:
        """Whether the verdict uses a time from Python for a variant whose own time is on another path."""
        compared = [self.winner, self.lead.rival] if self.lead else []
        return any(result.clock != self.path for result in compared)


def verdict_on(case: Sequence[Result]) -> CaseVerdict | None:
    """Judge the results of one case on one machine and device. Return None if none of them has a time."""
    timed = [result for result in case if result.median_ns]
    if not timed:
        return None
    candidates = [result for result in timed if result.role != "yardstick"] or timed
    path, ranks = standings.ranking_path(case), standings.ranks(case)
    winner = min(candidates, key=lambda result: leads.time_on(result, path))
    others = sorted((result for result in timed if result is not winner), key=lambda r: leads.time_on(r, path))
    rivals = [result for result in standings.timed_together(others) if result.role != "yardstick"]
    return CaseVerdict(
        winner=winner,
        path=path or winner.clock,
        lead=_lead_of(winner, rivals, path) if path else None,
        ties=[result for result in rivals if ranks.get(result.variant) == "tie"],
        undecided=[result for result in rivals if ranks.get(result.variant) == "undecided"],
        faster_natively=_faster_natively(timed, leads.time_on(winner, path)) if path == "python" else None,
        others=others,
    )


def _lead_of(winner: Result, others: Sequence[Result], path: str) -> Lead | None:
    if winner.role == "peer":
        lead = leads.lead_over(winner, [result for result in others if result.role != "peer"], path)
    else:
        lead = (
            leads.over_peer(winner, others, path)
            or leads.lead_over(winner, [result for result in others if result.role == "peer"], path)
            or leads.over_baseline(winner, others, path)
        )
    lead = lead or leads.lead_over(winner, others, path)
    # Where the rounds contradict the two medians, the case is a tie or undecided, and the lead is that of the medians.
    return replace(lead, ratio=lead.rival_ns / lead.own_ns) if lead and lead.ratio < 1 else lead


def _faster_natively(timed: Sequence[Result], time_from_python: float) -> Result | None:
    """Return the variant that is much faster without Python's overhead than the winner is with it, if there is one."""
    on_two_paths = [result for result in timed if len(paths_of(result)) > 1 and result.role != "yardstick"]
    fastest = min(on_two_paths, key=lambda result: result.median_ns or 0, default=None)
    if fastest and (fastest.median_ns or 0) * _NOTABLE_SPEED_UP < time_from_python:
        return fastest
    return None


def native_path_name(result: Result) -> str:
    """Say how a result's own samples were taken, where it was also timed from Python."""
    return "called from compiled code" if result.device == CPU else "on the device's own clock"
