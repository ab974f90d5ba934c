"""Timing with CUDA events on the default stream."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import driver

from kernelfleet.kernels.suite.transformer.gpu import limits
from kernelfleet.workers.devices import queued_work, timers
from kernelfleet.workers.devices.interface import TimerRequest
from kernelfleet.workers.devices.timers import Arguments, Batch, Timer, Timing

#: The most host time that one sample spends on launches. Launching a short kernel takes far longer than running it.
_LAUNCHING_NS = 1_000_000
#: The GPU is kept busy (see `_Hold`) for this many times the expected launch time, within these bounds.
_HOLD_MARGIN, _SHORTEST_HOLD_NS, _LONGEST_HOLD_NS = 1.5, 200_000, 100_000_000
_CALIBRATION_ROUNDS = 10_000
_TRIAL_LAUNCHES = 3


def timings(request: TimerRequest) -> list[Timing]:
    """Return a variant's timing on the device's clock, if that can be trusted, and its timing from Python."""
    evict = _flush_l2 if request.cold else None
    from_python = request.warm_up(queued_work.waiting_timer(request.function, cuda.synchronize, _waiting_floor, evict))
    if request.from_python:
        return [from_python]
    with request.running():
        launch_ns = _launch_ns(request.function, request.arguments)
        if _waits_for_the_gpu(request.function, request.arguments, launch_ns):
            return [from_python]
    on_device = _event_timer(request.function, launch_ns)
    return queued_work.checked_timings(request, from_python, on_device, cuda.synchronize, evict)


class _Hold:
    """Keeps the GPU busy with a dummy kernel while the host queues a batch, so that the batch runs without gaps.

    One such busy period is called a hold. Its length is set in ``rounds``, which here are iterations of the dummy
    kernel's loop. Their speed depends on the card and its current clock, so each hold is timed to choose the next one's
    number of rounds.
    """

    def __init__(self) -> None:
        self._data = cuda.to_device(np.full(1, 0.5, np.float32))
        self._kernel = limits.fma(self._data, 0)
        self._began, self._start, self._end = cuda.event(), cuda.event(), cuda.event()
        self._round_ns = 0.0
        #: Whether the last hold was over before the host had finished launching.
        self.ended_early = False
        for _ in range(2):  # Calibrate twice, because the first call includes compiling the kernel.
            self._time_after(_CALIBRATION_ROUNDS, lambda: None)

    def time(self, launch: Callable[[], object], launching_ns: float) -> int:
        """Return the GPU's nanoseconds for what ``launch`` queues, which takes the host about ``launching_ns``."""
        hold_ns = min(_SHORTEST_HOLD_NS + _HOLD_MARGIN * launching_ns, _LONGEST_HOLD_NS)
        return self._time_after(max(1, int(hold_ns / self._round_ns)), launch)

    def _time_after(self, rounds: int, launch: Callable[[], object]) -> int:
        # Only the second half of the hold is timed. An idle GPU would record `_began` at once, and the hold's time
        # would then include the host's launch latency.
        self._kernel(self._data, rounds // 2)
        self._began.record()
        self._kernel(self._data, rounds - rounds // 2)
        self._start.record()
        launch()
        self._end.record()
        self.ended_early = self._start.query()
        self._end.synchronize()
        self._round_ns = max(1.0, self._began.elapsed_time(self._start) * 1e6 / (rounds - rounds // 2))
        return round(self._start.elapsed_time(self._end) * 1e6)


_hold = functools.cache(_Hold)


def _waits_for_the_gpu(function: Callable[..., Any], arguments: Arguments, launch_ns: float) -> bool:
    """Say whether a function blocks until the GPU is idle, as a synchronous copy does. Events cannot time that."""
    for _ in range(_TRIAL_LAUNCHES):
        _hold().time(lambda: function(*arguments), launch_ns)
        cuda.synchronize()
        if not _hold().ended_early:
            return False
    return True


def _event_timer(function: Callable[..., Any], launch_ns: float) -> Timer:
    def bind(sets: Sequence[Arguments]) -> Batch:
        def launch(calls: int) -> None:
            for _ in range(calls):
                function(*sets[0])

        return lambda first, calls: _hold().time(functools.partial(launch, calls), calls * launch_ns)

    return Timer(timers.DEVICE, bind, _event_floor, most_calls=max(1, int(_LAUNCHING_NS / launch_ns)))


def _launch_ns(function: Callable[..., Any], arguments: Arguments) -> float:
    """Return the host time that one call takes, not counting any wait for the GPU afterwards."""
    times = []
    for _ in range(_TRIAL_LAUNCHES):
        start = time.perf_counter_ns()
        function(*arguments)
        times.append(time.perf_counter_ns() - start)
        cuda.synchronize()
    return max(1.0, statistics.median(times))


@functools.cache
def _l2_sized_buffer() -> Any:
    return cuda.device_array(max(1, cuda.get_current_device().L2_CACHE_SIZE), np.uint8)


def _flush_l2() -> None:
    """Push everything else out of the L2 cache by writing a buffer of its size, as nvbench does."""
    buffer = _l2_sized_buffer()
    driver.device_memset(buffer, 0, buffer.nbytes)


@functools.cache
def _event_floor() -> float:
    nothing = limits.nothing()
    return queued_work.empty_call_ns(_event_timer(nothing, _launch_ns(nothing, ())))


@functools.cache
def _waiting_floor() -> float:
    return queued_work.empty_call_ns(queued_work.waiting_timer(limits.nothing(), cuda.synchronize, _waiting_floor))
