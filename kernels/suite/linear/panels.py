"""Compute ``out[t, n] = x[t, k]·w[n, k]ᵀ`` on weights that have been packed into panels.

A *panel* is ``WIDTH`` rows of weights, transposed: ``panel[i * WIDTH + column]``, for every ``i`` below ``k``. A
*strip* is a few rows of ``x``. A *tile* is a strip times a panel, and is summed in registers.

    for each block of x (rows × depth):         copied, so that its row stride is a constant
        for each block of weights:              kept in L2, while the next block is prefetched
            for each strip of x:                kept in L1
                for each panel of the block:    one tile of the output

The weights are read from memory once for each block of rows, and prefetching overlaps that with the arithmetic.
``ahead`` is where to prefetch, and ``pace`` is how many floats it moves on in every four steps along k.

``depth`` is a length along k. A ``pitch`` is a row stride in floats, and ``ldo`` is that of ``out``.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.engine import COLUMNS as WIDTH
from kernelfleet.kernels.gemm.engine import ROWS
from kernelfleet.kernels.gemm.outer import add_outer_products, add_unrolled, equal_parts
from kernelfleet.kernels.vector import (
    LANES,
    Fixed,
    Ptr,
    add_tiles,
    as_fixed,
    fixed,
    load,
    load_rows,
    on_stack,
    prefetch,
    repeat,
    splat,
    store,
    store_rows,
)
from kernelfleet.kernels.vector.jit import helper, inline

#: The floats in a buffer for one tile, which is used where a tile cannot be stored whole.
_EDGE = ROWS * WIDTH
#: The floats that each step of the copying loop moves.
_COPY = 4 * LANES


@helper
def _tile(shape: Fixed, x: Ptr, panel: Ptr, depth: int, target: Any, ahead: Ptr, pace: int) -> None:
    """Compute one tile, and store it or add it to the output.

    ``shape`` is the rows, the columns, the number of panels (1) and the pitch of x. ``target`` is as `_put_edge` takes
    it.
    """
    rows, (out, ldo, width, add) = fixed(shape, 0), target
    for row in range(rows):
        for line in range(0, WIDTH + 1, 16):
            prefetch(out + (row * ldo + min(line, WIDTH - 1)))
    sums = repeat(splat(np.float32(0), WIDTH), rows)
    while LANES == 8 and depth >= 8:  # With AVX2, eight steps at a time are up to 2% faster than four.
        for line in range(4):
            prefetch(ahead + line * (pace // 2))
        sums = add_unrolled(shape, sums, x, fixed(shape, 3), panel, 8)
        x, panel, ahead, depth = x + 8, panel + 8 * WIDTH, ahead + 2 * pace, depth - 8
    sums = add_outer_products(shape, sums, x, fixed(shape, 3), 1, panel, 0, depth, (ahead, ahead + pace // 2), pace)
    if width == WIDTH:
        store_rows(out, ldo, add_tiles(sums, load_rows(out, ldo, rows, WIDTH)) if add else sums)
    else:
        edge = on_stack(np.float32, _EDGE)
        store_rows(edge, WIDTH, sums)
        _put_edge(edge, rows, target)


@helper
def _put_edge(edge: Ptr, rows: int, target: Any) -> None:
    """Store part of a tile. ``target`` is the address, its row stride, the columns, and whether to add to them."""
    out, ldo, width, add = target
    for row in range(rows):
        done, kept = edge + row * WIDTH, out + row * ldo
        for column in range(width):
            kept[column] = done[column] + kept[column] if add else done[column]


@inline
def _any_tile(blocks: Fixed, rows: int, arguments: Any) -> None:
    """Call the `_tile` that is compiled for this number of rows, which is from 3 to 6."""
    pitch = fixed(blocks, 3)
    if rows == 6:
        _tile(as_fixed((6, WIDTH, 1, pitch)), *arguments)
    elif rows == 5:
        _tile(as_fixed((5, WIDTH, 1, pitch)), *arguments)
    elif rows == 4:
        _tile(as_fixed((4, WIDTH, 1, pitch)), *arguments)
    else:
        _tile(as_fixed((3, WIDTH, 1, pitch)), *arguments)


@helper
def _copy_rows(x: Ptr, k: int, rows: int, depth: int, target: Ptr, pitch: int) -> None:
    body = depth - depth % _COPY
    for row in range(rows):
        source, copy = x + row * k, target + row * pitch
        for i in range(0, body, _COPY):
            store(copy + i, load(source + i, _COPY))
        for i in range(body, depth):
            copy[i] = source[i]


@inline
def scratch_floats(blocks: Fixed, t: int) -> int:
    """Return the number of floats that `multiply` needs for its copy of ``x``."""
    return min(t, fixed(blocks, 0) + ROWS) * fixed(blocks, 3) + 16


@helper
def _multiply_block(blocks: Fixed, x: Ptr, w: Ptr, out: Ptr, shape: Any, ldo: int, add: bool) -> None:
    """Multiply a block of x, already copied, by the same range of k in every panel."""
    rows, depth, k, n = shape
    strips, pitch = (rows + ROWS - 1) // ROWS, fixed(blocks, 3)
    # Each strip has `low` rows, and the first `taller` strips have one more.
    low, taller, pace = rows // strips, rows % strips, min(32, (4 * WIDTH + strips - 1) // strips)
    wide = max(1, min(fixed(blocks, 2), strips // 8)) * WIDTH
    for first in range(0, n, wide):
        row = 0
        for strip in range(strips):
            height = low + (strip < taller)
            for column in range(first, min(first + wide, n), WIDTH):
                target = (out + (row * ldo + column), ldo, min(WIDTH, n - column), add)
                ahead = w + ((column + wide) * k + strip * pace * (depth >> 2))
                _any_tile(blocks, height, (x + row * pitch, w + column * k, depth, target, ahead, pace))
            row += height


@helper
def multiply(blocks: Fixed, x: Ptr, w: Ptr, out: Ptr, t: int, k: int, n: int, ldo: int, copied: Ptr) -> None:
    """Multiply three or more rows of ``x``. ``copied`` is scratch space.

    ``blocks`` is four constants: a block's largest number of rows, its largest depth, its largest number of panels, and
    the pitch of the copy of ``x``.
    """
    parts, deep = (t + fixed(blocks, 0) - 1) // fixed(blocks, 0), equal_parts(k, fixed(blocks, 1), 16)
    for part in range(parts):
        first, rows = t * part // parts, t * (part + 1) // parts - t * part // parts
        for p in range(0, k, deep):
            depth = min(deep, k - p)
            _copy_rows(x + (first * k + p), k, rows, depth, copied, fixed(blocks, 3))
            _multiply_block(blocks, copied, w + p * WIDTH, out + first * ldo, (rows, depth, k, n), ldo, p > 0)


@helper
def _streams(shape: Fixed, x: Ptr, panels: Ptr, out: Ptr, k: int, n: int, ldo: int, apart: int) -> None:
    """Multiply by several streams of weights at once. A stream is ``apart`` consecutive panels.

    ``shape`` is the rows, the columns of a panel, the number of streams, and rows times streams.
    """
    rows, streams, edge = fixed(shape, 0), fixed(shape, 2), on_stack(np.float32, _EDGE)
    for first in range(apart):
        start, sums = panels + first * WIDTH * k, repeat(splat(np.float32(0), WIDTH), fixed(shape, 3))
        store_rows(edge, WIDTH, add_outer_products(shape, sums, x, k, 1, start, apart * WIDTH * k, k, (x, x), 0))
        for row in range(rows):
            for stream in range(streams):
                column = (first + stream * apart) * WIDTH
                done = edge + (row * streams + stream) * WIDTH
                _put_edge(done, 1, (out + (row * ldo + column), ldo, min(WIDTH, n - column), False))


@helper
def multiply_few(x: Ptr, panels: Ptr, out: Ptr, t: int, k: int, n: int, ldo: int) -> None:
    """Multiply one or two rows of ``x``.

    Memory bandwidth is the limit, and reading several distant parts of the weights at once is faster than reading one.
    """
    count = (n + WIDTH - 1) // WIDTH
    apart = count // (6 // t)
    done = apart * (6 // t) * WIDTH
    rest = (x, panels + done * k, out + done, k, n - done, ldo, count - done // WIDTH)
    if t == 1:
        _streams(as_fixed((1, WIDTH, 6, 6)), x, panels, out, k, n, ldo, apart)
        _streams(as_fixed((1, WIDTH, 1, 1)), *rest)
    else:
        _streams(as_fixed((2, WIDTH, 3, 6)), x, panels, out, k, n, ldo, apart)
        _streams(as_fixed((2, WIDTH, 1, 2)), *rest)
