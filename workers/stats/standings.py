"""Rank the variants of one case on one machine.

A variant is timed from a native loop, from Python or by a device's clock. That is its call path. A ratio only ever
compares times from the same one, and all of a case's variants are ranked on one path that they share.
"""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from kernelfleet.workers.model.records import Result
from kernelfleet.workers.stats.medians import FEWEST, Estimate, paired_ratio
from kernelfleet.workers.stats.significance import THRESHOLD

#: A variant's samples on each call path that it was timed on. Its own path comes first.
Paths = dict[str | None, list[float]]
#: ``undecided`` is for variants that may differ by more than `WIDEST_TIE`, but are too noisy to rank.
Rank = Literal["winner", "tie", "undecided"]
WIDEST_TIE = 0.05


@dataclass(frozen=True)
class Standing:
    """A variant's speed-ups and rank within its case."""

    #: The speed-up relative to the baseline variant.
    over_baseline: float | None = None
    #: The speed-up relative to the fastest peer with the same number of threads.
    over_peer: float | None = None
    #: None for a variant that is clearly slower than another, or that has no rival.
    rank: Rank | None = None


def paths_of(result: Result) -> Paths:
    paths = {result.clock: result.samples_ns}
    return paths | {"python": result.python_samples_ns} if result.python_samples_ns else paths


def shared_path(results: Sequence[Result]) -> str | None:
    """Return the call path on which all the results have samples, preferring their own. None if there is none."""
    first, *others = map(paths_of, results)
    return next((path for path in first if first[path] and all(other.get(path) for other in others)), None)


def speed_up(result: Result, over: Result, path: str | None = None) -> Estimate | None:
    """Estimate how many times faster ``result`` is on a call path, by default the one that the two share."""
    path = path or shared_path([result, over])
    return paired_ratio(paths_of(over)[path], paths_of(result)[path]) if path else None


def rank_against(leader: Sequence[float], rival: Sequence[float]) -> Rank:
    """Return the rank that the samples with the lowest median earn against one rival's from the same rounds.

    The ratios within rounds can contradict the medians, if the host's speed changed. Nothing is then decided.
    """
    ratio = paired_ratio(rival, leader)
    has_enough = min(len(leader), len(rival)) >= FEWEST
    if ratio.low > 1 and ratio.median > (1 + THRESHOLD if has_enough else 2):
        return "winner"
    widest = max(ratio.high, 1 / ratio.low, statistics.median(rival) / statistics.median(leader))
    return "tie" if widest <= 1 + WIDEST_TIE else "undecided"


def timed_together(case: Sequence[Result]) -> list[Result]:
    """Return the results of a case that were timed in shared rounds. Imported ones were not."""
    return [result for result in case if result.samples_ns and result.clock]


def ranking_path(case: Sequence[Result]) -> str | None:
    """Return the one call path on which a case's variants are ranked: ``python`` if any can be called only so."""
    rivals = [result for result in timed_together(case) if result.role != "yardstick"]
    return shared_path(rivals) if rivals else None


def ranks(case: Sequence[Result]) -> dict[str, Rank]:
    """Return the rank of the variant with the lowest median, and after it those of the rivals that it does not beat."""
    path = ranking_path(case)
    rivals = [result for result in timed_together(case) if result.role != "yardstick"]
    if not path or len(rivals) < 2:
        return {}
    leader, *others = sorted(rivals, key=lambda result: statistics.median(paths_of(result)[path]))
    against = {other.variant: rank_against(paths_of(leader)[path], paths_of(other)[path]) for other in others}
    unbeaten: dict[str, Rank] = {name: rank for name, rank in against.items() if rank != "winner"}
    own: Rank = "undecided" if "undecided" in unbeaten.values() else "tie" if unbeaten else "winner"
    return {leader.variant: own} | unbeaten


def standings(case: Sequence[Result]) -> dict[str, Standing]:
    """Return the `Standing` of each variant of one case that was timed in shared rounds, by name."""
    timed, ranked = timed_together(case), ranks(case)

    def least(result: Result, others: Iterable[Result]) -> float | None:
        return min((ratio.median for other in others if (ratio := speed_up(result, other))), default=None)

    return {
        result.variant: Standing(
            least(result, (other for other in timed if other.role == "baseline")),
            least(result, (other for other in timed if other.role == "peer" and other.threads == result.threads)),
            ranked.get(result.variant),
        )
        for result in timed
    }


def by_case(results: Iterable[Result]) -> list[list[Result]]:
    """Group results by machine, case and device."""
    cases: dict[tuple[str, ...], list[Result]] = {}
    for result in results:
        cases.setdefault((*result.key[:2], result.device), []).append(result)
    return list(cases.values())
