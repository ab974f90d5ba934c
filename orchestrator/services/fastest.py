"""Which machine runs each kernel fastest, and how near is that to the machine's limit?"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.errors import unknown
from kernelfleet.orchestrator.analysis import ranking
from kernelfleet.orchestrator.analysis.ranking import Placing
from kernelfleet.orchestrator.formats.text import count, disturbances, in_a_sentence
from kernelfleet.orchestrator.model.history import series_key, trailing_failures
from kernelfleet.orchestrator.model.results import JsonView, Record, Row
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import ceilings
from kernelfleet.orchestrator.services.freshness import future_notes
from kernelfleet.orchestrator.services.machines import prices_by_machine, short_lived_hosts
from kernelfleet.orchestrator.store import Database, history, machines, run_lists
from kernelfleet.workers.model.records import CEILING, CPU

_MOST_FAILURES_LISTED = 10
_NS_PER_HOUR = 3.6e12
#: llama-bench's results that differ only in this parameter count as one case, so that each machine is ranked with its
#: fastest number of threads.
_THREADS = "n_threads"


@dataclass(frozen=True, kw_only=True)
class _Candidate(Record):
    #: The machine that measured it. ``machine`` is the same, unless that names the machine's class.
    host: str


@dataclass(frozen=True, kw_only=True)
class Ranked(_Candidate):
    """One machine's best variant on one case, with its place among the machines."""

    case: str
    #: Which of the case's rankings it is in, from 1. Times from different clocks are ranked separately.
    ranking: int
    placing: Placing
    #: The baseline machine's time divided by this one's, so above 1 is faster. With no baseline, the fastest machine
    #: is used. None if the baseline is not in this ranking.
    speed: float | None
    price_per_hour: float | None

    @property
    def compared_ns(self) -> float:
        """The time that was ranked. It may be from another clock than ``median_ns``, which ``gflops`` rests on."""
        return self.placing.timing.time.median

    @property
    def items_per_s(self) -> float | None:
        return self.items / self.compared_ns * 1e9 if self.items else None

    @property
    def per_price(self) -> float | None:
        """The items, or else the calls, that one unit of money buys."""
        return (
            (self.items or 1) / self.compared_ns * _NS_PER_HOUR / self.price_per_hour if self.price_per_hour else None
        )


FASTEST_VIEW = JsonView("""
    case rank=placing.rank speed machine benchmark params variant device threads median_ns=compared_ns
    low_ns=placing.timing.time.low high_ns=placing.timing.time.high run measured_at ceiling ceiling_share branch
    clock=placing.timing.clock ranking tied_machines=placing.tied_machines tied_variants=placing.tied_variants noise
    items_per_s item_unit price_per_hour per_price gflops flops_per_byte arithmetic
    undecided_machines=placing.undecided_machines undecided_variants=placing.undecided_variants host project measure
""")


@dataclass(frozen=True)
class Fastest:
    ranked: list[Ranked]
    #: What was left out, and why.
    notes: list[str]

    @property
    def rows(self) -> list[Row]:
        return list(map(FASTEST_VIEW, self.ranked))

    @functools.cached_property
    def contests(self) -> list[list[Ranked]]:
        """Return a ranking for each case that several machines have timed: its ranking with the most machines."""
        by_case: defaultdict[str, list[list[Ranked]]] = defaultdict(list)
        for ranked in _by_ranking(self.ranked):
            by_case[ranked[0].case].append(ranked)
        largest = [max(rankings, key=len) for rankings in by_case.values()]
        return [ranked for ranked in largest if len(ranked) > 1]

    @property
    def headline(self) -> str:
        """Name the machines that win the most cases, and those that they tie with."""
        if not self.contests:
            cases = count(len({row.case for row in self.ranked}), "case")
            return f"Of {cases}, none has comparable times from two machines."
        decided = [ranked for ranked in self.contests if not ranked[0].placing.undecided_machines]
        sentences = [_most_wins(decided)] if decided else []
        if undecided := len(self.contests) - len(decided):
            cases = count(undecided, "further case" if decided else "case")
            sentences.append(f"On {cases}, the times are too noisy to tell which machine is the fastest.")
        return " ".join([*sentences, *_unequal_threads(self.contests)])

    @property
    def default_baseline(self) -> str | None:
        """Return the machine that shares the most cases with the others."""
        shared = Counter(row.machine for ranked in self.contests for row in ranked)
        return min(shared, key=lambda name: (-shared[name], name), default=None)

    def relative_to(self, baseline: str) -> "Fastest":
        """Return the same rankings with each speed relative to one machine's, and a note on the cases that it lacks."""
        rows: list[Ranked] = []
        for ranked in _by_ranking(self.ranked):
            base_ns = next((row.compared_ns for row in ranked if row.machine == baseline), None)
            rows += [replace(row, speed=base_ns / row.compared_ns if base_ns else None) for row in ranked]
        lacking = {row.case for row in rows} - {row.case for row in rows if row.speed}
        note = (
            f"the baseline, {baseline}, has no time for {count(len(lacking), 'case')}, so there is no speed for those"
        )
        return Fastest(rows, [*self.notes, note] if lacking else self.notes)


def _most_wins(contests: Sequence[Sequence[Ranked]]) -> str:
    firsts = [row for ranked in contests for row in ranked if row.placing.rank == 1]
    wins = Counter(row.machine for row in firsts)
    leaders = sorted(name for name, won in wins.items() if won == max(wins.values()))
    score = f"the fastest on {wins[leaders[0]]:,} of {count(len(contests), 'case')}"
    if len(leaders) > 1:
        return f"{in_a_sentence(leaders)} tie: each is {score}."
    ties = [row.placing.tied_machines for row in firsts if row.machine == leaders[0] and row.placing.tied_machines]
    if not ties:
        return f"{leaders[0]} is {score}."
    rivals = in_a_sentence(sorted({name for names in ties for name in names}))
    return f"{leaders[0]} is {score}. On {len(ties):,} of those it ties with {rivals}."


def _unequal_threads(contests: Sequence[Sequence[Ranked]]) -> list[str]:
    """Say so if the machines' best variants use different numbers of threads, and give the widest example."""
    on_cpus = ([row for row in ranked if row.device == CPU and row.threads] for ranked in contests)
    by_threads = [sorted(ranked, key=lambda row: row.threads or 0) for ranked in on_cpus if ranked]
    unequal = [(ranked[-1], ranked[0]) for ranked in by_threads if ranked[0].threads != ranked[-1].threads]
    if not unequal:
        return []
    widest = max(unequal, key=lambda pair: (pair[0].threads or 1) / (pair[1].threads or 1))
    most, fewest = (f"{row.variant} with {count(row.threads or 1, 'thread')} on {row.machine}" for row in widest)
    return [f"On {count(len(unequal), 'case')} the numbers of threads differ, as with {most} against {fewest}."]


def _by_ranking(rows: Sequence[Ranked]) -> list[list[Ranked]]:
    return [list(ranked) for _, ranked in itertools.groupby(rows, lambda row: (row.case, row.ranking))]


def fastest(database: Database, scope: Scope, baseline: str | None = None, by_class: bool | None = None) -> Fastest:
    """Rank the machines on each case, each by its best variant in its latest results.

    With ``by_class``, a hardware class takes the place of its machines. By default it does so for short-lived hosts,
    unless the scope names the host. The scope and the baseline may name such a class.
    """
    by_name = machines.machines_by_name(database)
    if by_class:
        classes = {name: machine.hardware.class_key for name, machine in by_name.items()}
    else:
        by_default = short_lived_hosts(database) if by_class is None else {}
        classes = {name: key for name, key in by_default.items() if name not in scope.machines}
    if baseline is not None and baseline not in (*by_name, *classes.values()):
        raise unknown("machine", baseline, by_name)
    baseline = classes.get(baseline or "", baseline)
    if scope.machines:
        wanted = {*scope.machines, *filter(None, [baseline])}
        members = [name for name, key in classes.items() if key in wanted]
        scope = replace(scope, machines=[*sorted(wanted - set(classes.values())), *members])
    cases, notes = _candidates(database, scope, classes)
    hosts = sorted({row.host for rows in cases.values() for row in rows})
    limits, prices = ceilings.load_ceilings(database, machines=hosts), prices_by_machine(database)
    ranked_names = {row.machine for rows in cases.values() for row in rows}
    for key, number in sorted(Counter(classes.values()).items()):
        if key in ranked_names:
            summary = next(by_name[name].hardware.summary for name in classes if classes[name] == key)
            notes.append(f"{key} is a class of {count(number, 'host')}, by its newest results: {summary}")

    def row_of(case: str, number: int, placing: Placing, best: Placing) -> Ranked:
        row = cast(_Candidate, placing.timing.row)
        share = limits.share_of(replace(row, machine=row.host), by_name.get(row.host))
        stored: dict[str, Any] = vars(row) | {"share": share}
        return Ranked(
            **stored,
            case=case,
            ranking=number,
            placing=placing,
            speed=best.timing.time.median / placing.timing.time.median,
            price_per_hour=prices.get(row.host),
        )

    rows = []
    for case, candidates in sorted(cases.items()):
        for number, placings in enumerate(ranking.rankings(candidates), start=1):
            rows += [row_of(case, number, placing, placings[0]) for placing in placings]
    if split := {row.case for row in rows if row.ranking > 1}:
        notes.append(
            f"{count(len(split), 'case')} had results with no clock in common, so each way of timing has its own "
            "ranking"
        )
    return Fastest(rows, notes).relative_to(baseline) if baseline else Fastest(rows, notes)


def _candidates(
    database: Database, scope: Scope, classes: Mapping[str, str]
) -> tuple[dict[str, list[_Candidate]], list[str]]:
    """Return the latest results that can be compared, by case, and notes on those that cannot.

    ``classes`` names the class that stands for each of some machines.
    """
    latest: dict[tuple[str | None, ...], _Candidate] = {}
    for stored in history.read_latest(database, scope):
        name = (stored.hardware_class or stored.machine) if stored.machine in classes else stored.machine
        fields: dict[str, Any] = vars(stored) | {"machine": name, "host": stored.machine}
        row = _Candidate(**fields)
        if row.role not in ("yardstick", CEILING) and row.age >= latest.get(row.series, row).age:
            latest[row.series] = row
    failing = {}
    for series in history.read_series_with_failures(database, scope):
        if failures := trailing_failures([point for point in series.points if point.status != "skipped"]):
            key = (classes.get(series.machine, series.machine), *series_key(series.name)[1:])
            newest = latest.get(key)
            if newest and (newest.host == series.machine or failures[-1].measured_at > newest.measured_at):
                failing[key] = failures[-1].status
    cases: defaultdict[str, list[_Candidate]] = defaultdict(list)
    named = [(case_id(row.benchmark, _without_thread_count(row)), row) for row in latest.values()]
    owners = Counter(case for case, _ in {(case, row.project) for case, row in named})
    for case, row in named:
        cases[f"{row.project}: {case}" if row.project and owners[case] > 1 else case].append(row)
    branches = run_lists.branches_by_use(database)
    failed, on_other_branches, outdated = [], 0, 0
    for case, rows in cases.items():
        on_ranked_branch = ranking.on_one_branch(rows, branches)
        current = ranking.of_newest_definition(on_ranked_branch)
        cases[case] = [row for row in current if row.series not in failing]
        failed += [row for row in current if row.series in failing]
        on_other_branches += len(rows) - len(on_ranked_branch)
        outdated += len(on_ranked_branch) - len(current)
    notes = [
        f"left out {row.id} on {row.machine}: its newest result is {failing[row.series]}"
        for row in failed[:_MOST_FAILURES_LISTED]
    ]
    if len(failed) > _MOST_FAILURES_LISTED:
        more = len(failed) - _MOST_FAILURES_LISTED
        notes.append(f"left out {more:,} more that are failing; `kernelfleet regressions` lists them")
    if on_other_branches:
        notes.append(f"left out {count(on_other_branches, 'result')} on other branches; --branch chooses one")
    if outdated:
        notes.append(f"left out {count(outdated, 'result')} of an older definition of the case")
    return cases, notes + future_notes(database, scope)


def _counts_its_threads(row: Record) -> bool:
    """Say whether a row is from llama-bench and has the parameter `_THREADS`.

    In a user's own benchmark, a parameter of that name may change the work, so it must stay part of the case.
    """
    return row.item_unit == "tokens" and type(row.params.get(_THREADS)) is int


def _without_thread_count(row: Record) -> Params:
    return {name: value for name, value in row.params.items() if name != _THREADS or not _counts_its_threads(row)}


def unit_bought(row: Ranked) -> str:
    """Name what a row's ``per_price`` counts."""
    return row.item_unit or ("items" if row.items_per_s else "calls")


def remarks_on(row: Ranked) -> str:
    """Say what a row ties with, and what disturbed its measurement."""
    remarks = [count(int(row.params[_THREADS]), "thread")] if _counts_its_threads(row) else []
    if tied := [name for name in row.placing.tied_machines if name not in row.placing.undecided_machines]:
        remarks.append(f"ties with {', '.join(tied) if len(tied) <= 2 else count(len(tied), 'machine')}")
    if as_fast := [name for name in row.placing.tied_variants if name not in row.placing.undecided_variants]:
        remarks.append(f"equally fast: {', '.join(as_fast)}")
    if undecided := row.placing.undecided_machines + row.placing.undecided_variants:
        remarks.append(f"too noisy to tell from {in_a_sentence(undecided, most=3)}")
    if row.noise:
        remarks.append(f"noisy: {disturbances(row.noise)}")
    return "; ".join(remarks)
