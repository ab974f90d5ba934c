"""Copy a case's arrays to an NVIDIA GPU, and present them as numba-cuda, CuPy or torch arrays."""

import importlib
import sys
from typing import Any

import ml_dtypes
import numpy as np
from numba import cuda

from kernelfleet.workers.devices.buffers import GUARD, Buffers
from kernelfleet.workers.devices.copies import DeviceCopy
from kernelfleet.workers.devices.interface import ArrayFacts


class GpuMemory(DeviceCopy):
    def __init__(self, buffers: Buffers, arrays: str | None) -> None:
        self._arrays = arrays
        super().__init__(buffers)

    def allocate(self, host: np.ndarray) -> Any:
        return cuda.to_device(host)

    def view(self, memory: Any, like: np.ndarray) -> Any:
        # The other libraries are handed bytes, since the CUDA array interface has no name for bf16 or fp8.
        inside = slice(GUARD, GUARD + like.nbytes)
        if self._arrays == "torch":
            torch = importlib.import_module("torch")
            tensor = torch.as_tensor(memory, device="cuda")
            return tensor[inside].view(getattr(torch, like.dtype.name)).reshape(like.shape)
        if self._arrays == "cupy":
            memory = importlib.import_module("cupy").asarray(memory)
        return memory[inside].view(like.dtype).reshape(like.shape)

    def upload(self, host: np.ndarray, memory: Any) -> None:
        memory.copy_to_device(host)

    def download(self, memory: Any, host: np.ndarray) -> None:
        memory.copy_to_host(host)

    def wait(self) -> None:
        cuda.synchronize()

    def to_host(self, value: Any) -> Any:
        if _is_instance(value, "torch", "Tensor"):  # numpy() refuses bf16 and fp8, so convert raw bytes.
            flat = value.detach().cpu().contiguous().reshape(-1)
            return flat.view(sys.modules["torch"].uint8).numpy().view(_dtype_of(value)).reshape(tuple(value.shape))
        if _is_instance(value, "cupy", "ndarray"):
            return value.get()
        if isinstance(value, np.ndarray):  # A mapped array has copy_to_host, but is on the host already.
            return value
        return value.copy_to_host() if hasattr(value, "copy_to_host") else value


def describe_array(value: Any) -> ArrayFacts | None:
    """Describe an array on the GPU, of any of the three libraries."""
    if _is_instance(value, "torch", "Tensor"):
        return ArrayFacts(value.data_ptr(), _dtype_of(value), value.is_contiguous(), True) if value.is_cuda else None
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return None
    address, is_read_only = interface["data"]
    return ArrayFacts(address, np.dtype(value.dtype), interface.get("strides") is None, not is_read_only)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Say whether a value is of a library's class, without importing the library."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _dtype_of(tensor: Any) -> np.dtype:
    name = str(tensor.dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))
