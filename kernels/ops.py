"""The best kernel for this host and shape, on numpy arrays.

Types, shapes and strides are checked before any raw pointer is taken. An input that is not C-contiguous is copied.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
import numpy as np

from kernelfleet.kernels.arrays import destination, operand
from kernelfleet.kernels.linear import tiled

__all__ = ["linear"]

# Below this many multiply-adds, waking a thread costs more than it saves.
_WORTH_THREADS = 1 << 18


def linear(x: np.ndarray, w: np.ndarray, out: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
    """``x[t, k]`` times the transpose of ``w[n, k]``, in float32."""
    x, w = operand("x", x, np.float32, 2), operand("w", w, np.float32, 2)
    out = _product_out(x, w, out, np.float32, threads)
    if x.size and w.size:
        if threads > 1 and x.size * len(w) >= _WORTH_THREADS:
            with _using(threads):
                tiled.threads(x, w, out)
        else:
            tiled.simd(x, w, out)
    return out


def _product_out(a: np.ndarray, b: np.ndarray, out: np.ndarray | None, dtype: type, threads: int) -> np.ndarray:
    if not isinstance(threads, int | np.integer) or threads < 1:
        raise ValueError(f"threads must be a positive integer, not {threads!r}")
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"both operands need the same k in their last axis, not shapes {a.shape} and {b.shape}")
    out = destination(out, (len(a), len(b)), dtype, a, b)
    if a.shape[1] == 0:
        out.fill(0)
    return out


@contextmanager
def _using(threads: int) -> Iterator[None]:
    before = numba.get_num_threads()
    numba.set_num_threads(min(int(threads), numba.config.NUMBA_NUM_THREADS))
    try:
        yield
    finally:
        numba.set_num_threads(before)
