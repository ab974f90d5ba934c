"""numpy arrays that raw pointers can be trusted with."""

import math
from typing import Any

import numpy as np


def empty_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like ``np.empty``, starting on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.empty(size + 64, np.uint8)
    start = -space.ctypes.data % 64
    return space[start : start + size].view(dtype).reshape(shape)


def operand(name: str, array: Any, dtype: Any, dimensions: int) -> np.ndarray:
    """An input with the right type and rank, copied if its strides or alignment do not suit a kernel."""
    _check_type(name, array, dtype)
    if array.ndim != dimensions:
        raise ValueError(f"{name} must have {dimensions} dimensions, not shape {array.shape}")
    return np.asarray(array) if array.flags.c_contiguous and array.flags.aligned else np.array(array, order="C")


def destination(out: Any, shape: tuple[int, ...], dtype: Any, *inputs: np.ndarray) -> np.ndarray:
    """``out`` if a kernel may write the result there, or a new array if it is None."""
    if out is None:
        return empty_aligned(shape, dtype)
    _check_type("out", out, dtype)
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {out.shape}")
    if not (out.flags.c_contiguous and out.flags.aligned and out.flags.writeable):
        raise ValueError("out must be C-contiguous, aligned and writeable")
    if any(np.may_share_memory(out, array) for array in inputs):
        raise ValueError("out must not overlap an input")
    return out


def _check_type(name: str, array: Any, dtype: Any) -> None:
    if not isinstance(array, np.ndarray) or array.dtype != dtype:
        found = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise TypeError(f"{name} must be a numpy array of {np.dtype(dtype)}, not {found}")
