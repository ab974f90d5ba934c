"""The best kernel for this host and shape, on numpy arrays.

Types, shapes and strides are checked before any raw pointer is taken. An input that is not C-contiguous is copied.
"""

import functools
from typing import Any

import ml_dtypes
import numba
import numpy as np

from kernelfleet.kernels import amx_permission
from kernelfleet.kernels.arrays import destination, operand
from kernelfleet.kernels.gemm.threaded import across_threads
from kernelfleet.kernels.linear import tiled
from kernelfleet.kernels.matmul import amx, no_amx
from kernelfleet.kernels.packw import packed_size, scalar, transposing
from kernelfleet.kernels.q4k import BLOCK_BYTES, BLOCK_WEIGHTS, simd
from kernelfleet.kernels.vector import FEATURES, Fixed

__all__ = ["dequantize_q4_k", "linear", "matmul_bf16", "matmul_int8", "pack_weights"]

# Below this many multiply-adds, waking a thread costs more than it saves.
_WORTH_THREADS = 1 << 18
# Past this, (-128)² · k no longer fits in int32.
_LONGEST_INT8 = 2**17 - 1


@functools.cache
def _threaded(kernel: Any) -> Any:
    return tiled.threads if kernel is tiled.simd else across_threads(kernel)


def linear(x: np.ndarray, w: np.ndarray, out: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """``x[t, k]`` times the transpose of ``w[n, k]``, in float32."""
    x, w = operand("x", x, np.float32, 2), operand("w", w, np.float32, 2)
    return _product(tiled.simd, x, w, out, np.float32, threads)


def matmul_bf16(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """``a[m, k]`` times the transpose of ``b[n, k]``, both ``ml_dtypes.bfloat16``, summed in float32."""
    a, b = (operand(name, x, ml_dtypes.bfloat16, 2).view(np.uint16) for name, x in (("a", a), ("b", b)))
    return _product(amx.bf16_2x2 if _suits_amx("amx_bf16", a, b) else no_amx.bf16, a, b, out, np.float32, threads)


def matmul_int8(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """``a[m, k]`` times the transpose of ``b[n, k]``, both int8, exactly, in int32."""
    a, b = operand("a", a, np.int8, 2), operand("b", b, np.int8, 2)
    if a.shape[1] > _LONGEST_INT8:
        raise ValueError(f"k may be at most {_LONGEST_INT8:,}, or int32 could overflow; it is {a.shape[1]:,}")
    return _product(amx.int8_2x2 if _suits_amx("amx_int8", a, b) else no_amx.int8, a, b, out, np.int32, threads)


def dequantize_q4_k(blocks: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """GGUF Q4_K ``blocks[b, 144]`` of uint8 as ``float32[b, 256]``."""
    blocks = operand("blocks", blocks, np.uint8, 2)
    if blocks.shape[1] != BLOCK_BYTES:
        raise ValueError(f"blocks must have shape (b, {BLOCK_BYTES}), not {blocks.shape}")
    out = destination(out, (len(blocks), BLOCK_WEIGHTS), np.float32, blocks)
    simd.whole(blocks, out)
    return out


def pack_weights(
    w: np.ndarray, nr: int, kr: int = 1, sr: int = 1, bias: np.ndarray | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """``w[g, nc, kc]`` and ``bias[g, nc]`` as flat float32 in XNNPACK's GOI layout. kr and sr are powers of two."""
    w = operand("w", w, np.float32, 3)
    nr, kr, sr = _positive("nr", nr), _positive("kr", kr), _positive("sr", sr)
    if kr & (kr - 1) or sr & (sr - 1):
        raise ValueError(f"kr and sr must be powers of two, not {kr} and {sr}")
    biases = np.empty((0, 0), np.float32) if bias is None else operand("bias", bias, np.float32, 2)
    if bias is not None and biases.shape != w.shape[:2]:
        raise ValueError(f"bias must have shape {w.shape[:2]}, not {biases.shape}")
    out = destination(out, (packed_size(w.shape, nr, kr, sr),), np.float32, w, biases)
    if not transposing.supports(nr, kr, sr):
        scalar.any_layout(w, biases, nr, kr, sr, out)
    elif out.nbytes > simd.STREAM_ABOVE_BYTES and out.ctypes.data % 64 == 0 and nr > 2:
        transposing.streaming(w, biases, Fixed(nr, kr, sr), out)
    else:
        transposing.widest(w, biases, Fixed(nr, kr, sr), out)
    return out


def _positive(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def _suits_amx(feature: str, a: np.ndarray, b: np.ndarray) -> bool:
    return feature in FEATURES and min(len(a), len(b)) >= 16 and amx_permission.refusal() is None


def _product(
    kernel: Any, a: np.ndarray, b: np.ndarray, out: np.ndarray | None, dtype: type, threads: int
) -> np.ndarray:
    threads = min(_positive("threads", threads), numba.config.NUMBA_NUM_THREADS)
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"both operands need the same k in their last axis, not shapes {a.shape} and {b.shape}")
    out = destination(out, (len(a), len(b)), dtype, a, b)
    if not (a.size and b.size):
        out.fill(0)
    elif threads == 1 or a.size * len(b) < _WORTH_THREADS:
        kernel(a, b, out)
    else:
        before = numba.get_num_threads()
        numba.set_num_threads(threads)
        try:
            _threaded(kernel)(a, b, out)
        finally:
            numba.set_num_threads(before)
    return out
