"""Gathering a host's hardware facts, and choosing the CPUs to measure on."""

import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import llvmlite.binding as llvm

from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.host import features
from kernelfleet.workers.detection import accelerators, cpuinfo, limits, macos, topology
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.model.records import Hardware
from kernelfleet.workers.system.kernel_files import ROOT, read


def detect_hardware(root: Path = ROOT) -> Hardware:
    """Read this host's hardware. ``root`` holds /proc, /sys and /dev."""
    architecture = platform.machine().replace("arm64", "aarch64")
    other_accelerators = accelerators.other_accelerators(root)
    if sys.platform == "darwin":
        sysctl_output = macos.sysctl()
        cpu, caches = macos.parse(sysctl_output)
        classes, all_caches, core_count = {}, caches, macos.fastest_cores(sysctl_output)
        other_accelerators += ["GPU: Apple", "NPU: Apple Neural Engine"] if architecture == "aarch64" else []
    else:
        cpu = cpuinfo.parse(read(root / "proc/cpuinfo"))
        allowed = limits.allowed_cpus(os.sched_getaffinity(0), root)
        classes, core_count = topology.core_classes(allowed, cpu.kinds, root), len(allowed)
        caches, all_caches = topology.caches(next(iter(classes.values()), []), root)
    return Hardware(
        architecture=architecture,
        cpu=cpu.model,
        cpu_signature=cpu.signature,
        features=sorted(cpu.features - _refused_by_llvm()),
        usable_cores=min(filter(None, (core_count, limits.cpu_quota(root))), default=None),
        core_classes=classes,
        caches=caches,
        all_caches=all_caches,
        numa_nodes=topology.numa_nodes(root),
        memory_bytes=limits.total_memory(root),
        gpus=[asdict(gpu) for device in DEVICES.values() for gpu in device.detect(root)],
        accelerators=other_accelerators,
    )


def _refused_by_llvm() -> frozenset[str]:
    """Return the features that this process cannot use, whatever the OS lists."""
    try:
        return features.recognise(name for name, present in llvm.get_host_cpu_features().items() if not present)
    except RuntimeError:  # LLVM has no query for this platform.
        return frozenset()


def choose_cpus(hardware: Hardware, wanted: Sequence[int] = (), root: Path = ROOT) -> tuple[str | None, list[int]]:
    """Return a core class (such as ``performance``), and the CPUs in it to measure on. ``wanted`` is ``--cpus``.

    The class is None on an OS that cannot pin threads. The first CPU in the list runs single-threaded work. It is the
    highest-numbered one, because CPU 0 takes most interrupts.
    """
    for name, members in hardware.core_classes.items():
        if not wanted:
            return name, topology.one_per_core(members, root)[::-1][: hardware.usable_cores]
        if set(wanted) <= set(members):
            return name, sorted(wanted, reverse=True)
    if wanted:
        offer = "; ".join(f"{name}: {','.join(map(str, cpus))}" for name, cpus in hardware.core_classes.items())
        raise InputError(f"--cpus must name usable CPUs of one core class ({offer or 'this OS cannot pin threads'})")
    return None, list(range(hardware.usable_cores or 1))
