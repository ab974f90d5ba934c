"""Timing with OpenCL's profiling events, which hold the device's times at the start and the end of a kernel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from kernelfleet.kernels.opencl import kernel, queue
from kernelfleet.workers.devices import queued_work, timers
from kernelfleet.workers.devices.interface import TimerRequest
from kernelfleet.workers.devices.opencl.memory import events_of
from kernelfleet.workers.devices.timers import Arguments, Batch, Timer, Timing

_SOURCE = """
kernel void nothing() {}

kernel void read_all(global uint4 *data) {
    uint4 values = data[get_global_id(0)];
    if (values.x + values.y + values.z + values.w == 1)  // Never, but the compiler cannot know.
        data[0] = values;
}
"""
_nothing = kernel(_SOURCE, "nothing", 1)
_read_all = kernel(_SOURCE, "read_all", lambda buffer: buffer.size // 16)
#: A GPU's cache is assumed to be at least this large, since some drivers report L1's size instead of the last level's.
_LARGEST_GPU_CACHE = 256 << 20
#: The most wall time for one sample. Launching a short kernel takes the host longer than running it takes the device.
_SAMPLE_WALL_NS = 1_000_000


def timings(request: TimerRequest) -> list[Timing]:
    """Return a variant's timing on the device's clock, if it returns its events, and its timing from Python."""
    evict = _evict if request.cold else None
    wait = queue().finish
    from_python = request.warm_up(queued_work.waiting_timer(request.function, wait, _waiting_floor, evict))
    with request.running():
        returns_events = bool(events_of(request.function(*request.arguments)))
        wait()
    # Apple's driver gives ticks of the host's timer for nanoseconds, 42 times too few on Arm, and sometimes gives zero.
    if request.from_python or not returns_events or queue().device.platform.name == "Apple":
        return [from_python]
    on_device = _event_timer(request.function, max(1, int(_SAMPLE_WALL_NS / from_python.call_ns)))
    return queued_work.checked_timings(request, from_python, on_device, wait, evict)


def _event_timer(function: Callable[..., Any], most_calls: int | None = None) -> Timer:
    """Add up the times of the events that a batch returns. The gaps between its kernels do not count."""

    def bind(sets: Sequence[Arguments]) -> Batch:
        def batch(first: int, calls: int) -> int:
            events = [event for _ in range(calls) for event in events_of(function(*sets[0]))]
            queue().finish()
            return sum(event.profile.end - event.profile.start for event in events)

        return batch

    return Timer(timers.DEVICE, bind, _event_floor, most_calls=most_calls)


@functools.cache
def _larger_than_the_cache() -> Any:
    """Return a buffer that empties the cache when read: twice the cache's size if memory allows, in whole MiB."""
    device = queue().device
    cache = device.global_mem_cache_size
    if not device.type & cl.device_type.CPU:
        cache = max(cache, _LARGEST_GPU_CACHE)
    size = max(1 << 20, min(2 * cache, device.max_mem_alloc_size, device.global_mem_size // 4) >> 20 << 20)
    buffer = cl.Buffer(queue().context, cl.mem_flags.READ_WRITE, size)
    cl.enqueue_fill_buffer(queue(), buffer, np.full(1, 7, np.uint32), 0, size)
    return buffer


def _evict() -> None:
    _read_all(_larger_than_the_cache())


@functools.cache
def _event_floor() -> float:
    return queued_work.empty_call_ns(_event_timer(_nothing))


@functools.cache
def _waiting_floor() -> float:
    return queued_work.empty_call_ns(queued_work.waiting_timer(_nothing, queue().finish, _waiting_floor))
