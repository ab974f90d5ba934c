"""Rank the machines on one case, using only comparable results: those of one branch, definition and clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from kernelfleet.orchestrator.model.results import Record
from kernelfleet.workers.model.records import CPU
from kernelfleet.workers.stats.medians import Estimate
from kernelfleet.workers.stats.significance import THRESHOLD
from kernelfleet.workers.stats.standings import WIDEST_TIE

R = TypeVar("R", bound=Record)
#: An imported result's clock is not known, and is None.
Clock = str | None
_CPU_CLOCKS: tuple[Clock, ...] = ("native", "python", None)
#: Above this time, the overhead of the call is under 0.2%, so times on any of the CPU's clocks are comparable.
_CLOCKS_AGREE_ABOVE_NS = 200_000
_TRUNKS = ("main", "master")
_MOST_TIES_NAMED = 20


class ClockedTime(NamedTuple):
    """A result's time on one clock."""

    row: Record
    #: Who is ranked by it: its machine, or its machine with one of a model's files.
    entrant: str
    clock: Clock
    time: Estimate


@dataclass(frozen=True)
class Placing:
    """One machine's best variant on a case."""

    timing: ClockedTime
    #: Machines that tie share a rank.
    rank: int
    #: How many others have that rank. At most `_MOST_TIES_NAMED` are named: the fastest and the slowest of them.
    ties: int
    tied_machines: list[str]
    tied_variants: list[str]
    #: The tied machines and variants whose medians are far from this one's, and tie only because they are noisy.
    undecided_machines: list[str]
    undecided_variants: list[str]


def on_one_branch(rows: Sequence[R], branches_by_use: Sequence[str | None]) -> list[R]:
    """Keep one case's results from a single branch: ``main``, ``master``, or else the branch with the most runs.

    ``branches_by_use`` lists the branches, the one with the most runs first. If a machine has no result on the chosen
    branch, its results that have no branch at all are kept. Imported results often have none.
    """
    present = {row.branch for row in rows}
    trunk = next(branch for branch in (*_TRUNKS, *branches_by_use, *present) if branch in present)
    on_trunk = {row.machine for row in rows if row.branch == trunk}
    return [row for row in rows if row.branch == trunk or not (row.branch or row.machine in on_trunk)]


def of_newest_definition(rows: Sequence[R]) -> list[R]:
    """Drop the results of an older definition of the case.

    A variant may have a reference, and so a definition, of its own. So a definition is out of date only if some
    variant that was measured under it has since been measured under another.
    """
    newest = {row.variant: row.definition_hash for row in sorted(rows, key=lambda row: row.age)}
    return [row for row in rows if row.definition_hash == newest[row.variant]]


def rankings(rows: Sequence[R], entrant_of: Callable[[R], str]) -> list[list[Placing]]:
    """Rank the machines, each by its best variant, on the clock that most of the results share.

    If some results have no time on that clock, further rankings follow on others, until each has been in one.
    """
    timings = [_timings(row, entrant_of(row)) for row in rows]
    _withdraw_stand_ins(timings)
    unranked, found = list(timings), []
    while unranked:
        clock = max(("native", "device", "python", None), key=lambda one: sum(one in times for times in unranked))
        found.append(_ranked([times[clock] for times in timings if clock in times]))
        unranked = [times for times in unranked if clock not in times]
    return found


def _timings(row: Record, entrant: str) -> dict[Clock, ClockedTime]:
    """Return a result's time on each clock on which it can be compared."""
    median, clock = row.time_ns, row.clock if row.clock in (*_CPU_CLOCKS, "device") else None
    low, high = row.low_ns, row.high_ns
    if not (low and high and low <= median <= high):  # An imported result may have no usable interval.
        low = high = median
    measured = ClockedTime(row, entrant, clock, Estimate(median, low, high))
    found = {clock: measured}
    if row.device == CPU and median > _CLOCKS_AGREE_ABOVE_NS:
        found = dict.fromkeys(_CPU_CLOCKS, measured)
    if from_python := row.from_python:
        found["python"] = ClockedTime(row, entrant, "python", from_python)
    return found


def _withdraw_stand_ins(timings: Sequence[dict[Clock, ClockedTime]]) -> None:
    """Remove the entries of ``timings`` that would rank a machine by a slow variant instead of its fastest.

    A long call counts on all the CPU's clocks, but a short one only on those that it was timed on. So on a clock that a
    machine's fastest variant lacks, a slower variant could represent the machine. Such a variant is removed from that
    clock, unless it was really timed on it.
    """
    on_cpu = [(next(iter(times.values())).row, times) for times in timings]
    on_cpu = [(row, times) for row, times in on_cpu if row.device == CPU]
    clocks_of_fastest: dict[str, set[Clock]] = {}
    for row, times in sorted(on_cpu, key=lambda pair: pair[0].time_ns):
        allowed = clocks_of_fastest.setdefault(row.machine, set(times))
        for clock in [clock for clock, timing in times.items() if timing.clock != clock and clock not in allowed]:
            del times[clock]


def _ties(faster: ClockedTime, slower: ClockedTime) -> bool:
    return slower.time.low <= faster.time.high or slower.time.median < (1 + THRESHOLD) * faster.time.median


def _are_far_apart(one: ClockedTime, other: ClockedTime) -> bool:
    faster, slower = sorted((one.time.median, other.time.median))
    return slower > (1 + WIDEST_TIE) * faster


def _ranked(timings: Sequence[ClockedTime]) -> list[Placing]:
    by_machine: dict[str, list[ClockedTime]] = {}
    for timing in sorted(timings, key=lambda timing: (timing.time.median, timing.entrant)):
        by_machine.setdefault(timing.entrant, []).append(timing)
    # Each tier holds the machines that tie with its first.
    tiers: list[list[ClockedTime]] = []
    for best, *_ in by_machine.values():
        if tiers and _ties(tiers[-1][0], best):
            tiers[-1].append(best)
        else:
            tiers.append([best])
    placings: list[Placing] = []
    for tier in tiers:
        rank = len(placings) + 1
        for best in tier:
            placings.append(_placing(best, rank, tier, by_machine[best.entrant][1:]))
    return placings


def _placing(
    best: ClockedTime, rank: int, tier: Sequence[ClockedTime], other_variants: Sequence[ClockedTime]
) -> Placing:
    half = _MOST_TIES_NAMED // 2
    named = tier if len(tier) <= _MOST_TIES_NAMED + 1 else [*tier[:half], *tier[-half:]]
    machines = {other.entrant: other for other in named if other is not best}
    variants: dict[str, ClockedTime] = {}
    for other in other_variants:
        if _ties(best, other) and (other.row.variant != best.row.variant or best.row.device != CPU):
            variants.setdefault(other.row.variant, other)
    return Placing(
        best,
        rank,
        ties=len(tier) - 1,
        tied_machines=list(machines),
        tied_variants=list(variants),
        undecided_machines=[name for name, other in machines.items() if _are_far_apart(best, other)],
        undecided_variants=[name for name, other in variants.items() if _are_far_apart(best, other)],
    )
