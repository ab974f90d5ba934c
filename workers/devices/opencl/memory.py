"""Copy a case's arrays to an OpenCL device, and present them as pyopencl arrays."""

from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from kernelfleet.kernels.opencl import queue
from kernelfleet.workers.devices.buffers import GUARD
from kernelfleet.workers.devices.copies import DeviceCopy


class DeviceMemory(DeviceCopy):
    def allocate(self, host: np.ndarray) -> Any:
        memory = cl.Buffer(queue().context, cl.mem_flags.READ_WRITE, _padding() + host.nbytes)
        self.upload(host, memory)
        return memory

    def view(self, memory: Any, like: np.ndarray) -> Any:
        inside = memory.get_sub_region(_padding() + GUARD, like.nbytes) if like.size else None
        return Array(queue(), like.shape, like.dtype, data=inside)

    def upload(self, host: np.ndarray, memory: Any) -> None:
        cl.enqueue_copy(queue(), memory, host, dst_offset=_padding())

    def download(self, memory: Any, host: np.ndarray) -> None:
        cl.enqueue_copy(queue(), host, memory, src_offset=_padding())

    def wait(self) -> None:
        queue().finish()

    def to_host(self, value: Any) -> Any:
        if isinstance(value, Array):
            return value.get()
        return None if events_of(value) else value


def _padding() -> int:
    """Return the bytes to leave before the first guard, so that the array starts where a sub-buffer may."""
    alignment_bits: int = queue().device.mem_base_addr_align
    return -GUARD % (alignment_bits // 8)


def events_of(returned: Any) -> list[Any]:
    """Return the event, or the list of events, that a variant returned. Anything else gives an empty list."""
    values = returned if isinstance(returned, list | tuple) else [returned]
    return [value for value in values if isinstance(value, cl.Event)]
