"""A case's buffers, copied to a device that has memory of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.devices.timers import Arguments


class DeviceCopy(ABC):
    """A copy of a case's arrays in device memory, with their guard bytes, so that an out-of-bounds write shows.

    Only the first set in `Buffers.sets` is copied. Arrays are transferred as bytes, because Python's buffer protocol
    cannot carry bf16 or fp8.
    """

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._host_and_device: list[tuple[np.ndarray, Any]] = []
        views: dict[int, Any] = {}
        for position, value in enumerate(buffers.sets[0]):
            if isinstance(value, np.ndarray) and id(value) not in views:
                if not value.flags.c_contiguous:
                    raise TypeError(f"argument {position + 1} must be C-contiguous to go to the device")
                host = buffers.with_guards(position)
                memory = self.allocate(host)
                self._host_and_device.append((host, memory))
                views[id(value)] = self.view(memory, value)
        self.sets = [tuple(views.get(id(value), value) for value in buffers.sets[0])]

    def restore(self, first: int, count: int) -> None:
        if self._buffers.is_in_place:
            self._buffers.restore_in_place()
            self._upload_all()

    def call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        self._upload_all()
        returned = function(*arguments)
        self.wait()
        for host, memory in self._host_and_device:
            self.download(memory, host)
        return tuple(map(self.to_host, returned)) if isinstance(returned, tuple) else self.to_host(returned)

    def _upload_all(self) -> None:
        for host, memory in self._host_and_device:
            self.upload(host, memory)
        self.wait()  # A variant may use a stream of its own, which would not wait for the copies.

    @abstractmethod
    def allocate(self, host: np.ndarray) -> Any:
        """Return new memory on the device that holds these bytes."""

    @abstractmethod
    def view(self, memory: Any, like: np.ndarray) -> Any:
        """Return the memory between the guard bytes as a device array, with the shape and dtype of ``like``."""

    @abstractmethod
    def upload(self, host: np.ndarray, memory: Any) -> None:
        """Copy bytes to the device."""

    @abstractmethod
    def download(self, memory: Any, host: np.ndarray) -> None:
        """Copy bytes from the device."""

    @abstractmethod
    def wait(self) -> None:
        """Wait until the device has done all that it was given."""

    @abstractmethod
    def to_host(self, value: Any) -> Any:
        """Convert a device array that a variant returned to numpy. Return any other value unchanged."""
