"""Which machine runs each kernel fastest, and how near is that to the machine's limit?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.errors import unknown
from kernelfleet.orchestrator.analysis import ranking
from kernelfleet.orchestrator.analysis.ranking import Placing
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.history import LatestRow, series_key, trailing_failures
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import ceilings
from kernelfleet.orchestrator.services.machines import prices_by_machine
from kernelfleet.orchestrator.store import Database, history, machines, run_lists
from kernelfleet.workers.model.records import CPU, Result

_RESULT_FIELDS = {field.name for field in fields(Result)}
_MOST_NAMED = 10
_NS_PER_HOUR = 3.6e12
#: llama-bench makes the count of threads a parameter. It is no part of the work, so each machine may use its best.
_THREADS = "n_threads"


class FastestRow(TypedDict):
    """One machine's best variant on one case."""

    case: str
    #: Machines that tie share a rank.
    rank: int
    #: Over the baseline machine, or else over the fastest. None if the baseline is not in this ranking.
    speed: float | None
    machine: str
    benchmark: str
    params: Params
    variant: str
    device: str
    threads: int | None
    #: The time that was compared, which is on ``clock``.
    median_ns: float
    low_ns: float
    high_ns: float
    run: int
    measured_at: str
    ceiling: str | None
    ceiling_share: float | None
    branch: str | None
    clock: str | None
    #: A case whose results have no clock in common has several rankings, counted from 1.
    ranking: int
    tied_machines: list[str]
    tied_variants: list[str]
    noise: list[str]
    #: For a case that counts items, such as tokens.
    items_per_s: float | None
    item_unit: str | None
    price_per_hour: float | None
    #: The items, or else the calls, that one unit of money buys.
    per_price: float | None


@dataclass(frozen=True)
class Fastest:
    rows: list[FastestRow]
    #: What was left out, and why.
    notes: list[str]


class RooflinePoint(TypedDict):
    machine: str
    id: str
    gflops: float
    flops_per_byte: float


class Roof(TypedDict):
    machine: str
    peak_gflops: float
    memory_gbytes_per_s: float


@dataclass(frozen=True)
class Roofline:
    points: list[RooflinePoint]
    roofs: list[Roof]


def fastest(database: Database, scope: Scope, baseline: str | None = None) -> Fastest:
    """Rank the machines on each case, each by its best variant in its latest results."""
    by_name = machines.machines_by_name(database)
    if baseline is not None and baseline not in by_name:
        raise unknown("machine", baseline, by_name)
    if baseline and scope.machines:
        scope = replace(scope, machines=[*scope.machines, baseline])
    cases, notes = _candidates(database, scope)
    names = sorted({row["machine"] for rows in cases.values() for row in rows})
    limits, prices = ceilings.load_ceilings(database, machines=names), prices_by_machine(database)

    def row_of(case: str, number: int, placing: Placing, over: Placing | None) -> FastestRow:
        row, clock, time = placing.timing
        stored: dict[str, Any] = {name: value for name, value in row.items() if name in _RESULT_FIELDS}
        share = limits.share_of(Result(**stored), by_name.get(row["machine"]))
        price = prices.get(row["machine"])
        return FastestRow(
            case=case,
            rank=placing.rank,
            speed=over.timing.time.median / time.median if over else None,
            machine=row["machine"],
            benchmark=row["benchmark"],
            params=row["params"],
            variant=row["variant"],
            device=row["device"],
            threads=row["threads"],
            median_ns=time.median,
            low_ns=time.low,
            high_ns=time.high,
            run=row["run"],
            measured_at=row["measured_at"],
            ceiling=share.ceiling if share else None,
            ceiling_share=share.share if share else None,
            branch=row["branch"],
            clock=clock,
            ranking=number,
            tied_machines=placing.tied_machines,
            tied_variants=placing.tied_variants,
            noise=row["noise"],
            items_per_s=row["items"] / time.median * 1e9 if row["items"] else None,
            item_unit=row["item_unit"],
            price_per_hour=price,
            per_price=(row["items"] or 1) / time.median * _NS_PER_HOUR / price if price else None,
        )

    rows = []
    for case, candidates in sorted(cases.items()):
        for number, placings in enumerate(ranking.rankings(candidates), start=1):
            over = next((one for one in placings if baseline in (None, one.timing.row["machine"])), None)
            rows += [row_of(case, number, placing, over) for placing in placings]
    if split := {row["case"] for row in rows if row["ranking"] > 1}:
        notes.append(f"{count(len(split), 'case')} had results with no clock in common, which are ranked apart")
    return Fastest(rows, notes)


def _candidates(database: Database, scope: Scope) -> tuple[dict[str, list[LatestRow]], list[str]]:
    """Return the latest results that can be compared, by case, and notes on those that cannot."""
    failing = {}
    for series in history.read_series_with_failures(database, scope):
        if failures := trailing_failures([point for point in series.points if point.status != "skipped"]):
            failing[series_key(series.name)] = failures[-1].status
    cases: defaultdict[str, list[LatestRow]] = defaultdict(list)
    for row in history.read_latest(database, scope):
        if row["role"] != "yardstick" and row["benchmark"] not in ceilings.BENCHMARKS:
            work = {name: value for name, value in row["params"].items() if name != _THREADS}
            cases[case_id(row["benchmark"], work)].append(row)
    branches = run_lists.branches_by_use(database)
    failed, on_other_branches, outdated = [], 0, 0
    for case, rows in cases.items():
        on_trunk = ranking.on_one_branch(rows, branches)
        current = ranking.of_newest_definition(on_trunk)
        cases[case] = [row for row in current if series_key(row) not in failing]
        failed += [row for row in current if series_key(row) in failing]
        on_other_branches += len(rows) - len(on_trunk)
        outdated += len(on_trunk) - len(current)
    notes = [
        f"left out {row['id']} on {row['machine']}: its newest result is {failing[series_key(row)]}"
        for row in failed[:_MOST_NAMED]
    ]
    if len(failed) > _MOST_NAMED:
        notes.append(
            f"left out {len(failed) - _MOST_NAMED:,} more that are failing; `kernelfleet regressions` lists them"
        )
    if on_other_branches:
        notes.append(f"left out {count(on_other_branches, 'result')} on other branches; --branch chooses one")
    if outdated:
        notes.append(f"left out {count(outdated, 'result')} of an older definition of the case")
    return cases, notes


def roofline(database: Database, names: Sequence[str], benchmarks: Sequence[str], threaded: bool) -> Roofline:
    """Place each case's best float32 variant under its machine's limits, on one core or on all."""
    points: list[RooflinePoint] = []
    for rows in _candidates(database, Scope(names, benchmarks=benchmarks))[0].values():
        best = {}
        for row in sorted(rows, key=lambda row: -row["median_ns"]):
            flops, moved, is_threaded = row["flops"], row["bytes"], (row["threads"] or 1) > 1
            if flops and moved and row["arithmetic"] == "f32" and row["device"] == CPU and is_threaded == threaded:
                best[row["machine"]] = RooflinePoint(
                    machine=row["machine"], id=row["id"], gflops=flops / row["median_ns"], flops_per_byte=flops / moved
                )
        points += best.values()
    roofs = []
    for name, by_cores in ceilings.load_ceilings(database, machines=names).cpus.items():
        limits = by_cores.get(threaded)
        if limits and "f32" in limits.ops_per_cycle and ("read", "memory") in limits.bytes_per_ns:
            peak, rate = limits.ops_per_cycle["f32"] * limits.ghz, limits.bytes_per_ns["read", "memory"]
            roofs.append(Roof(machine=name, peak_gflops=peak, memory_gbytes_per_s=rate))
    return Roofline(points, roofs)


def remarks_on(row: FastestRow) -> str:
    """Say what a row ties with, and what disturbed its measurement."""
    remarks = [count(int(row["params"][_THREADS]), "thread")] if type(row["params"].get(_THREADS)) is int else []
    if tied := row["tied_machines"]:
        remarks.append(f"ties with {', '.join(tied) if len(tied) <= 2 else count(len(tied), 'machine')}")
    if row["tied_variants"]:
        remarks.append(f"as fast with {', '.join(row['tied_variants'])}")
    if row["noise"]:
        remarks.append(f"disturbed ({', '.join(row['noise'])})")
    return "; ".join(remarks)
