"""Compute ``out[t, n] = x[t, k]·w[n, k]ᵀ`` for many rows of ``x``, without packing the weights.

It is computed as ``outᵀ = w·xᵀ``, so that each vector lane works on one row of ``x``:

    for each block of x (rows × depth):     transposed into panels, kept in L2
        for each strip of weight rows:      broadcast straight from w, while the next strip is prefetched
            for each panel:                 one tile of outᵀ

``depth`` is a length along k. A *panel* is a transposed copy of a few rows of ``x``, a *strip* is a few rows of ``w``,
and a *tile* is their product, which is summed in registers. The tiles of a few strips are gathered in the buffer
``flipped``, and then transposed into the output together. ``ldo`` is the row stride of ``out``.
"""

import numpy as np

from kernelfleet.kernels.gemm.frame import round_up
from kernelfleet.kernels.gemm.outer import add_outer_product, add_unrolled, equal_parts, pack_panel
from kernelfleet.kernels.suite.linear.dot_tiles import few_rows
from kernelfleet.kernels.vector import (
    LANES,
    REGISTERS,
    Fixed,
    Ptr,
    add_tiles,
    as_fixed,
    fixed,
    load_rows,
    load_transposed,
    prefetch,
    repeat,
    splat,
    store_rows,
)
from kernelfleet.kernels.vector.jit import helper, inline

#: The most weight rows in a strip. ``w`` must have at least this many rows for this kernel to be used.
TALLEST = 8
#: The weight rows whose tiles are gathered at a time. They make whole cache lines of the output, and whole strips of
#: any height.
_GATHERED = 48
#: The weight rows in a strip, and the vectors of sums, for a panel that is three registers wide.
_TALL_FOR_THREE, _SUMS_FOR_THREE = (8, 24) if REGISTERS == 32 else (4, 12)
#: The steps along k in each turn of the innermost loop. On Zen 3, a loop of two steps is 2% to 15% slower than one of
#: 16. Its speed also differs between builds with the same instructions, probably because of where they are placed.
_UNROLLED = 16 if LANES == 8 else 2


@helper
def _strips(tile: Fixed, panels: Ptr, count: int, depth: int, w: Ptr, k: int, outputs: int, flipped: Ptr) -> None:
    """Multiply ``outputs`` weight rows by ``count`` panels, and store each panel's tiles one below the other.

    ``tile`` is four constants: the weight rows of a strip, the lanes of a register, the registers across a panel, and
    the vectors of sums, which is the first times the third.
    """
    tall, width = fixed(tile, 0), fixed(tile, 2) * LANES
    # Each panel's pass prefetches a part of the next strip, one whole row after another. If it instead prefetched every
    # row at the position being loaded, and k were a multiple of 1,024, both strips' cache lines would fall in one cache
    # set and evict each other.
    lines = (tall + count - 1) // max(1, count)
    for start in range(0, outputs, tall):
        first, b = min(start, outputs - tall), panels  # The last strip may overlap the rows before it.
        ahead, done = w + (first + tall) * k, 0
        for panel in range(count):
            sums, a = repeat(splat(np.float32(0), LANES), fixed(tile, 3)), w + first * k
            for _ in range(depth >> 4):
                for _ in range(lines):
                    prefetch(ahead + done)
                    done += 16
                    if done >= depth:
                        ahead, done = ahead + k, 0
                for _ in range(16 // _UNROLLED):
                    sums = add_unrolled(tile, sums, a, k, b, _UNROLLED)
                    a, b = a + _UNROLLED, b + _UNROLLED * width
            for _ in range(depth & 15):
                sums = add_outer_product(tile, sums, a, k, b, LANES)
                a, b = a + 1, b + width
            store_rows(flipped + (panel * _GATHERED + first) * width, LANES, sums)


@helper
def _put(flipped: Ptr, width: int, rows: int, outputs: int, out: Ptr, ldo: int, add: bool) -> None:
    """Transpose one panel's gathered tiles into the output, and prefetch where the next ones go."""
    whole_rows, whole_outputs = rows - rows % 4, outputs - outputs % 16
    for row in range(0, whole_rows, 4):
        for o in range(0, whole_outputs, 16):
            target, four = out + (row * ldo + o), load_transposed(flipped + (o * width + row), width, 16)
            store_rows(target, ldo, add_tiles(four, load_rows(target, ldo, 4, 16)) if add else four)
            for below in range(4):
                prefetch(target + (below * ldo + _GATHERED + 15))
    for row in range(rows):
        for o in range(whole_outputs if row < whole_rows else 0, outputs):
            out[row * ldo + o] = flipped[o * width + row] + (out[row * ldo + o] if add else np.float32(0))


@inline
def _last_panel(registers: int, panel: Ptr, depth: int, w: Ptr, k: int, outputs: int, flipped: Ptr) -> None:
    """Do as `_strips` does for a last panel whose width differs from the others'. It is one to three registers."""
    if registers == 1:
        _strips(as_fixed((8, LANES, 1, 8)), panel, 1, depth, w, k, outputs, flipped)
    elif registers == 2:
        _strips(as_fixed((6, LANES, 2, 12)), panel, 1, depth, w, k, outputs, flipped)
    else:
        _strips(as_fixed((_TALL_FOR_THREE, LANES, 3, _SUMS_FOR_THREE)), panel, 1, depth, w, k, outputs, flipped)


@inline
def scratch_floats(blocks: Fixed, t: int, k: int) -> int:
    """Return the number of floats of scratch space that `multiply` needs."""
    rows = round_up(min(t, fixed(blocks, 0) + 4 * LANES), LANES)
    return min(rows * k, fixed(blocks, 1) + 16 * rows) + (_GATHERED + TALLEST) * (rows + 4 * LANES) + 16


@helper
def multiply(
    tile: Fixed, blocks: Fixed, x: Ptr, w: Ptr, out: Ptr, shape: tuple[int, int, int, int], spare: int, scratch: Ptr
) -> None:
    """Compute the whole product. ``tile`` is as `_strips` takes it, and ``shape`` is ``(t, k, n, ldo)``.

    ``blocks`` is the most rows, and the most floats, in a block of ``x``. ``spare`` further rows go to `dot_tiles`, a
    few rows of weights at a time, while those are still in the cache.
    """
    (t, k, n, ldo), width = shape, fixed(tile, 2) * LANES
    block_rows = equal_parts(t, fixed(blocks, 0), width)
    for first in range(0, t, block_rows):
        rows = min(block_rows, t - first)
        lanes = round_up(rows, LANES)
        flipped = scratch + TALLEST * (width + LANES)  # The last strip may reach back before the first tile.
        panels, deep = flipped + _GATHERED * lanes, equal_parts(k, max(16, fixed(blocks, 1) // lanes), 16)
        # A panel of one register needs a load for every multiply-add, so it joins the one before it if that has two.
        is_joined = fixed(tile, 2) == 2 and lanes > width and lanes % width > 0
        whole = lanes // width - is_joined
        rest = whole * width  # The row at which the last panel starts, if its width differs.
        for p in range(0, k, deep):
            depth = min(deep, k - p)
            for row in range(0, min(rows, rest + 1), width):
                source, own_width = x + ((first + row) * k + p), width if row < rest else lanes - rest
                pack_panel(source, k, min(own_width, rows - row), depth, panels + row * depth, own_width)
            for o in range(0, n, _GATHERED):
                outputs, weights = min(_GATHERED, n - o), w + (o * k + p)
                # The panels that go first fetch the weights from memory. The last panel does, unless it is joined.
                for turn in range(2):
                    if turn != is_joined:
                        _strips(tile, panels, whole, depth, weights, k, outputs, flipped)
                    elif rest < lanes:
                        own = flipped + rest * _GATHERED
                        _last_panel((lanes - rest) // LANES, panels + rest * depth, depth, weights, k, outputs, own)
                for row in range(0, min(rows, rest + 1), width):
                    own, target = flipped + row * _GATHERED, out + ((first + row) * ldo + o)
                    own_width = width if row < rest else lanes - rest
                    _put(own, own_width, min(own_width, rows - row), outputs, target, ldo, p > 0)
                if spare and first + rows == t and p + depth == k:
                    few_rows(x + t * k, w + o * k, out + (t * ldo + o), spare, k, outputs, ldo)
