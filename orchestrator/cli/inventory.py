"""``detect`` and ``list``: what this host is, and what can be measured. Neither opens the database."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.cli.options import Db, Filters, Format, Isa, Shown, Targets
from kernelfleet.orchestrator.cli.output import Row, say, show, table
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Machine


def machine_row(machine: Machine) -> Row:
    head = {"machine": machine.name, "hardware_class": machine.hardware.class_key}
    return head | asdict(machine.hardware) | {"environment": machine.environment}


def detect(isa: Isa = None, db: Db = None, shown: Shown = Format.table) -> None:
    """Describe this host: its hardware, hardware class and environment."""
    from kernelfleet.workers.detection import caps, machines
    from kernelfleet.workers.detection.hardware import detect_hardware

    hardware = detect_hardware()
    found = [machines.describe(hardware, one) for one in (caps.parse_isas(isa) if isa else machines.default_isas())]
    show(list(map(machine_row, found)), shown, lambda: (table(_facts(machine), "fact", "value") for machine in found))
    for machine in found:
        for warning in machine.warnings:
            say(f"warning: {machine.name}: {warning}")


def _facts(machine: Machine) -> Iterator[tuple[str, Any]]:
    hardware = machine.hardware
    yield "machine", machine.name
    yield "hardware class", f"{hardware.class_key} ({hardware.summary})"
    yield "architecture", [hardware.architecture, hardware.cpu_signature]
    yield "features", hardware.features
    for name, cpus in hardware.core_classes.items():
        yield f"{name} cores", cpus
    yield "caches", ", ".join(f"{level} {size >> 10:,} KiB" for level, size in hardware.caches.items()) or "unknown"
    yield "NUMA nodes", hardware.numa_nodes or "unknown"
    yield "memory", f"{(hardware.memory_bytes or 0) / 2**30:.1f} GiB"
    for gpu in hardware.gpus:
        yield "GPU", {name: value for name, value in gpu.items() if value is not None}
    yield "other accelerators", ", ".join(hardware.accelerators) or "none"
    yield from machine.environment.items()


def list_benchmarks(
    targets: Targets = None, filters: Filters = None, db: Db = None, shown: Shown = Format.table
) -> None:
    """List cases and their variants. With no suite or file, list them all."""
    from kernelfleet.workers.planning.selection import FULL, select

    plan, benchmarks = select(targets or [FULL], filters or [], Settings())
    rows = [
        {
            "id": f"{case_id(task.benchmark, task.params)}/{variant.name}",
            "benchmark": task.benchmark,
            "params": task.params,
            "variant": variant.name,
            "role": variant.role,
            "backend": variant.backend.name,
            "threads": variant.threads,
            "needs": str(variant.needs),
        }
        for task in plan.tasks
        for variant in map(benchmarks[task.benchmark].variants.__getitem__, task.variants)
    ]
    lines = ([case_id(task.benchmark, task.params), task.variants] for task in plan.tasks)
    show(rows, shown, lambda: [table(lines, "case", "variants")])
