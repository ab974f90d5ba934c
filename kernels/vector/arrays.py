"""Check and allocate the numpy arrays that are handed to kernels.

Kernels use raw pointers and check no bounds, so an array's type, shape, strides and alignment must be right first.
"""

import math
from typing import Any

import numpy as np


def empty_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like ``np.empty``, but the array starts on a 64-byte cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.empty(size + 64, np.uint8)
    start = -space.ctypes.data % 64
    return space[start : start + size].view(dtype).reshape(shape)


def operand(name: str, array: Any, dtype: Any, dimensions: int) -> np.ndarray:
    """Check an input's type and rank, and return it. It is copied if it is not C-contiguous and aligned."""
    _check_type(name, array, dtype)
    if array.ndim != dimensions:
        raise ValueError(f"{name} must have {dimensions} dimensions, not shape {array.shape}")
    return np.asarray(array) if array.flags.c_contiguous and array.flags.aligned else np.array(array, order="C")


def destination(out: Any, shape: tuple[int, ...], dtype: Any, *inputs: np.ndarray) -> np.ndarray:
    """Return ``out`` after checking that a kernel may write its result there, or a new array if it is None."""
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
