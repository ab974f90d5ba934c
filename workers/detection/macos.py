"""Read a Mac's CPU from ``sysctl``. macOS cannot pin threads, so CPUs are not grouped by kind of core."""

import subprocess

from kernelfleet.kernels.host.features import from_sysctl
from kernelfleet.workers.detection.cpuinfo import Cpuinfo


def sysctl() -> str:
    return subprocess.run(["/usr/sbin/sysctl", "hw", "machdep.cpu"], capture_output=True, text=True).stdout


def _values(text: str) -> dict[str, str]:
    return {key: value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}


def fastest_cores(text: str) -> int | None:
    """Count the cores of the fastest kind. Work that is split evenly over more would wait for an efficiency core."""
    values = _values(text)
    return int(values.get("hw.perflevel0.physicalcpu") or values.get("hw.physicalcpu") or 0) or None


def parse(text: str) -> tuple[Cpuinfo, dict[str, int]]:
    """Return the CPU, and the bytes of each cache level of its fastest cores."""
    values = _values(text)
    sizes = {
        level: values.get(f"hw.perflevel0.{key}") or values.get(f"hw.{key}")
        for level, key in (("L1", "l1dcachesize"), ("L2", "l2cachesize"), ("L3", "l3cachesize"))
    }
    cpu = Cpuinfo(values.get("machdep.cpu.brand_string"), features=from_sysctl(text))
    return cpu, {level: int(size) for level, size in sizes.items() if size and size != "0"}
