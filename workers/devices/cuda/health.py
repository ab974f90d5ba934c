"""Monitor the GPU through NVML while a case is timed: its clock, throttling, and other processes that use it."""

import functools
import os
import statistics
import time
from typing import Any

from kernelfleet.workers.devices.cuda.nvml import VISIBLE, ask
from kernelfleet.workers.system.kernel_files import ROOT, cpu_list, read

#: NVML's reasons for a lowered clock, as bits. Being idle is left out, as it ends when work arrives.
_THROTTLES = {"a clock setting": 0x2, "its power limit": 0x4 | 0x80, "heat": 0x20 | 0x40, "hardware slowdown": 0x8}
#: A reading can take a millisecond, so not every round gets one.
_SECONDS_BETWEEN_READINGS = 0.02
#: A throttle reason is flagged only if it is in at least this fraction of the readings. Fewer barely move a median.
_SHARE_OF_READINGS = 0.25


@functools.cache
def _handles() -> tuple[Any, Any] | None:
    """Return NVML's handles of this process's GPU and of its card, which differ for a MIG slice."""
    import pynvml
    from numba import cuda

    visible = os.environ.get(VISIBLE, "")
    try:
        pynvml.nvmlInit()
        if visible.startswith("MIG-"):
            mig_slice = pynvml.nvmlDeviceGetHandleByUUID(visible)
            return mig_slice, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(mig_slice)
        # CUDA and NVML may number the cards differently.
        card = pynvml.nvmlDeviceGetHandleByUUID(cuda.get_current_device().uuid)
        return card, card
    except pynvml.NVMLError:
        return None


@functools.cache
def nearby_cpus() -> list[int]:
    """Return the CPUs of the NUMA node that the card is attached to, or none if that is not known."""
    import pynvml

    handles = _handles()
    bus = ask(pynvml.nvmlDeviceGetPciInfo, handles[1]) if handles else None
    if bus is None:
        return []
    return cpu_list(read(ROOT / f"sys/bus/pci/devices/{bus.domain:04x}:{bus.bus:02x}:{bus.device:02x}.0/local_cpulist"))


class CardMonitor:
    """Reads a card's state between the rounds of one case."""

    def __init__(self, gpu: Any, card: Any) -> None:
        self._gpu, self._card = gpu, card
        self._next_reading = 0.0
        #: The SM clock in MHz and the throttle reasons. Either is None if NVML did not give it.
        self._readings: list[tuple[int | None, int | None]] = []
        self._other_processes = 0

    def probe(self) -> None:
        import pynvml

        if time.monotonic() < self._next_reading:
            return
        mhz = ask(pynvml.nvmlDeviceGetClockInfo, self._card, pynvml.NVML_CLOCK_SM)
        self._readings.append((mhz, ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._card)))
        # In a container, NVML gives the host's process ids, so this process cannot find itself in the list. It assumes
        # that it is there, and subtracts one.
        processes = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._gpu) or []
        self._other_processes = max(self._other_processes, len({process.pid for process in processes}) - 1)
        self._next_reading = time.monotonic() + _SECONDS_BETWEEN_READINGS

    def flags(self) -> list[str]:
        flags = []
        known = [(mhz, reasons) for mhz, reasons in self._readings if reasons is not None]
        for cause, bits in _THROTTLES.items():
            throttled = [mhz for mhz, reasons in known if reasons & bits]
            if throttled and len(throttled) >= _SHARE_OF_READINGS * len(known):
                lowered = [mhz for mhz in throttled if mhz]
                clock = f" to {statistics.median(lowered):.0f} MHz" if lowered else ""
                flags.append(f"GPU throttled{clock} by {cause}")
        clocks = [mhz for mhz, _ in self._readings if mhz]
        if len(clocks) > 1:
            slow, _, fast = statistics.quantiles(clocks, method="inclusive")
            if fast > 1.1 * slow:
                flags.append(f"GPU clock between {slow:.0f} and {fast:.0f} MHz")
        if self._other_processes == 1:
            flags.append("GPU shared with another process")
        elif self._other_processes:
            flags.append(f"GPU shared with {self._other_processes} other processes")
        return flags


def monitor() -> CardMonitor | None:
    """Start watching this process's card, if NVML can find it."""
    handles = _handles()
    return CardMonitor(*handles) if handles else None
