"""Timing that CUDA and OpenCL share: a wall-clock timer that waits for the device, and a check of the device clock."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from kernelfleet.workers.devices import timers
from kernelfleet.workers.devices.interface import TimerRequest
from kernelfleet.workers.devices.timers import Arguments, Batch, Timer, Timing

#: The noise flag of a result whose device clock missed some of the work, so that it was timed by the wall clock.
UNSEEN_WORK = "work outside the device clock"
_CHECKED_BATCH_NS, _MOST_CHECKED_CALLS = 2_000_000, 20
_FEWEST_CHECKS, _MOST_CHECKS, _CHECKING_SECONDS = 2, 10, 0.5
#: If a device clock reads less than these fractions of an empty kernel's time, or of the wall-clock time, then the
#: variant ran on a stream that the clock does not follow.
_SHARE_OF_FLOOR, _SHARE_OF_WALL_CLOCK = 1 / 4, 1 / 200

#: Blocks until the device has finished all its queued work.
Wait = Callable[[], object]
#: For a cold case, empties the device's cache.
Evict = Callable[[], object] | None


def waiting_timer(function: Callable[..., Any], wait: Wait, floor: Callable[[], float], evict: Evict = None) -> Timer:
    """Return a wall-clock timer for a launch plus the wait for it. That time can be compared with a CPU variant's.

    ``floor`` returns the time of an empty kernel. For a cold case, ``evict`` empties the device's cache before each
    call, and is not timed.
    """

    def launch_and_wait(*arguments: Any) -> None:
        function(*arguments)
        wait()

    warm = Timer(timers.PYTHON, timers.python_timer(launch_and_wait).bind, floor)
    if evict is None:
        return warm

    def evict_and_wait() -> None:
        evict()
        wait()

    return _cold_timer(warm, evict_and_wait)


def _cold_timer(warm: Timer, evict: Callable[[], object]) -> Timer:
    """Return a timer that calls ``evict`` before each call. A sample is one call, since evicting is slow."""

    def bind(sets: Sequence[Arguments]) -> Batch:
        warm_batch = warm.bind(sets)

        def batch(first: int, calls: int) -> int:
            total = 0
            for _ in range(calls):
                evict()
                total += warm_batch(first, 1)
            return total

        return batch

    return Timer(warm.clock, bind, warm.floor, most_calls=1)


def empty_call_ns(timer: Timer) -> float:
    """Return what a timer reads for an empty kernel, which is the least that it can measure."""
    batch = timer.bind([()])
    return min(batch(0, 20) for _ in range(5)) / 20


def checked_timings(
    request: TimerRequest, from_python: Timing, on_device: Timer, wait: Wait, evict: Evict
) -> list[Timing]:
    """Return both timings if the device's clock sees all of a variant's work, and otherwise the wall clock's alone.

    A device clock follows one stream or queue, and reads almost nothing for work that is put on another.

    ``from_python`` is the wall clock's timing, already warmed up. ``on_device`` is the timer to check against it.
    """
    with request.running():
        is_trusted = _clocks_agree(request, from_python, on_device, wait)
    if not is_trusted:
        request.flag(UNSEEN_WORK)
        return [from_python]
    return [request.warm_up(_cold_timer(on_device, evict) if evict else on_device), from_python]


def _clocks_agree(request: TimerRequest, from_python: Timing, on_device: Timer, wait: Wait) -> bool:
    """Say whether the device clock is consistent with the wall clock. One good try is enough, as noise spoils some."""
    calls = min(_MOST_CHECKED_CALLS, on_device.calls_to_fill(_CHECKED_BATCH_NS, from_python.call_ns))
    batch = on_device.bind([request.arguments])
    least_ns = calls * max(_SHARE_OF_FLOOR * on_device.floor(), _SHARE_OF_WALL_CLOCK * from_python.call_ns)
    latency_ns = (calls + 2) * from_python.timer.floor()
    deadline = time.monotonic() + _CHECKING_SECONDS
    for done in range(_MOST_CHECKS):
        if done >= _FEWEST_CHECKS and time.monotonic() > deadline:
            break
        device_ns = batch(0, calls)
        wait()
        for _ in range(calls):
            request.function(*request.arguments)
        launched = time.perf_counter_ns()
        wait()
        # If the device clock sees all the work, the wait after the last launch cannot be much longer than the whole
        # batch's device time.
        if device_ns >= least_ns and time.perf_counter_ns() - launched <= 1.5 * device_ns + latency_ns:
            return True
    return False
