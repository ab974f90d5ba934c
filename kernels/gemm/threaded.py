"""Run any matrix multiply ``kernel(a, b, out, ...)``, which computes ``out = a·bᵀ``, on all of numba's threads.

Each of ``parts`` threads gets a range of the output's columns or rows. The kernel is called by its address, because
inside a ``prange`` loop it would take five times as long to compile.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from kernelfleet.kernels.gemm.engine import COLUMNS
from kernelfleet.kernels.vector.indirect import address_of, call_at, compile_for
from kernelfleet.kernels.vector.jit import inline, parallel_kernel

#: A thread's number of columns is a multiple of this. It then writes whole cache lines of the output, and never splits
#: a panel, the group of rows in which packed weights are interleaved.
COLUMN_GRAIN = max(16, COLUMNS)


@inline
def row_stride(out: np.ndarray) -> int:
    """Return the elements from one row of ``out`` to the next.

    A kernel must step through ``out`` by this, since one thread's range of columns is not contiguous.
    """
    return out.strides[0] // out.itemsize


@parallel_kernel
def by_column(address: int, parts: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, *rest: Any) -> None:
    share = (len(b) + COLUMN_GRAIN * parts - 1) // (COLUMN_GRAIN * parts) * COLUMN_GRAIN
    for part in numba.prange(parts):
        start = np.int64(part) * share
        if start < len(b):
            call_at(address, (a, b[start : start + share], out[:, start : start + share], *rest))


@parallel_kernel
def by_row(address: int, parts: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, *rest: Any) -> None:
    share = (len(a) + 16 * parts - 1) // (16 * parts) * 16
    for part in numba.prange(parts):
        start = np.int64(part) * share
        if start < len(a):
            call_at(address, (a[start : start + share], b, out[start : start + share], *rest))


def across_threads(kernel: Any, rows_each: float = math.inf) -> Callable[..., None]:
    """Return a function that runs ``kernel`` on all threads. It takes C-contiguous arrays of the kernel's own types.

    The threads divide the rows of ``a`` if there are at least ``rows_each`` for every thread. Otherwise they divide the
    output's columns.
    """
    addresses: list[int | None] = []

    def threaded(*arguments: Any) -> None:
        if not addresses:
            addresses.append(address_of(compile_for(kernel, arguments), arguments))
        parts = numba.get_num_threads()
        (by_row if len(arguments[0]) >= rows_each * parts else by_column)(addresses[0], parts, *arguments)

    return threaded
