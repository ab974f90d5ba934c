"""Control the thread pools of libraries: limit their size, pin their threads, and wait for them to stop spinning."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import threadpoolctl

from kernelfleet.workers.devices import accelerate
from kernelfleet.workers.system.kernel_files import ROOT, read

_LINUX = sys.platform == "linux"
_SETTLING_SECONDS = 0.5


def _pin(thread: int, cpus: Sequence[int]) -> None:
    """Restrict a thread to some CPUs, on Linux. A ``thread`` of 0 means the calling thread."""
    if sys.platform == "linux":
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cpus)


def helper_clocks() -> dict[int, int]:
    """Return the CPU time of each other thread of this process, in nanoseconds."""
    clocks = {}
    for task in Path("/proc/self/task").iterdir() if _LINUX else ():
        if (thread := int(task.name)) != threading.get_native_id():
            with suppress(OSError):  # It has just ended.
                clocks[thread] = time.clock_gettime_ns(~thread << 3 | 6)  # How Linux numbers a thread's clock.
    return clocks


def _is_runnable(thread: int) -> bool:
    """Say whether a thread wants a CPU. On a busy host, a spinning thread's clock can stand still while it waits."""
    return read(ROOT / f"proc/self/task/{thread}/stat").rpartition(") ")[2].startswith("R")


def _settle_by_process_time() -> bool:
    """Wait until the other threads together stop using CPU time. macOS has no clock for each of them."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    while time.monotonic() < deadline:
        before = time.process_time() - time.thread_time()
        time.sleep(0.002)
        if time.process_time() - time.thread_time() - before < 0.0001:
            return True
    return False


class Pools:
    """The thread pools of BLAS, Accelerate, OpenMP, numba and torch.

    All are limited to one thread while a variant runs, unless it asks for more. A *helper* is any thread of this
    process other than the one that calls the variant.
    """

    def __init__(self, cpus: Sequence[int]) -> None:
        self.cpus = list(cpus)
        self._module_count = 0
        self._count = 0
        self._idle_clocks: dict[int, int] = {}
        #: What `settle` last returned.
        self.was_idle = True

    def release(self) -> None:
        """Let the pools and this thread use all the measuring CPUs, between measurements.

        A library that is loaded meanwhile sizes its pool by the CPUs that it sees.
        """
        self.limit(len(self.cpus))
        self.unpin()

    def unpin(self) -> None:
        """Let this thread use any of the CPUs, so that two processes can do untimed work at once."""
        _pin(0, self.cpus)

    def look_again(self) -> None:
        """Have the next `limit` search for pools, as it does after an import. Call it after loading a library."""
        self._module_count = 0

    def limit(self, count: int) -> None:
        """Hold every pool to ``count`` threads."""
        if len(sys.modules) != self._module_count:  # An import may have brought another pool.
            self._numba = sys.modules.get("numba")
            if self._numba:
                self._numba.get_num_threads()  # Loads numba's threading library, so that threadpoolctl finds it.
            self._libraries = threadpoolctl.ThreadpoolController().lib_controllers
            self._module_count, self._count = len(sys.modules), 0
        if count != self._count:
            for library in self._libraries:
                library.set_num_threads(count)
            accelerate.limit(count)
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(count)
            if self._numba:
                self._numba.set_num_threads(count)
            self._count = count

    def read_back(self) -> int:
        """Return the most threads that any pool says it will use."""
        counts = [library.get_num_threads() or 1 for library in self._libraries]
        if self._numba:
            counts.append(self._numba.get_num_threads())
        return max(counts, default=self._count)

    def enter(self, count: int, pinned: bool) -> None:
        """Set the pools and this thread's CPUs for a variant with ``count`` threads.

        ``pinned`` keeps this thread on the first CPU. Set it once `pin_helpers` has put the pool's threads on the rest.
        """
        self.limit(count)
        _pin(0, self.cpus[: 1 if pinned else count])

    def move_to(self, cpu: int) -> None:
        """Keep this thread on one CPU, so that the memory that it touches first is on that CPU's NUMA node."""
        _pin(0, [cpu])

    def pin_helpers(self, count: int, work: Callable[[], object]) -> bool:
        """Call ``work``, and spread the helpers that ran over the first ``count`` CPUs. Return whether any ran.

        A thread that is not pinned can take milliseconds to wake.
        """
        self.settle()
        before = helper_clocks()
        work()
        helpers = sorted(thread for thread, clock in helper_clocks().items() if clock > before.get(thread, 0))
        for place, thread in enumerate(helpers, start=1):
            _pin(thread, [self.cpus[place % count]])
        return bool(helpers)

    def settle(self) -> bool:
        """Wait until no other thread is running, and return False if one never stops.

        A thread pool that is still spinning can make the next variant six times slower.
        """
        self.was_idle = self._settle_by_threads() if _LINUX else _settle_by_process_time()
        return self.was_idle

    def _settle_by_threads(self) -> bool:
        # A pool that has not run since it was last found idle needs no further watching.
        if helper_clocks() == self._idle_clocks and not any(map(_is_runnable, self._idle_clocks)):
            return True
        deadline = time.monotonic() + _SETTLING_SECONDS
        while time.monotonic() < deadline:
            before = helper_clocks()
            time.sleep(0.0005)
            if helper_clocks() == before and not any(map(_is_runnable, before)):
                self._idle_clocks = before
                return True
        return False
