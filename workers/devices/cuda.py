"""Measuring on a GPU: a case's arrays in its memory, and its clock. This process sees one GPU, whichever it is."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from kernelfleet.kernels.dispatch.gpu import limits
from kernelfleet.workers.measuring.buffers import GUARD, Buffers
from kernelfleet.workers.measuring.native_loop import Arguments
from kernelfleet.workers.measuring.timers import DEVICE, PYTHON, Batch, Timer, python_timer

#: A round of `limits.fma` on one thread is eight dependent steps of four cycles, and no GPU's clock is near 3 GHz.
_LEAST_ROUND_NS = 10
_LONGEST_HOLD_NS, _PROBES = 100_000_000, 3


class Mirror:
    """The first copy of a placement on the GPU, guards and all, so that a stray write shows there too."""

    def __init__(self, buffers: Buffers) -> None:
        self._pairs: list[tuple[np.ndarray, Any]] = []
        views: dict[int, Any] = {}
        for position, value in enumerate(buffers.sets[0]):
            if isinstance(value, np.ndarray) and id(value) not in views:
                if not value.flags.c_contiguous:
                    raise TypeError(f"argument {position + 1} must be C-contiguous to go to the GPU")
                host = buffers.with_guards(position).view(value.dtype)
                self._pairs.append((host, cuda.to_device(host)))
                first = GUARD // value.itemsize
                views[id(value)] = self._pairs[-1][1][first : first + value.size].reshape(value.shape)
        self.arguments = tuple(views.get(id(value), value) for value in buffers.sets[0])

    def push(self) -> None:
        for host, device in self._pairs:
            device.copy_to_device(host)

    def call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """One call that starts from the host's arrays and ends in them, as verification expects."""
        self.push()
        returned = function(*arguments)
        cuda.synchronize()
        for host, device in self._pairs:
            device.copy_to_host(host)
        return returned.copy_to_host() if hasattr(returned, "copy_to_host") else returned


def waiting_timer(function: Callable[..., Any]) -> Timer:
    """Launch and wait, as a caller that needs the answer does. This is the time to set beside a CPU's."""

    def and_wait(*arguments: Any) -> None:
        function(*arguments)
        cuda.synchronize()

    return Timer(PYTHON, python_timer(and_wait).bind, functools.partial(_floor, waiting_timer))


def device_timer(function: Callable[..., Any]) -> Timer:
    """Events around a batch. A busy kernel goes first, so that the GPU never waits for Python to launch the next."""

    def bind(sets: Sequence[Arguments]) -> Batch:
        start, end, data = cuda.event(), cuda.event(), cuda.to_device(np.full(1, 0.5, np.float32))
        hold, began = limits.fma(data, 0), time.perf_counter_ns()
        for _ in range(_PROBES):
            function(*sets[0])
        launch_ns = (time.perf_counter_ns() - began) / _PROBES

        def batch(first: int, calls: int) -> int:
            hold(data, int(min(2 * (calls + 1) * launch_ns, _LONGEST_HOLD_NS) / _LEAST_ROUND_NS))
            start.record()
            for _ in range(calls):
                function(*sets[0])
            end.record()
            end.synchronize()
            return round(start.elapsed_time(end) * 1e6)

        return batch

    return Timer(DEVICE, bind, functools.partial(_floor, device_timer))


@functools.cache
def _floor(timer: Callable[..., Timer]) -> float:
    batch = timer(limits.nothing()).bind([()])
    return min(batch(0, 20) for _ in range(5)) / 20
