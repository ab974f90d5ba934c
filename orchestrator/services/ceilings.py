"""Machines' ceilings as rows."""

from collections.abc import Mapping

from kernelfleet.orchestrator.analysis.ceilings import Ceilings
from kernelfleet.orchestrator.analysis.gpu_ceilings import GpuCeilings
from kernelfleet.orchestrator.formats.text import Row
from kernelfleet.workers.model.records import CPU


def ceiling_rows(
    machines: Mapping[str, dict[bool, Ceilings]], gpus: Mapping[tuple[str, str], GpuCeilings] | None = None
) -> list[Row]:
    rows = []
    for name, by_cores in sorted(machines.items()):
        for _, limits in sorted(by_cores.items()):
            values = [("clock", limits.ghz, "GHz")]
            values += [
                (f"{kind} peak", rate * limits.ghz, "GOP/s") for kind, rate in sorted(limits.ops_per_cycle.items())
            ]
            values += [(f"{level} {kind}", rate, "GB/s") for (kind, level), rate in sorted(limits.bytes_per_ns.items())]
            rows += [
                {"machine": name, "threads": limits.threads, "ceiling": c, "value": v, "unit": u, "device": CPU}
                for c, v, u in values
            ]
    for (name, device), gpu in sorted((gpus or {}).items()):
        values = [(f"{device} {kind} peak", rate, "GOP/s") for kind, rate in sorted(gpu.ops_per_ns.items())]
        values += [(f"{device} moving {mib} MiB", rate, "GB/s") for mib, rate in sorted(gpu.bytes_per_ns.items())]
        rows += [
            {"machine": name, "threads": 0, "ceiling": c, "value": v, "unit": u, "device": device} for c, v, u in values
        ]
    return rows
