"""Compute what the AMX instructions compute, in scalar loops.

These loops are a slow implementation of ``out = a·bᵀ``, and the arithmetic of the AMX emulation in `tile_unit`.

A *word* is 32 bits: two bf16 or four int8. A ``_step`` function adds ``count`` products to one output, as one
instruction does for 16 words along k. ``stride`` is the distance in words from one word of B to the next along k. It is
1 for a plain row and 16 for an AMX tile, so the same code serves both.
"""

import numpy as np

from kernelfleet.kernels.vector import Ptr, pointer, scalar_only
from kernelfleet.kernels.vector.jit import inline, kernel

_SMALLEST_NORMAL = np.finfo(np.float32).tiny


@inline
def _flushed(value: np.float32) -> np.float32:
    return np.float32(0) if abs(value) < _SMALLEST_NORMAL else value


@inline
def _widened(bits: np.uint16) -> np.float32:
    return _flushed(np.uint32(np.uint32(bits) << 16).view(np.float32))


@inline
def bf16_step(total: np.float32, a: Ptr, b: Ptr, stride: int, count: int) -> np.float32:
    """Emulate ``tdpbf16ps`` for one output. Even and odd k are summed separately, and subnormals become zero."""
    even = odd = np.float32(0)
    for i in range(count):
        product = _widened(a[i]) * _widened(b[(i >> 1) * 2 * stride + (i & 1)])
        if i & 1:
            odd = _flushed(odd + product)
        else:
            even = _flushed(even + product)
    return _flushed(total + _flushed(even + odd))


@inline
def int8_step(total: np.int32, a: Ptr, b: Ptr, stride: int, count: int) -> np.int32:
    """Emulate ``tdpbssd`` for one output. On overflow the sum wraps around, and does not saturate."""
    for i in range(count):
        total = np.int32(total + a[i] * b[(i >> 2) * 4 * stride + (i & 3)])
    return total


@kernel
def bf16(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    scalar_only()
    k = a.shape[1]
    for i in range(len(a)):
        for j in range(len(b)):
            total = np.float32(0)
            for p in range(0, k, 32):
                total = bf16_step(total, pointer(a) + (i * k + p), pointer(b) + (j * k + p), 1, min(32, k - p))
            out[i, j] = total


@kernel
def int8(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    scalar_only()
    k = a.shape[1]
    for i in range(len(a)):
        for j in range(len(b)):
            out[i, j] = int8_step(np.int32(0), pointer(a) + i * k, pointer(b) + j * k, 1, k)
