"""Each machine's measured limits, and how near a result comes to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

from kernelfleet.orchestrator.analysis import ceilings, gpu_ceilings
from kernelfleet.orchestrator.analysis.ceilings import Ceilings
from kernelfleet.orchestrator.analysis.gpu_ceilings import GpuCeilings
from kernelfleet.orchestrator.model.results import Share
from kernelfleet.orchestrator.store import Database
from kernelfleet.orchestrator.store.results import recent_results
from kernelfleet.workers.devices.registry import runs_on_the_cpu
from kernelfleet.workers.model.records import CPU, Machine, Result

_BENCHMARKS = ceilings.BENCHMARKS + gpu_ceilings.BENCHMARKS
#: A ceiling is the best of this many runs, since a busy host can spoil any one of them.
_RUNS = 5


class CeilingRow(TypedDict):
    machine: str
    #: Zero for a GPU.
    threads: int
    ceiling: str
    value: float
    unit: str
    device: str


@dataclass(frozen=True)
class FleetCeilings:
    #: By machine, and then by whether they are for all cores.
    cpus: dict[str, dict[bool, Ceilings]]
    #: By machine and device.
    gpus: dict[tuple[str, str], GpuCeilings]

    def share_of(self, result: Result, machine: Machine | None) -> Share | None:
        """Return the ceiling that limits a result and its share of it, or None if a ceiling was not measured."""
        if machine and runs_on_the_cpu(result.device, machine):
            return ceilings.share_of(result, self.cpus.get(result.machine, {}), machine.hardware)
        gpu = self.gpus.get((result.machine, result.device))
        return gpu.share_of(result) if gpu else None

    def rows(self) -> list[CeilingRow]:
        rows = [
            CeilingRow(machine=name, threads=limits.threads, ceiling=ceiling, value=value, unit=unit, device=CPU)
            for name, by_cores in sorted(self.cpus.items())
            for _, limits in sorted(by_cores.items())
            for ceiling, value, unit in _cpu_values(limits)
        ]
        return rows + [
            CeilingRow(machine=name, threads=0, ceiling=f"{device} {ceiling}", value=value, unit=unit, device=device)
            for (name, device), limits in sorted(self.gpus.items())
            for ceiling, value, unit in _gpu_values(limits)
        ]


def _cpu_values(limits: Ceilings) -> Iterator[tuple[str, float, str]]:
    yield "clock", limits.ghz, "GHz"
    for kind, rate in sorted(limits.ops_per_cycle.items()):
        yield f"{kind} peak", rate * limits.ghz, "GOP/s"
    for (kind, level), rate in sorted(limits.bytes_per_ns.items()):
        yield f"{level} {kind}", rate, "GB/s"


def _gpu_values(limits: GpuCeilings) -> Iterator[tuple[str, float, str]]:
    for kind, rate in sorted(limits.ops_per_ns.items()):
        yield f"{kind} peak", rate, "GOP/s"
    for mib, rate in sorted(limits.bytes_per_ns.items()):
        yield f"moving {mib} MiB", rate, "GB/s"


def load_ceilings(
    database: Database, run_id: int | None = None, machines: Sequence[str] | None = None
) -> FleetCeilings:
    """Return the ceilings of some machines, or of all, as they were at the time of a run or else as they are now."""
    recent = recent_results(database, run_id, _BENCHMARKS, _RUNS, machines, of_ceilings=True)
    on_cpu: dict[str, list[Result]] = {}
    for result in recent:
        if result.benchmark in ceilings.BENCHMARKS:
            on_cpu.setdefault(result.machine, []).append(result)
    cpus = {name: ceilings.ceilings_of(results) for name, results in on_cpu.items()}
    return FleetCeilings(cpus, gpu_ceilings.gpu_ceilings_of(recent))


def list_ceilings(database: Database) -> list[CeilingRow]:
    """Return every machine's newest ceilings."""
    return load_ceilings(database).rows()
