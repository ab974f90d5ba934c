"""Which machine runs each kernel fastest, and how near that is to the machine's limit."""

import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Any

from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.errors import unknown
from kernelfleet.orchestrator.analysis import ceilings, gpu_ceilings
from kernelfleet.orchestrator.services.results import load_ceilings, load_gpu_ceilings
from kernelfleet.orchestrator.store import Database, history, reading
from kernelfleet.orchestrator.store.scope import Scope
from kernelfleet.workers.model.records import CPU, Result

Row = dict[str, Any]
#: The benchmarks that measure a machine, and no kernel.
LIMITS = ceilings.BENCHMARKS + gpu_ceilings.BENCHMARKS
_FIELDS = {field.name for field in fields(Result)}
_when = operator.itemgetter("measured_at")
_KEPT = (
    "machine",
    "benchmark",
    "params",
    "variant",
    "device",
    "threads",
    "median_ns",
    "low_ns",
    "high_ns",
    "run",
    "measured_at",
)


def fastest(database: Database, scope: Scope, baseline: str | None = None) -> list[Row]:
    """For each case, each machine's best variant by its latest results, the fastest machine first.

    ``speed`` is over the baseline machine, or else over the fastest. A machine that last measured an older definition
    of the case is left out of it.
    """
    machines = {machine.name: machine for machine, _ in reading.list_machines(database)}
    if baseline is not None and baseline not in machines:
        raise unknown("machine", baseline, machines)
    cases: defaultdict[str, dict[tuple[str, ...], Row]] = defaultdict(dict)
    for row in sorted(history.read_latest(database, scope), key=_when):
        if row["role"] != "yardstick" and row["benchmark"] not in LIMITS:
            cases[case_id(row["benchmark"], row["params"])][row["machine"], row["variant"], row["device"]] = row
    names = sorted({key[0] for rows in cases.values() for key in rows})
    on_gpu = any(key[2] != CPU for rows in cases.values() for key in rows)
    limits, gpus = load_ceilings(database, machines=names), load_gpu_ceilings(database) if on_gpu else {}

    def described(case: str, row: Row, rank: int, over: Row | None) -> Row:
        result, machine = Result(**{name: row[name] for name in _FIELDS & row.keys()}), machines.get(row["machine"])
        gpu, time = gpus.get((result.machine, result.device)), row["median_ns"]
        share = (
            gpu.share_of(result)
            if gpu
            else machine and ceilings.share_of(result, limits.get(machine.name, {}), machine.hardware)
        )
        return (
            {"case": case, "rank": rank, "speed": over and over["median_ns"] / time}
            | {name: row[name] for name in _KEPT}
            | {"ceiling": share and share.ceiling, "ceiling_share": share and share.share}
        )

    found = []
    for case, members in sorted(cases.items()):
        best: dict[str, Row] = {}
        # By variant, since one may have a reference, and so a definition, of its own.
        current = {row["variant"]: row["definition_hash"] for row in sorted(members.values(), key=_when)}
        for row in sorted(members.values(), key=lambda row: row["median_ns"]):
            if row["definition_hash"] == current[row["variant"]]:
                best.setdefault(row["machine"], row)
        over = best.get(baseline) if baseline else next(iter(best.values()))
        found += [described(case, row, rank, over) for rank, row in enumerate(best.values(), start=1)]
    return found


def roofline(database: Database, machines: Sequence[str], threaded: bool, benchmarks: Collection[str]) -> list[Row]:
    """The rate and the intensity of each case's best float32 variant on the CPU, on one core or on several."""
    best = {}
    rows = history.read_latest(database, Scope(machines, benchmarks=list(benchmarks)))
    for row in sorted(rows, key=lambda row: -row["median_ns"]):
        counted = row["flops"] and row["bytes"] and row["arithmetic"] == "f32" and row["role"] != "yardstick"
        if counted and row["device"] == CPU and ((row["threads"] or 1) > 1) == threaded:
            rates = {"gflops": row["flops"] / row["median_ns"], "flops_per_byte": row["flops"] / row["bytes"]}
            best[row["machine"], row["id"].rpartition("/")[0]] = {"machine": row["machine"], "id": row["id"]} | rates
    return list(best.values())
