"""This int8 micro-kernel for `gemm.frame` is built on Arm's ``smmla``. `Engine` describes its arguments.

``smmla`` multiplies two rows by two columns, eight bytes deep. A *word* is four of those bytes. A register of B holds
two words from each of two columns, and `arrange` puts them so while B is packed. A register of sums holds a 2 × 2
block, so the sums are sorted into rows at the end.
"""

from typing import Any

import numpy as np
from numba.core import cgutils

from kernelfleet.kernels.gemm.engine import COLUMNS, PITCH, ROWS
from kernelfleet.kernels.vector import Ptr, add_tiles, dots, load_rows, prefetch, repeat, splat, store_rows
from kernelfleet.kernels.vector.jit import helper
from kernelfleet.kernels.vector.memory import emit_load
from kernelfleet.kernels.vector.tiles import row_pointers
from kernelfleet.kernels.vector.values import I64, Typed, pick, primitive


def _mixed_in_twos(patterns: tuple[tuple[int, ...], ...]) -> Any:
    """Return an intrinsic that shuffles each pair of vectors in a tuple into a new pair.

    Each pattern makes one new vector, and repeats for every four lanes. In it, 0 to 3 are lanes of the first vector,
    and 4 to 7 are lanes of the second.
    """

    @primitive
    def mix(_: Any, vectors: Any) -> Typed:
        lanes = vectors.dtype.lanes
        orders = [[at + lane % 4 + lane // 4 * lanes for at in range(0, lanes, 4) for lane in one] for one in patterns]

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            old = cgutils.unpack_tuple(builder, arguments[0])
            pairs = zip(old[::2], old[1::2], strict=True)
            return cgutils.pack_array(builder, [pick(builder, *pair, order) for pair in pairs for order in orders])

        return vectors(vectors), emit

    return mix


arrange = _mixed_in_twos(((0, 4, 1, 5), (2, 6, 3, 7)))
_into_rows = _mixed_in_twos(((0, 1, 4, 5), (2, 3, 6, 7)))


@primitive
def _update(_: Any, sums: Any, strip: Any, b: Any) -> Typed:
    """Add the products of two words along k to the sums. ``strip`` points at A's rows, and ``b`` is two vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, halves = iter(cgutils.unpack_tuple(builder, arguments[0])), cgutils.unpack_tuple(builder, arguments[2])
        rows = [emit_load(builder, start, 2) for start in row_pointers(builder, arguments[1], I64(PITCH), ROWS)]
        new = []
        for upper, lower in zip(rows[::2], rows[1::2], strict=True):
            both = pick(builder, upper, lower, [0, 1, 2, 3] * (COLUMNS // 4))
            new += [dots.add_int8_blocks(builder, both, half, next(old)) for half in halves]
        return cgutils.pack_array(builder, new)

    return sums(sums, strip, b), emit


@helper
def tile(strip: Ptr, panel: Ptr, words: int, c: Ptr, ldc: int, add: bool, ahead: Ptr, further: Ptr) -> None:
    sums = repeat(splat(np.int32(0), COLUMNS), ROWS)
    for word in range(0, words, 4):
        prefetch(ahead + word)
        prefetch(further + word)
        sums = _update(sums, strip + word, load_rows(panel + word * COLUMNS, COLUMNS, 2, COLUMNS))
        sums = _update(sums, strip + (word + 2), load_rows(panel + (word + 2) * COLUMNS, COLUMNS, 2, COLUMNS))
    sums = _into_rows(sums)
    store_rows(c, ldc, add_tiles(sums, load_rows(c, ldc, ROWS, COLUMNS)) if add else sums)
