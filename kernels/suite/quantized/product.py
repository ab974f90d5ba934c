"""These loops compute ``out[t, n] = x[t, k]·w[n, k]ᵀ`` on GGUF's quantised weights, around `micro`'s kernels.

They follow those of `gemm.frame`, with the weights as B:

    for each block of rows of x:        rounded to int8
        for each panel of weights:      interleaved now, unless that was done beforehand; the next is prefetched
            for each strip of rows:     one tile of the output, over all of k

A *panel* is `COLUMNS` rows of weights, interleaved. A *strip* is a few rows of ``x``, and a *tile* is their product.
``blocks`` counts the quantised blocks along k, and ``ldo`` is the row stride of ``out``. ``ahead`` is where to
prefetch, and it moves on by ``pace`` bytes for each block. If ``pace`` is zero, `_next_chunk` says where instead.
``reading`` is `UNPACKED`, or else says how packed weights are prefetched for one or two rows: `STREAMED`, or that many
bytes ahead.

A *kind* is a block format. ``layout`` is four compile-time constants: ggml's number for the kind, the bytes in a block
of weights, the bytes in a block of rounded ``x``, and the rows of a strip.
"""

import functools
from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.threaded import across_threads, row_stride
from kernelfleet.kernels.suite.quantized import Kind, activations
from kernelfleet.kernels.suite.quantized.activations import quantize
from kernelfleet.kernels.suite.quantized.micro import STREAMS, add_block
from kernelfleet.kernels.suite.quantized.panels import pack_panel
from kernelfleet.kernels.suite.quantized.words import COLUMNS
from kernelfleet.kernels.vector import (
    REGISTERS,
    Fixed,
    Ptr,
    address,
    aligned,
    as_fixed,
    fixed,
    load,
    on_stack,
    pointer,
    recast,
    splat,
    store,
)
from kernelfleet.kernels.vector.arrays import empty_aligned
from kernelfleet.kernels.vector.jit import helper, inline, kernel

#: The default numbers of rows of ``x`` in a strip, and in a block of rows.
ROWS, BLOCK_ROWS = 8 if REGISTERS == 32 else 4, 256
#: The floats that are set aside for a tile, which is enough for 16 rows.
_MOST_SUMS = 16 * COLUMNS
#: When ``x`` has one or two rows, packed weights are read only once, and are prefetched in chunks of this many bytes.
#: It is not a power of two, so that a chunk's streams fall in different cache sets.
_CHUNK = 68 << 10
UNPACKED, STREAMED = -1, 0


@inline
def _next_chunk(weights: Ptr) -> tuple[Ptr, int, int]:
    """Return the ``ahead`` argument of `add_block`.

    While one chunk of weights is read in order, the next is prefetched as `STREAMS` equal pieces that advance together.
    """
    done = np.int64(np.uint64(address(weights)) % np.uint64(_CHUNK))
    return weights + (_CHUNK - done + done // STREAMS), _CHUNK // STREAMS, 64


@helper
def _tile(shape: Fixed, panel: Ptr, x: Ptr, blocks: int, out: Ptr, ldo: int, width: int, ahead: Ptr, pace: int) -> None:
    """Compute one tile, and store its first ``width`` columns. ``shape`` is a layout with this tile's own rows."""
    rows, sums = fixed(shape, 3), on_stack(np.float32, _MOST_SUMS)
    for row in range(rows):
        store(sums + row * COLUMNS, splat(np.float32(0), COLUMNS))
    for b in range(blocks):
        weights, own = panel + b * fixed(shape, 1) * COLUMNS, x + b * fixed(shape, 2)
        wanted = (ahead + b * pace, 64, 64 * STREAMS)
        if rows <= 2 and pace == 0:
            wanted = _next_chunk(weights)
        add_block(fixed(shape, 0), rows, weights, own, blocks * fixed(shape, 2), sums, wanted)
    for row in range(rows):
        if width == COLUMNS:
            store(out + row * ldo, load(sums + row * COLUMNS, COLUMNS))
        else:
            for column in range(width):
                out[row * ldo + column] = sums[row * COLUMNS + column]


@helper
def _strips(
    layout: Fixed, panel: Ptr, x: Ptr, t: int, blocks: int, target: Any, ahead: Ptr, columns_ahead: int
) -> None:
    """Multiply one panel by all ``t`` rows of ``x``, a strip at a time.

    Between them, the strips prefetch ``columns_ahead`` rows of weights, starting at ``ahead``.
    ``target`` is where the output starts, the pitch of its rows, and how many of the panel's columns it has.
    """
    number, size, x_size, tall = fixed(layout, 0), fixed(layout, 1), fixed(layout, 2), fixed(layout, 3)
    strips = t // tall + (t % tall + 1) // 2
    pace, row, (out, ldo, width) = size * columns_ahead // strips, 0, target
    while row < t:
        rest = (panel, x + row * blocks * x_size, blocks, out + row * ldo, ldo, width, ahead, pace)
        if row + tall <= t:
            _tile(as_fixed((number, size, x_size, tall)), *rest)
            row += tall
        elif row + 2 <= t:
            _tile(as_fixed((number, size, x_size, 2)), *rest)
            row += 2
        else:
            _tile(as_fixed((number, size, x_size, 1)), *rest)
            row += 1
        ahead += blocks * pace


@helper
def _multiply(
    layout: Fixed,
    rounding: Fixed,
    reading: int,
    block_rows: int,
    x: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    space: np.ndarray,
) -> None:
    (t, k), n, row_bytes, ldo = x.shape, out.shape[1], weights.shape[1], row_stride(out)
    blocks, spare_panel = row_bytes // fixed(layout, 1), aligned(space)
    rounded = recast(spare_panel + row_bytes * COLUMNS, np.int8)
    for first in range(0, t, block_rows):
        rows = min(block_rows, t - first)
        quantize(rounding, pointer(x) + first * k, rows * blocks, rounded)
        for column in range(0, n, COLUMNS):
            width, panel = min(COLUMNS, n - column), pointer(weights) + column * row_bytes
            target = (pointer(out) + (first * ldo + column), ldo, width)
            if reading != UNPACKED and rows <= 2:
                ahead, columns_ahead = panel + reading, 0 if reading == STREAMED else COLUMNS
            elif reading != UNPACKED:
                ahead, columns_ahead = panel + row_bytes * COLUMNS, COLUMNS
            else:
                pack_panel(layout, panel, width, blocks, spare_panel)
                panel, ahead, columns_ahead = spare_panel, panel + row_bytes * COLUMNS * 7 // 4, COLUMNS // 4
            _strips(layout, panel, rounded, rows, blocks, target, ahead, columns_ahead)


@functools.cache
def product_of(kind: Kind, rows: int = 0, block_rows: int = BLOCK_ROWS) -> Any:
    """Return the kernel ``multiply(x, weights, out, reading)`` for one kind. `pack` makes packed weights.

    ``rows`` is the rows of a strip, or 0 for this CPU's default. ``block_rows`` is the rows of ``x`` that are rounded
    at a time.
    """
    number, size, x_size, rows = kind.number, kind.bytes, activations.block_bytes(kind), rows or ROWS
    length, sub_block, offset = kind.weights, kind.sub_block, kind.offset

    @kernel
    def multiply(x: np.ndarray, weights: np.ndarray, out: np.ndarray, reading: int) -> None:
        row_bytes = weights.shape[1]
        space = np.empty(64 + row_bytes * COLUMNS + min(len(x), block_rows) * row_bytes // size * x_size, np.uint8)
        rounding = as_fixed((length, sub_block, offset))
        _multiply(as_fixed((number, size, x_size, rows)), rounding, reading, block_rows, x, weights, out, space)

    return multiply


@functools.cache
def threaded_product_of(kind: Kind) -> Any:
    """Return `product_of` on all of numba's threads. Each rounds the rows of ``x`` that it needs."""
    return across_threads(product_of(kind), rows_each=BLOCK_ROWS // 2)


@kernel
def _pack(layout: Fixed, blocks: np.ndarray, panels: np.ndarray) -> None:
    n, row_bytes = blocks.shape
    for column in range(0, n, COLUMNS):
        source, panel = pointer(blocks) + column * row_bytes, pointer(panels) + column * row_bytes
        pack_panel(layout, source, min(COLUMNS, n - column), row_bytes // fixed(layout, 1), panel)


def pack(blocks: np.ndarray, kind: Kind) -> np.ndarray:
    """Return rows of blocks as panels, in an array with the same row length and a whole number of panels."""
    panels = empty_aligned((-(-len(blocks) // COLUMNS) * COLUMNS, blocks.shape[1]), np.uint8)
    _pack(Fixed(kind.number, kind.bytes), blocks, panels)
    return panels
