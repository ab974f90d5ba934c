"""Compute ``out[t, n] = x[t, k]·w[n, k]ᵀ`` for a few rows of ``x``, without packing the weights.

Each output is a dot product along k. A *tile* computes those of a few rows of ``x`` with several rows of weights at
once, so that each load is used more than once. ``ldo`` is the row stride of ``out``. While it works, a tile prefetches
from ``ahead``, which moves on by ``pace`` floats for each prefetch.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.vector import (
    LANES,
    REGISTERS,
    Ptr,
    dot_tile,
    load_rows,
    load_rows_first,
    prefetch,
    repeat,
    splat,
    store_totals,
)
from kernelfleet.kernels.vector.jit import helper

#: The prefetches in each step along k. At this rate, two tiles of four rows prefetch all of the next group of weights.
_LINES_A_STEP = 3 if LANES == 16 else 1


def _dot_products(rows: int, columns: int) -> Any:
    """Return a helper that computes a ``rows × columns`` tile of the output.

    Each element is a vector of partial sums until the end. The tile's rows of weights are ``apart`` rows from each
    other.
    """
    count = rows * columns
    # `dot_tile` keeps its second operand in registers. If the weights would not fit beside the sums, x goes there.
    is_transposed = count + columns >= REGISTERS

    @helper
    def tile(x: Ptr, w: Ptr, k: int, apart: int, out: Ptr, ldo: int, ahead: Ptr, pace: int) -> None:
        sums = repeat(splat(np.float32(0), LANES), count)
        body = k - k % LANES
        for i in range(0, body, LANES):
            if rows > 2:  # With fewer rows, there is too little arithmetic for a prefetch to overlap with.
                for line in range(_LINES_A_STEP):
                    prefetch(ahead + line * pace)
                ahead += _LINES_A_STEP * pace
            xs, ws = load_rows(x + i, k, rows, LANES), load_rows(w + i, k * apart, columns, LANES)
            sums = dot_tile(sums, ws, xs) if is_transposed else dot_tile(sums, xs, ws)
        if body < k:
            xs = load_rows_first(x + body, k, k - body, rows, LANES)
            ws = load_rows_first(w + body, k * apart, k - body, columns, LANES)
            sums = dot_tile(sums, ws, xs) if is_transposed else dot_tile(sums, xs, ws)
        if is_transposed:
            store_totals(out, apart, ldo, sums, rows)
        else:
            store_totals(out, ldo, apart, sums, columns)

    return tile


#: The rows of weights that are handled as a group. Each is read as one sequential stream.
_STREAMS = 6
#: The rows of weights in a tile that has four rows of ``x``: as many of the group as the registers have room for.
_WIDE = 6 if REGISTERS == 32 else 3
_four_rows, _two_rows = _dot_products(4, _WIDE), _dot_products(2, _STREAMS)
_one_row, _one_output = _dot_products(1, _STREAMS), _dot_products(1, 1)


@helper
def few_rows(x: Ptr, w: Ptr, out: Ptr, t: int, k: int, n: int, ldo: int) -> None:
    """Compute the whole product, taking the rows of ``x`` four, two and one at a time."""
    if n < _STREAMS:
        for o in range(n):
            for row in range(t):
                _one_output(x + row * k, w + o * k, k, 1, out + row * ldo + o, ldo, x, 0)
        return
    fours = t - t % 4
    # The passes over one group of weights share the work of prefetching the next.
    pace = min(16, _WIDE * LANES // _LINES_A_STEP // max(1, t // 4))
    # With under four rows of x, memory bandwidth is the limit. It is then 5% faster to take a group's six rows of
    # weights from six distant parts of w, each read in order, than to take six adjacent rows.
    apart, step = (1, _STREAMS) if fours else (n // _STREAMS, 1)
    last = n - 1 - (_STREAMS - 1) * apart
    for start in range(0, last + step, step):
        o = min(start, last)  # The last group may overlap the one before it.
        for column in range(o, o + _STREAMS, _WIDE):
            ahead = w + (column + _WIDE) * k
            for row in range(0, fours, 4):
                _four_rows(x + row * k, w + column * k, k, 1, out + row * ldo + column, ldo, ahead, pace)
                ahead += k // LANES * _LINES_A_STEP * pace
        if t & 2:
            _two_rows(x + fours * k, w + o * k, k, apart, out + fours * ldo + o, ldo, x, 0)
        if t & 1:
            _one_row(x + (t - 1) * k, w + o * k, k, apart, out + (t - 1) * ldo + o, ldo, x, 0)
