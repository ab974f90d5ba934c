"""The tuned projection, ``out[t, o] = Σ x[t, i]·w[o, i]``, on raw weights.

A BLAS packs both operands before it multiplies, and for the few rows of an inference batch, packing the weights
costs as much as using them. These kernels read the weights once, where they lie:

- few rows: tiles of dot products along k, with several weight rows streaming at once;
- many rows: the GEMM frame with the roles swapped, ``outᵀ = w·xᵀ``, so that only the small ``x`` is packed.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.engine import F32
from kernelfleet.kernels.gemm.frame import frame, round_up
from kernelfleet.kernels.gemm.threaded import across_threads, row_stride
from kernelfleet.kernels.jit import helper, inline, kernel
from kernelfleet.kernels.vector import (
    LANES,
    REGISTERS,
    Ptr,
    aligned,
    dot_tile,
    load_rows,
    load_rows_first,
    load_transposed,
    pointer,
    prefetch,
    repeat,
    splat,
    store_rows,
    store_totals,
)

_FRAME = frame(F32)
_multiply = _FRAME.multiply
_COLUMNS, _BLOCK_T, _FRAME_WORDS = F32.columns, F32.block_columns, _FRAME.scratch_words
# Weight rows per block: enough to make packing x again negligible, while the transposed output stays in cache.
_BLOCK_N = 1536


def _dot_products(rows: int, columns: int) -> Any:
    """A ``rows × columns`` tile of the output, each element a vector of partial sums until the end.

    Its weight rows are ``apart`` rows from each other.
    """
    count = rows * columns

    @helper
    def tile(x: Ptr, w: Ptr, k: int, apart: int, out: Ptr, ldo: int, ahead: Ptr, pace: int) -> None:
        sums = repeat(splat(np.float32(0), LANES), count)
        body = k - k % LANES
        for i in range(0, body, LANES):
            if rows > 1:  # With one row, the loads outrun any prefetch.
                prefetch(ahead)
                ahead += pace
            sums = dot_tile(sums, load_rows(x + i, k, rows, LANES), load_rows(w + i, k * apart, columns, LANES))
        if body < k:
            xs = load_rows_first(x + body, k, k - body, rows, LANES)
            sums = dot_tile(sums, xs, load_rows_first(w + body, k * apart, k - body, columns, LANES))
        store_totals(out, ldo, apart, sums, columns)

    return tile


_STREAMS = 6
_WIDE = 6 if REGISTERS == 32 else 3
_four_rows, _one_row, _one_output = _dot_products(4, _WIDE), _dot_products(1, _STREAMS), _dot_products(1, 1)


@helper
def few_rows(x: Ptr, w: Ptr, out: Ptr, t: int, k: int, n: int, ldo: int) -> None:
    if n < _STREAMS:
        for o in range(n):
            for row in range(t):
                _one_output(x + row * k, w + o * k, k, 1, out + row * ldo + o, ldo, x, 0)
        return
    fours = t - t % 4
    # The passes over one group of weights share the work of prefetching the next, at most a line a step.
    pace = min(16, _WIDE * LANES // max(1, t // 4))
    # With under four rows, memory is the limit. It is 5% faster as six long streams than as six adjacent rows.
    apart, step = (1, _STREAMS) if fours else (n // _STREAMS, 1)
    last = n - 1 - (_STREAMS - 1) * apart
    for start in range(0, last + step, step):
        o = min(start, last)  # The last group may overlap the one before it.
        for column in range(o, o + _STREAMS, _WIDE):
            ahead = w + (column + _WIDE) * k
            for row in range(0, fours, 4):
                _four_rows(x + row * k, w + column * k, k, 1, out + row * ldo + column, ldo, ahead, pace)
                ahead += k // LANES * pace
        for row in range(fours, t):
            _one_row(x + row * k, w + o * k, k, apart, out + row * ldo + o, ldo, x, 0)


@helper
def _transpose(source: Ptr, stride: int, rows: int, columns: int, target: Ptr, ldt: int) -> None:
    whole_rows, whole_columns = rows - rows % 16, columns - columns % 4
    for row in range(0, whole_rows, 16):
        for column in range(0, whole_columns, 4):
            store_rows(target + column * ldt + row, ldt, load_transposed(source + row * stride + column, stride, 16))
    for row in range(rows):
        for column in range(whole_columns if row < whole_rows else 0, columns):
            target[column * ldt + row] = source[row * stride + column]


@helper
def _many_rows(x: Ptr, w: Ptr, out: Ptr, t: int, k: int, n: int, ldo: int, scratch: Ptr) -> None:
    flipped = scratch + _FRAME_WORDS
    for o in range(0, n, _BLOCK_N):
        outputs = min(_BLOCK_N, n - o)
        for row in range(0, t, _BLOCK_T):
            rows = min(_BLOCK_T, t - row)
            stride = round_up(rows, _COLUMNS)
            _multiply(w + o * k, x + row * k, flipped, outputs, rows, k, stride, scratch)
            _transpose(flipped, stride, outputs, rows, out + row * ldo + o, ldo)


@inline
def _framed_rows(t: int) -> int:
    """The frame computes whole panels of rows, so a few left over are cheaper as dot products."""
    spare = t % _COLUMNS
    return t - spare if t < 4 * _COLUMNS and spare <= _COLUMNS * 3 // 4 else t


@inline
def _scratch_words(t: int, n: int) -> int:
    rows = min(round_up(_framed_rows(t), _COLUMNS), _BLOCK_T)
    return _FRAME_WORDS + rows * min(n, _BLOCK_N) + 16 if rows else 0


@helper
def _project(x: Ptr, w: Ptr, out: Ptr, t: int, k: int, n: int, ldo: int, space: np.ndarray) -> None:
    many = _framed_rows(t)
    if many:
        _many_rows(x, w, out, many, k, n, ldo, aligned(space))
    if many < t:
        few_rows(x + many * k, w, out + many * ldo, t - many, k, n, ldo)


@kernel
def simd(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
    (t, k), n = x.shape, w.shape[0]
    _project(pointer(x), pointer(w), pointer(out), t, k, n, row_stride(out), np.empty(_scratch_words(t, n), np.float32))


# Threads that share the weights each pack all of x, so with a block of it for each, they share x.
threads = across_threads(simd, rows_each=_BLOCK_T)
