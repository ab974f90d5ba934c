"""Score any dispatch policy by how much slower its picks are than the best."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from kernelfleet.orchestrator.analysis.dispatch.case_times import CaseTimes


@dataclass(frozen=True)
class Picked:
    case: CaseTimes
    pick: str | None

    @property
    def regret(self) -> float:
        """Return how much slower the pick is than the best. A pick that did not run is given the slowest time."""
        times = self.case.times
        return times.get(str(self.pick), max(times.values())) / times[self.case.best] - 1


class Regrets(TypedDict):
    """How well a policy picks, on cases that it was not fitted to."""

    efficiency: float
    p95_regret: float
    worst_regret: float
    worst_case: str
    worst_pick: str | None
    worst_best: str
    cases: int


class CasePicks(TypedDict):
    """One measured case: its best choice, what the best single choice costs there, and what the fitted table's does."""

    case: str
    best: str
    best_ns: float
    #: The other choices that are within 2% of it.
    tied_with: list[str]
    best_single: str | None
    best_single_regret: float
    fitted: str | None
    fitted_regret: float


def efficiency(picks: Sequence[Picked]) -> float:
    return statistics.geometric_mean(1 / (1 + picked.regret) for picked in picks)


def regrets_of(groups: Mapping[str, Sequence[Picked]]) -> Regrets:
    """Score the picks of one or more benchmarks. Each benchmark weighs the same, however many cases it has."""
    ordered = sorted(itertools.chain(*groups.values()), key=lambda picked: picked.regret)
    worst = ordered[-1]
    return Regrets(
        efficiency=statistics.geometric_mean(map(efficiency, groups.values())),
        p95_regret=ordered[math.ceil(0.95 * len(ordered)) - 1].regret,
        worst_regret=worst.regret,
        worst_case=worst.case.name,
        worst_pick=worst.pick,
        worst_best=worst.case.best,
        cases=len(ordered),
    )


def case_picks(single: Picked, fitted: Picked) -> CasePicks:
    case = fitted.case
    return CasePicks(
        case=case.name,
        best=case.best,
        best_ns=case.times[case.best],
        tied_with=case.ties,
        best_single=single.pick,
        best_single_regret=single.regret,
        fitted=fitted.pick,
        fitted_regret=fitted.regret,
    )
