"""Place a machine's results under its limits, as a roofline."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelfleet.orchestrator.services.ceilings import load_ceilings
from kernelfleet.orchestrator.services.fastest import Ranked
from kernelfleet.orchestrator.store import Database
from kernelfleet.workers.model.records import CPU


@dataclass(frozen=True)
class Roofline:
    machine: str
    is_threaded: bool
    #: Rows of `fastest`, so that a chart and a table cannot disagree.
    points: list[Ranked]
    #: The peak is in proportion to the clock speed. This is at the points' median speed.
    peak_gflops: float
    ghz: float
    #: How fast each cache, and memory, is read.
    gbytes_per_s: dict[str, float]


def on_a_roofline(row: Ranked) -> bool:
    return bool(row.flops_per_byte) and row.arithmetic == "f32" and row.device == CPU


def rooflines(database: Database, machine: str, rows: Sequence[Ranked]) -> list[Roofline]:
    """Return a roofline for one core and one for all, if a machine has float32 results and ceilings for them."""
    by_case = {row.case: row for row in reversed(rows) if row.machine == machine and on_a_roofline(row)}
    found = []
    for is_threaded, limits in sorted(load_ceilings(database, machines=[machine]).cpus.get(machine, {}).items()):
        points = [row for row in by_case.values() if ((row.threads or 1) > 1) == is_threaded]
        rates = {level: rate for (kind, level), rate in sorted(limits.bytes_per_ns.items()) if kind == "read"}
        if points and rates and "f32" in limits.ops_per_cycle:
            ghz = statistics.median(row.cpu_ghz or limits.ghz for row in points)
            found.append(Roofline(machine, is_threaded, points[::-1], limits.ops_per_cycle["f32"] * ghz, ghz, rates))
    return found
