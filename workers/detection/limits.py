"""Read a container's CPU set, CPU quota and memory limit, from cgroups v1 or v2."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path

import psutil

from kernelfleet.workers.system.kernel_files import ROOT, cpu_list, read

#: cgroups v1 writes "no limit" as a number near 2**63.
_UNLIMITED = 1 << 62


def _groups(root: Path, controller: str) -> list[Path]:
    """Return the folders of this process's cgroup and its ancestors, since a limit on any of them applies."""
    return _parse_groups(root, controller, read(root / "proc/self/cgroup"))


@functools.cache
def _parse_groups(root: Path, controller: str, membership: str) -> list[Path]:
    groups = []
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            process_group = Path(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            groups += [mount / group for group in (process_group, *process_group.parents)]
    return groups


def allowed_cpus(affinity: set[int], root: Path = ROOT) -> list[int]:
    """Narrow an affinity mask to the CPUs that the cgroups allow."""
    for group in _groups(root, "cpuset"):
        if text := read(group / "cpuset.cpus.effective") or read(group / "cpuset.effective_cpus"):
            affinity = affinity & set(cpu_list(text)) or affinity
    return sorted(affinity)


def cpu_quota(root: Path = ROOT) -> int | None:
    """Return how many threads can run flat out without being throttled; at least one."""
    quotas = []
    for group in _groups(root, "cpu"):
        pair = read(group / "cpu.max").split() or [read(group / "cpu.cfs_quota_us"), read(group / "cpu.cfs_period_us")]
        if all(number.isdecimal() for number in pair):
            quotas.append(max(1, math.floor(int(pair[0]) / int(pair[1]))))
    return min(quotas, default=None)


def _memory_limits(root: Path) -> Iterator[tuple[Path, int]]:
    for group in _groups(root, "memory"):
        if (limit := read(group / "memory.max") or read(group / "memory.limit_in_bytes")).isdecimal():
            yield group, int(limit)


def total_memory(root: Path = ROOT) -> int:
    """Return the host's bytes of memory, or the cgroups' limit if that is less."""
    return min([psutil.virtual_memory().total, *(limit for _, limit in _memory_limits(root))])


def free_memory(root: Path = ROOT) -> int:
    """Return the bytes that can still be taken. The page cache counts as free."""
    free = [psutil.virtual_memory().available]
    for group, limit in _memory_limits(root):
        if limit >= _UNLIMITED:
            continue
        usage = dict(line.split() for line in read(group / "memory.stat").splitlines())
        # v1 has "shmem" too, for the group without its children, and "total_shmem" includes that.
        keys = ("total_rss", "total_shmem") if "total_rss" in usage else ("anon", "shmem")
        free.append(limit - sum(int(usage.get(key, 0)) for key in keys))
    return min(free)
