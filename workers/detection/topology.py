"""Core classes, caches and NUMA nodes, from sysfs."""

from collections.abc import Sequence
from pathlib import Path

from kernelfleet.workers.system.kernel_files import ROOT, cpu_list, read

_CPUS = "sys/devices/system/cpu"
#: The name of the only class of a CPU whose cores are all alike.
UNIFORM = "uniform"


def core_classes(cpus: Sequence[int], hinted: dict[str, list[int]], root: Path = ROOT) -> dict[str, list[int]]:
    """Group CPUs by kind of core, the fastest first. ``hinted`` is the grouping from /proc/cpuinfo, a fallback."""
    kinds = {
        name: cpu_list(read(root / "sys/devices" / unit / "cpus"))
        for name, unit in (("performance", "cpu_core"), ("efficiency", "cpu_atom"), ("low-power", "cpu_lowpower"))
    }
    if not kinds["performance"]:
        kinds = hinted if len(hinted) > 1 else _by_capacity(cpus, root)
    usable = {name: sorted(set(members) & set(cpus)) for name, members in kinds.items()}
    return {name: members for name, members in usable.items() if members}


def _by_capacity(cpus: Sequence[int], root: Path) -> dict[str, list[int]]:
    capacity = {cpu: int(read(root / _CPUS / f"cpu{cpu}/cpu_capacity") or 0) for cpu in cpus}
    # Cores of one kind differ by a few percent in their top clock, so only a large gap marks an efficiency core.
    threshold = 0.8 * max(capacity.values(), default=0)
    weak = [cpu for cpu in cpus if capacity[cpu] < threshold]
    return {"performance": sorted(set(cpus) - set(weak)), "efficiency": weak} if weak else {UNIFORM: list(cpus)}


def one_per_core(cpus: Sequence[int], root: Path = ROOT) -> list[int]:
    """Keep only the first hardware thread of each core."""
    cores = {read(root / _CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu: cpu for cpu in reversed(cpus)}
    return sorted(cores.values())


def caches(cpus: Sequence[int], root: Path = ROOT) -> tuple[dict[str, int], dict[str, int]]:
    """Return the bytes of data cache at each level, for the first CPU and for all of them together."""
    instances: dict[str, dict[str, int]] = {}
    for cpu in cpus:
        for cache in sorted((root / _CPUS / f"cpu{cpu}/cache").glob("index*")):
            size = read(cache / "size")
            if size and read(cache / "type") != "Instruction":
                level = instances.setdefault(f"L{read(cache / 'level')}", {})
                level[read(cache / "shared_cpu_list")] = int(size.rstrip("KM")) << {"K": 10, "M": 20}.get(size[-1], 0)
    return (
        {name: next(iter(level.values())) for name, level in instances.items()},
        {name: sum(level.values()) for name, level in instances.items()},
    )


def numa_nodes(root: Path = ROOT) -> int | None:
    return len(list((root / "sys/devices/system/node").glob("node[0-9]*"))) or None
