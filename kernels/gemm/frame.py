"""These loops, called the frame, compute ``C[m, n] = A[m, k]·B[n, k]ᵀ`` around any micro-kernel.

    for each block of B (block_columns × block_words):   packed into panels, kept in L2
        for each strip of A (rows × block_words):        copied, kept in L1
            for each panel:                              one tile of C

An `Engine` gives the micro-kernel and the block sizes. A *word* is 32 bits of an operand, and holds ``group`` elements
that are adjacent along k. A *strip* is a few rows of A, a *panel* is a few rows of B transposed, and a *tile* is their
product. ``lda``, ``ldb`` and ``ldc`` are row strides in elements, as in BLAS.

Both copies widen the operands if need be and pad partial edges with zeros, so a micro-kernel only sees whole tiles.
Reading A in place would save a copy, but rows 4096 floats apart share cache sets, which costs more.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.engine import PITCH, Engine
from kernelfleet.kernels.gemm.threaded import row_stride
from kernelfleet.kernels.vector import (
    LANES,
    Ptr,
    Vec,
    aligned,
    load,
    load_transposed,
    pointer,
    prefetch,
    recast,
    store,
    store_rows,
)
from kernelfleet.kernels.vector.jit import helper, inline

#: The elements that each step of a copying loop moves.
_COPY = 4 * LANES


@dataclass(frozen=True)
class Frame:
    """Jitted helpers for one engine. ``scratch`` is 64-byte aligned and holds ``scratch_words`` of the result type."""

    #: ``multiply(a, b, c, m, n, k, ldc, scratch)``: rows of A and B are ``k`` long and contiguous, and k > 0.
    multiply: Any
    #: ``pack(b, n, k, packed, scratch)``: all of B, in the order in which ``multiply_packed`` reads it.
    pack: Any
    #: ``multiply_packed(a, packed, c, m, n, k, ldc, scratch)``
    multiply_packed: Any
    scratch_words: int


@inline
def round_up(value: int, multiple: int) -> int:
    return (value + multiple - 1) // multiple * multiple


@inline
def _unchanged(vector: Vec) -> Vec:
    return vector


def _stager(operand: type[np.generic], widen: Any, define: Any) -> Any:
    """Return a helper that copies rows into a strip, converts them with ``widen`` if given, and pads with zeros.

    ``define`` is the decorator that compiles it: `helper` or `inline`.
    """
    group, convert = 4 // np.dtype(operand).itemsize, widen or _unchanged

    @define
    def stage(source: Ptr, stride: int, rows: int, count: int, strip: Ptr, height: int, words: int) -> None:
        """Copy ``rows × count`` elements into a strip of ``height × words`` words."""
        for row in range(height):
            origin, target = source + row * stride, recast(strip + row * PITCH, operand)
            filled = count if row < rows else 0
            i = 0
            while i + _COPY <= filled:
                store(target + i, convert(load(origin + i, _COPY)))
                i += _COPY
            if 0 < i < filled:  # The last vector overlaps the one before it.
                store(target + (filled - _COPY), convert(load(origin + (filled - _COPY), _COPY)))
                i = filled
            while i < filled:
                store(target + i, convert(load(origin + i, 1)))
                i += 1
            for i in range(filled, words * group):
                target[i] = 0

    return stage


def frame(engine: Engine, flatten: bool = False) -> Frame:
    """Build the loops for an engine.

    ``flatten`` inlines everything, so that a shape that is constant in the caller is constant throughout.
    """
    define = inline if flatten else helper
    tile, rows, columns, step, result = engine.tile, engine.rows, engine.columns, engine.step, engine.result
    block_words, block_columns, b_is_words = engine.block_words, engine.block_columns, engine.widen_b is None
    group = 4 // np.dtype(engine.operand).itemsize
    stage_a = _stager(engine.operand, engine.widen_a, define)
    stage_b = stage_a if engine.widen_b is engine.widen_a else _stager(engine.operand, engine.widen_b, define)
    has_half, half_tile = engine.half_tile is not None, engine.half_tile or tile
    arrange = engine.arrange_b or _unchanged
    # Offsets in the scratch space, in words. It holds a strip, then a spare tile for C's edges, then B's panels.
    edge_at = max(rows, LANES) * PITCH
    panels_at = edge_at + round_up.py_func(rows * columns, 16)

    @inline
    def depth(k: int) -> int:
        """Elements along k in each block: equal blocks, so that the last is no sliver."""
        blocks = (k + block_words * group - 1) // (block_words * group)
        return round_up((k + blocks - 1) // blocks, 32 * group)

    @inline
    def in_words(count: int) -> int:
        return round_up(count, step * group) // group

    @define
    def pack_block(b: Ptr, ldb: int, n: int, count: int, panels: Ptr, scratch: Ptr) -> None:
        words = in_words(count)
        in_place = b_is_words and count == words * group and ldb % group == 0
        for j in range(0, round_up(n, columns), LANES):
            source, stride = recast(b + j * ldb, result), ldb // group
            if not in_place or j + LANES > n:
                stage_b(b + j * ldb, ldb, n - j, count, scratch, LANES, words)
                source, stride = scratch, PITCH
            target = panels + j // columns * columns * words + j % columns
            for word in range(0, words, 4):
                store_rows(target + word * columns, columns, arrange(load_transposed(source + word, stride, LANES)))

    @define
    def multiply_block(
        a: Ptr, lda: int, m: int, count: int, panels: Ptr, n: int, c: Ptr, ldc: int, add: bool, strip: Ptr
    ) -> None:
        words, edge = in_words(count), strip + edge_at
        for i in range(0, m, rows):
            height = min(rows, m - i)
            stage_a(a + i * lda, lda, height, count, strip, rows, words)
            fetched = 0
            for j in range(0, n, columns):
                # The first tiles each prefetch two rows of the next strip, so that loading A overlaps the arithmetic.
                ahead = further = strip
                if fetched < rows:
                    ahead = recast(a + (i + rows + fetched) * lda, result)
                    further = recast(a + (i + rows + fetched + 1) * lda, result)
                    fetched += 2
                width, corner = min(columns, n - j), c + i * ldc + j
                whole = height == rows and width == columns
                target, pitch = (corner, ldc) if whole else (edge, columns)
                for row in range(rows):
                    for line in range(0, columns, 16):
                        prefetch(corner + (row * ldc + line))
                if has_half and 2 * width <= columns:
                    half_tile(strip, panels + j * words, words, target, pitch, False, ahead, further)
                else:
                    tile(strip, panels + j * words, words, target, pitch, add and whole, ahead, further)
                if not whole:
                    for row in range(height):
                        done, kept = edge + row * columns, corner + row * ldc
                        for column in range(width):
                            kept[column] = done[column] + kept[column] if add else done[column]

    @inline
    def multiply(a: Ptr, b: Ptr, c: Ptr, m: int, n: int, k: int, ldc: int, scratch: Ptr) -> None:
        panels, deep = scratch + panels_at, depth(k)
        for j in range(0, n, block_columns):
            width = min(block_columns, n - j)
            for p in range(0, k, deep):
                count = min(deep, k - p)
                pack_block(b + j * k + p, k, width, count, panels, scratch)
                multiply_block(a + p, k, m, count, panels, width, c + j, ldc, p > 0, scratch)

    @inline
    def pack(b: Ptr, n: int, k: int, packed: Ptr, scratch: Ptr) -> None:
        deep = depth(k)
        for j in range(0, n, block_columns):
            width = min(block_columns, n - j)
            for p in range(0, k, deep):
                count = min(deep, k - p)
                pack_block(b + j * k + p, k, width, count, packed, scratch)
                packed += round_up(width, columns) * in_words(count)

    @inline
    def multiply_packed(a: Ptr, packed: Ptr, c: Ptr, m: int, n: int, k: int, ldc: int, scratch: Ptr) -> None:
        deep = depth(k)
        for j in range(0, n, block_columns):
            width = min(block_columns, n - j)
            for p in range(0, k, deep):
                count = min(deep, k - p)
                multiply_block(a + p, k, m, count, packed, width, c + j, ldc, p > 0, scratch)
                packed += round_up(width, columns) * in_words(count)

    return Frame(multiply, pack, multiply_packed, panels_at + block_words * block_columns)


@inline
def shape_of(a: np.ndarray, b: np.ndarray) -> tuple[int, int, int]:
    """Return ``(m, n, k)``."""
    return len(a), len(b), a.shape[1]


def on_arrays(engine: Engine, flatten: bool = False) -> Any:
    """Return a helper ``multiply(a, b, out, (m, n, k))`` that takes arrays, and allocates its own scratch space."""
    loops, result = frame(engine, flatten), engine.result
    multiply, words = loops.multiply, loops.scratch_words + 16

    @inline
    def within(a: np.ndarray, b: np.ndarray, out: np.ndarray, shape: Any, space: np.ndarray) -> None:
        multiply(pointer(a), pointer(b), pointer(out), shape[0], shape[1], shape[2], row_stride(out), aligned(space))

    @inline
    def allocating(a: np.ndarray, b: np.ndarray, out: np.ndarray, shape: Any) -> None:
        within(a, b, out, shape, np.empty(words, result))

    return allocating
