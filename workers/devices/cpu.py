"""The CPU: variants work on the host's own buffers, and are timed from a compiled loop or from Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from kernelfleet.workers.devices import accelerate
from kernelfleet.workers.devices.interface import ArrayFacts, Device, DeviceDescription, Placement, TimerRequest
from kernelfleet.workers.devices.timers import Arguments, Timing, python_timer
from kernelfleet.workers.model.records import Hardware, Machine

if TYPE_CHECKING:
    from kernelfleet.kernels import Variant
    from kernelfleet.workers.devices.buffers import Buffers

#: A variant faster than this is inlined into the timing loop, as an indirect call would add over 0.5% to its time.
INLINE_BELOW_NS = 500
#: A variant slower than this is not timed natively as well as from Python, since Python adds under 0.2% to its time.
ONE_PATH_ABOVE_NS = 200_000
_POOL_SIZES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class _HostMemory:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.sets = buffers.sets

    def restore(self, first: int, count: int) -> None:
        self._buffers.restore_in_place(first, count)

    def call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        return function(*arguments)


class Cpu(Device):
    def child_environment(self, hardware: Hardware, cpus: Sequence[int], gpu_id: str | None) -> dict[str, str]:
        variables = dict.fromkeys(_POOL_SIZES, str(len(cpus)))
        # Make idle OpenBLAS threads sleep after 2^24 cycles instead of 2^28, so that they disturb the next variant
        # less. They still stay awake between the calls of one sample.
        variables["OPENBLAS_THREAD_TIMEOUT"] = "24"
        if hardware.architecture == "x86_64":  # The same for OpenMP's threads: spin for about 1 ms instead of 7.
            variables["GOMP_SPINCOUNT"] = os.environ.get("GOMP_SPINCOUNT", "50000")
        if accelerate.is_fixed():  # Otherwise a peer that is recorded as one thread would use them all.
            variables["VECLIB_MAXIMUM_THREADS"] = "1"
        return variables

    def skip_reason(self, variant: Variant, timed: bool) -> str | None:
        wants_threaded_blas = variant.threads != 1 and "numpy" in variant.needs.modules
        if wants_threaded_blas and accelerate.is_fixed() and accelerate.is_numpys_blas():
            return "needs macOS 15: before it, Accelerate is held to one thread"
        return None

    def describe(self, number: int, machine: Machine) -> DeviceDescription:
        return DeviceDescription("cpu", machine.hardware.cpu or "CPU")

    def place(self, buffers: Buffers, arrays: str | None) -> Placement:
        return _HostMemory(buffers)

    def describe_array(self, value: Any) -> ArrayFacts | None:
        import numpy as np

        if not isinstance(value, np.ndarray):
            return None
        return ArrayFacts(value.ctypes.data, value.dtype, value.flags.c_contiguous, value.flags.writeable)

    def timings(self, request: TimerRequest) -> list[Timing]:
        from_python = []
        if request.native is None or request.has_python_rival:
            from_python = [request.warm_up(python_timer(request.function))]
        if request.native is None or (from_python and from_python[0].call_ns > ONE_PATH_ABOVE_NS):
            return from_python
        native = request.warm_up(request.native.timer(inline=False))
        if native.call_ns < INLINE_BELOW_NS and native.timer.may_inline:
            native = request.warm_up(request.native.timer(inline=True))
        return [native, *from_python]


DEVICE = Cpu()
