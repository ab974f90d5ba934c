"""Detect noise on the host while a case is timed: steal time, preemption and changes of clock speed."""

import os
import resource
import statistics
import time
from collections.abc import Sequence

from kernelfleet.workers.measuring.native_loop import core_ghz
from kernelfleet.workers.system.kernel_files import ROOT, read

_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)


def switches() -> int:
    """Count this thread's involuntary context switches."""
    return resource.getrusage(_THIS_THREAD).ru_nivcsw


def _stolen_seconds(cpus: Sequence[int]) -> float:
    """Return these CPUs' total steal time: the time for which the hypervisor ran something else."""
    names = {f"cpu{cpu}" for cpu in cpus}
    lines = (line.split() for line in read(ROOT / "proc/stat").splitlines())
    return sum(int(fields[8]) for fields in lines if fields[0] in names) / os.sysconf("SC_CLK_TCK")


def _queued_seconds() -> float:
    """Return the time that this thread has spent ready to run, while something else had its CPU."""
    fields = read(ROOT / "proc/thread-self/schedstat").split()
    return int(fields[1]) / 1e9 if fields else 0.0


class HostMonitor:
    """Tracks three kinds of noise: time taken by the hypervisor, time spent waiting for the CPU, and clock speed."""

    def __init__(self, cpus: Sequence[int]) -> None:
        self._cpus = cpus
        self._start, self._stolen, self._queued = time.monotonic(), _stolen_seconds(cpus), _queued_seconds()
        self._switches = switches()
        self._clocks: list[float] = []

    def probe(self) -> None:
        """Measure the core's clock once."""
        self._clocks.append(core_ghz(4_000))

    @property
    def ghz(self) -> float:
        return statistics.median(self._clocks)

    def flags(self) -> list[str]:
        """Name the disturbances that were large enough to move a median."""
        elapsed = time.monotonic() - self._start
        stolen = _stolen_seconds(self._cpus) - self._stolen
        slow, _, fast = statistics.quantiles(self._clocks, method="inclusive") if len(self._clocks) > 1 else (1, 1, 1)
        seen = {
            # The counter moves in ticks of 10 ms, so one tick proves nothing.
            "steal": stolen > max(0.015, 0.05 * elapsed * len(self._cpus)),
            "preempted": _queued_seconds() - self._queued > 0.1 * elapsed and switches() - self._switches > 2,
            "clock": fast > 1.1 * slow,
        }
        return [flag for flag, happened in seen.items() if happened]
