"""Which machine runs each kernel fastest, and how near is that to the machine's limit?"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from kernelfleet.orchestrator.analysis import ranking
from kernelfleet.orchestrator.analysis.ceilings import impossible_shares
from kernelfleet.orchestrator.analysis.processors import processor_of
from kernelfleet.orchestrator.analysis.ranking import Placing
from kernelfleet.orchestrator.formats.text import amount, count, disturbances, in_a_sentence, rate, span
from kernelfleet.orchestrator.formats.wins import Contest, most_wins
from kernelfleet.orchestrator.model.results import JsonView, Row, quickly_made
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import ceilings
from kernelfleet.orchestrator.services.candidates import Candidate, candidates
from kernelfleet.orchestrator.services.entrants import ANY_MACHINE, Entrants, MachineFilter
from kernelfleet.orchestrator.services.machines import of_unknown_hardware, short_lived_hosts
from kernelfleet.orchestrator.store import Database
from kernelfleet.workers.model.records import Machine

#: How many machines of each ranking a table shows by default.
TOP = 10
#: The same, where many cases are listed together.
PODIUM = 3
_NS_PER_HOUR = 3.6e12


@dataclass(frozen=True, kw_only=True)
class Ranked(Candidate):
    """One machine's best variant on one case, with its place among the machines."""

    case: str
    #: Which of the case's rankings it is in, from 1. Times from different clocks are ranked separately.
    ranking: int
    #: How many are in that ranking.
    ranked: int
    placing: Placing
    #: The baseline machine's time divided by this one's, so above 1 is faster. With no baseline, the fastest machine
    #: is used. None if the baseline is not in this ranking.
    speed: float | None
    price_per_hour: float | None
    on_gpu: bool
    #: The name of the GPUs that did the work, or else of the CPU, if that is known.
    processor: str | None

    @property
    def compared_ns(self) -> float:
        """The time that was ranked. It may be from another clock than ``median_ns``, which ``gflops`` rests on."""
        return self.placing.timing.time.median

    @property
    def entrant(self) -> str:
        return self.placing.timing.entrant

    @property
    def items_per_s(self) -> float | None:
        return self.items / self.compared_ns * 1e9 if self.items else None

    @property
    def per_price(self) -> float | None:
        """The items, or else the calls, that one unit of money buys."""
        return (
            (self.items or 1) / self.compared_ns * _NS_PER_HOUR / self.price_per_hour if self.price_per_hour else None
        )

    @property
    def unit_bought(self) -> str:
        """What `per_price` counts."""
        return self.item_unit or ("items" if self.items_per_s else "calls")

    @property
    def pace(self) -> str:
        """Its rate in its tool's own unit, or else its time."""
        return rate(self.items_per_s, self.item_unit) if self.items_per_s and self.item_unit else span(self.compared_ns)

    @property
    def runs_on(self) -> str:
        kind = "GPU" if self.on_gpu else "CPU"
        return f"{kind}: {self.processor}" if self.processor else kind

    @property
    def remarks(self) -> str:
        """What it ties with, and what disturbed its measurement."""
        placing, remarks = self.placing, []
        if tied := [name for name in placing.tied_machines if name not in placing.undecided_machines]:
            number = placing.ties - len(placing.undecided_machines)
            remarks.append(f"ties with {', '.join(tied) if number <= 2 else count(number, 'machine')}")
        if as_fast := [name for name in placing.tied_variants if name not in placing.undecided_variants]:
            remarks.append(f"equally fast: {', '.join(as_fast)}")
        if undecided := placing.undecided_machines + placing.undecided_variants:
            remarks.append(f"too noisy to tell from {in_a_sentence(undecided, most=3)}")
        if self.noise:
            remarks.append(f"noisy: {disturbances(self.noise)}")
        return "; ".join(remarks)


FASTEST_VIEW = JsonView("""
    case rank=placing.rank speed machine benchmark params variant device threads median_ns=compared_ns
    low_ns=placing.timing.time.low high_ns=placing.timing.time.high run measured_at ceiling ceiling_share branch
    clock=placing.timing.clock ranking tied_machines=placing.tied_machines tied_variants=placing.tied_variants noise
    items_per_s item_unit price_per_hour per_price gflops flops_per_byte arithmetic
    undecided_machines=placing.undecided_machines undecided_variants=placing.undecided_variants host project measure
    ranked on_gpu processor settings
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
    def rankings(self) -> list[list[Ranked]]:
        return [list(rows) for _, rows in itertools.groupby(self.ranked, lambda row: (row.case, row.ranking))]

    @functools.cached_property
    def contests(self) -> list[list[Ranked]]:
        """Return a ranking for each case that several machines have timed: its ranking with the most machines."""
        by_case: defaultdict[str, list[list[Ranked]]] = defaultdict(list)
        for ranked in self.rankings:
            by_case[ranked[0].case].append(ranked)
        largest = [max(rankings, key=len) for rankings in by_case.values()]
        return [ranked for ranked in largest if len(ranked) > 1]

    @property
    def headline(self) -> str:
        """Name the machines that win the most cases, and say how many cases that covers."""
        cases = len({row.case for row in self.ranked})
        if not self.contests:
            return f"Of {count(cases, 'case')}, none has comparable times from two machines."
        decided = [ranked for ranked in self.contests if not ranked[0].placing.undecided_machines]
        sentences = []
        if len(self.contests) == 1:
            sentences.append(_first_of(self.contests[0]))
        elif decided:
            sentences.append(f"{most_wins(list(map(_contest_of, decided)))}.")
        if len(self.contests) > 1 and (undecided := len(self.contests) - len(decided)):
            noisy = count(undecided, "further case" if decided else "case")
            sentences.append(f"On {noisy}, the times are too noisy to tell which machine is the fastest.")
        if alone := cases - len(self.contests):
            sentences.append(f"Only one machine is ranked on {count(alone, 'further case')}.")
        return " ".join([*sentences, *_unequal_threads(self.contests)])

    @property
    def default_baseline(self) -> str | None:
        """Return the machine that shares the most cases with the others."""
        shared = Counter(row.machine for ranked in self.contests for row in ranked)
        return min(shared, key=lambda name: (-shared[name], name), default=None)

    def leading_machines(self, most: int) -> list[str]:
        """Return the machines that come first most often, then those that come second, and so on."""
        names: dict[str, None] = {}
        for place in itertools.zip_longest(*(ranked[:most] for ranked in self.contests or self.rankings)):
            names |= dict.fromkeys(name for name, _ in Counter(row.machine for row in place if row).most_common())
        return list(names)[:most]

    def relative_to(self, baseline: str) -> "Fastest":
        """Return the same rankings with each speed relative to one machine's, and a note on the cases that it lacks."""
        rows: list[Ranked] = []
        for ranked in self.rankings:
            base_ns = next((row.compared_ns for row in ranked if row.machine == baseline), None)
            speeds = ({"speed": base_ns / row.compared_ns if base_ns else None} for row in ranked)
            rows += [quickly_made(Ranked, vars(row) | speed) for row, speed in zip(ranked, speeds, strict=True)]
        lacking = {row.case for row in rows} - {row.case for row in rows if row.speed}
        note = (
            f"the baseline, {baseline}, has no time for {count(len(lacking), 'case')}, so there is no speed for those"
        )
        return Fastest(rows, [*self.notes, note] if lacking else self.notes)

    def top(self, most: int | None, by_value: bool = False) -> list[list[Ranked]]:
        """Return the first rows of each ranking: the fastest, or else those that do the most work for their price."""
        return [rows[:most] for ranked in self.rankings if (rows := by_price(ranked) if by_value else ranked)]


def by_price(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Return the rows that have a price, the best value first."""
    return sorted((row for row in ranked if row.per_price), key=lambda row: -(row.per_price or 0))


def best_value_in_words(ranked: Sequence[Ranked]) -> str:
    """Name the best value of one ranking, in which some machine has a price."""
    best, *others = by_price(ranked)
    bought = amount(best.per_price or 0, best.unit_bought)
    among = f"{len(others) + 1:,} with a price" if others else "the only one with a price"
    return (
        f"On {best.case}, {best.entrant} is {'the best value of ' * bool(others)}{among}: {bought} per unit of money."
    )


def _contest_of(ranked: Sequence[Ranked]) -> Contest:
    return Contest([row.entrant for row in ranked if row.placing.rank == 1], {row.entrant for row in ranked})


def _first_of(ranked: Sequence[Ranked]) -> str:
    firsts, best = _contest_of(ranked).firsts, ranked[0]
    if best.placing.undecided_machines:
        leading = f"{in_a_sentence(firsts)} lead the {len(ranked):,} at up to {best.pace.strip()}"
        return f"On {best.case}, {leading}, but the times are too noisy to tell which machine is the fastest."
    if len(firsts) > 1:
        return f"On {best.case}, {in_a_sentence(firsts)} tie for first of {len(ranked):,}, at {best.pace.strip()}."
    where = f", on its GPU{f' ({best.processor})' if best.processor else ''}" if best.on_gpu else ""
    return f"On {best.case}, {best.entrant} is the fastest of {len(ranked):,}, at {best.pace.strip()}{where}."


def _unequal_threads(contests: Sequence[Sequence[Ranked]]) -> list[str]:
    """Say so if the machines' best variants use different numbers of threads, and give the widest example."""
    on_cpus = ([row for row in ranked if not row.on_gpu and row.threads] for ranked in contests)
    by_threads = [sorted(ranked, key=lambda row: row.threads or 0) for ranked in on_cpus if ranked]
    unequal = [(ranked[-1], ranked[0]) for ranked in by_threads if ranked[0].threads != ranked[-1].threads]
    if not unequal:
        return []
    widest = max(unequal, key=lambda pair: (pair[0].threads or 1) / (pair[1].threads or 1))
    most, fewest = (f"{row.variant} with {count(row.threads or 1, 'thread')} on {row.machine}" for row in widest)
    subject = f"On {count(len(unequal), 'case')} the" if len(contests) > 1 else "The"
    return [f"{subject} numbers of threads differ, as with {most} against {fewest}."]


def fastest(
    database: Database,
    scope: Scope,
    baseline: str | None = None,
    by_class: bool | None = None,
    wanted: MachineFilter = ANY_MACHINE,
    by_model: bool = False,
) -> Fastest:
    """Rank the machines on each case, each by its best variant and settings in its latest results.

    With ``by_class``, a hardware class takes the place of its machines, if their hardware is known. By default it does
    so for short-lived hosts, unless the scope names the host. The scope and the baseline may name such a class. With
    ``by_model``, a model's files are ranked together, and a machine has a row for each.
    """
    entrants = Entrants(database, wanted)
    by_name = entrants.by_name
    classes = classes_for(database, scope, by_name, by_class)
    entrants.check_baseline(baseline, classes.values())
    baseline = classes.get(baseline or "", baseline)
    if scope.machines:
        named = {*scope.machines, *filter(None, [baseline])}
        members = [name for name, key in classes.items() if key in named]
        scope = replace(scope, machines=[*sorted(named - set(classes.values())), *members])
    cases, notes = candidates(database, scope, entrants.allows, classes, by_model)
    entrants.refuse_if_filtered_out(baseline)
    rows = list(_ranked(database, cases, entrants, by_model))
    one_of_each = {key: by_name[name] for name, key in classes.items()}
    sizes = Counter(classes.values())
    for key in sorted({row.machine for row in rows} & sizes.keys()):
        summary = one_of_each[key].hardware.summary
        notes.append(f"{key} is a class of {count(sizes[key], 'host')}, by its newest results: {summary}")
    if split := {row.case for row in rows if row.ranking > 1}:
        notes.append(
            f"{count(len(split), 'case')} had results with no clock in common, so each way of timing has its own "
            "ranking"
        )
    answer = Fastest(rows, notes + impossible_shares(rows))
    return answer.relative_to(baseline) if baseline else answer


@dataclass(frozen=True)
class Leaders:
    headline: str
    notes: list[str]
    rankings: list[list[Ranked]]


def leaders(database: Database, scope: Scope, wanted: MachineFilter, by_model: bool, by_value: bool) -> Leaders:
    """Return only the top of each of `fastest`'s rankings, which is small enough to pass between processes."""
    answer = fastest(database, scope, wanted=wanted, by_model=by_model)
    return Leaders(answer.headline, answer.notes, answer.top(PODIUM, by_value))


def classes_for(
    database: Database, scope: Scope, by_name: Mapping[str, Machine], by_class: bool | None
) -> dict[str, str]:
    """Return the class that stands for each of some machines."""
    if by_class:
        doubtful = of_unknown_hardware(database)
        return {name: machine.hardware.class_key for name, machine in by_name.items() if name not in doubtful}
    by_default = short_lived_hosts(database) if by_class is None else {}
    return {name: key for name, key in by_default.items() if name not in scope.machines}


def _ranked(
    database: Database,
    cases: Mapping[str, Sequence[Candidate]],
    entrants: Entrants,
    by_model: bool,
) -> Iterator[Ranked]:
    counting_work = {row.host for rows in cases.values() for row in rows if row.flops or row.bytes}
    limits = ceilings.load_ceilings(database, machines=sorted(counting_work))

    def entrant_of(row: Candidate) -> str:
        return f"{row.machine} with {row.file}" if by_model and row.file else row.machine

    for case, rows in sorted(cases.items()):
        for number, placings in enumerate(ranking.rankings(rows, entrant_of), start=1):
            for placing in placings:
                row = cast(Candidate, placing.timing.row)
                machine = entrants.as_measured(row.host, row.hardware_class)
                processor = processor_of(row, machine)
                on_its_host = row if row.machine == row.host else replace(row, machine=row.host)
                own = {
                    "share": limits.share_of(on_its_host, machine),
                    "case": case,
                    "ranking": number,
                    "ranked": len(placings),
                    "placing": placing,
                    "speed": placings[0].timing.time.median / placing.timing.time.median,
                    "price_per_hour": entrants.prices.get(row.host),
                    "on_gpu": processor.is_gpu,
                    "processor": processor.name,
                }
                yield quickly_made(Ranked, vars(row) | own)
