"""This is the fast path of ``ops.linear``, which checks the arguments of ``x·wᵀ`` in compiled code.

In Python, the checks would take longer than a small product does.
"""

import functools
from typing import Any

import numpy as np
from numba import types

from kernelfleet.kernels.suite.linear import prepacked, tiled
from kernelfleet.kernels.vector import address, pointer
from kernelfleet.kernels.vector.indirect import address_of, call_at, compile_for
from kernelfleet.kernels.vector.jit import inline, kernel

_FLOAT32, _MATRIX = np.dtype(np.float32), types.Array(types.float32, 2, "C")
#: The fast path allocates an output only if it has fewer elements than this. A larger one is worth the microsecond that
#: the slow path takes to start it on a cache line.
_SMALL_OUTPUT = 1 << 14


@inline
def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    gap = address(pointer(first)) - address(pointer(second))
    return -4 * first.size < gap < 4 * second.size


@kernel
def _multiply_if_sound(function: int, x: np.ndarray, w: np.ndarray, out: np.ndarray, n: int) -> bool:
    """Call the kernel at the address ``function`` if shapes, alignment and overlap allow. Return whether it ran."""
    fits = x.shape[1] == w.shape[1] and out.shape == (len(x), n) and x.size > 0 and w.size > 0
    is_aligned = (address(pointer(x)) | address(pointer(w)) | address(pointer(out))) % 4 == 0
    if not (fits and is_aligned) or _overlap(out, x) or _overlap(out, w):
        return False
    call_at(function, (x, w, out))
    return True


@functools.cache
def _compiled_address(is_packed: bool) -> int | None:
    """Compile the kernel, and return its address.

    The checks are compiled for C-contiguous matrices alone, so that numba refuses any other array with a TypeError.
    """
    examples = (np.empty((1, 1), np.float32),) * 3
    if not _multiply_if_sound.signatures:
        read_only = _MATRIX.copy(readonly=True)
        _multiply_if_sound.compile((types.int64, read_only, read_only, _MATRIX, types.int64))
        _multiply_if_sound.disable_compile()
    return address_of(compile_for(prepacked.packed if is_packed else tiled.simd, examples), examples)


def multiply_if_plain(x: Any, w: Any, out: Any, packed_rows: int | None = None) -> np.ndarray | None:
    """Return ``x·wᵀ`` if the arguments are right as they are. Return None if any needs a copy or an error message.

    If ``w`` is packed into panels, ``packed_rows`` is the number of rows that it had before.
    """
    if not (type(x) is type(w) is np.ndarray and x.dtype is w.dtype is _FLOAT32 and x.ndim == w.ndim == 2):
        return None
    n = len(w) if packed_rows is None else packed_rows
    if out is None and len(x) * n < _SMALL_OUTPUT:
        out = np.empty((len(x), n), _FLOAT32)
    elif not (type(out) is np.ndarray and out.dtype is _FLOAT32):
        return None
    try:
        return out if _multiply_if_sound(_compiled_address(packed_rows is not None), x, w, out, n) else None
    except TypeError:
        return None
