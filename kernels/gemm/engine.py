"""An `Engine` holds what varies between matrix multiplies: a micro-kernel, its operand format and its block sizes.

`frame` puts the same loops around any engine, to compute ``C[m, n] = A[m, k]·B[n, k]ᵀ``. In both files:

- A *word* is 32 bits of an operand: one float, two 16-bit numbers or four bytes, adjacent along k.
- A *strip* is a copy of a few rows of A, each `PITCH` words from the next.
- A *panel* is a few rows of B, transposed so that each vector lane works on one column of C.
- A *tile* is the block of C that a strip and a panel give. The micro-kernel keeps it in registers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core import cgutils

from kernelfleet.kernels.vector import (
    LANES,
    REGISTERS,
    Ptr,
    add_tiles,
    load,
    load_rows,
    prefetch,
    repeat,
    splat,
    store_rows,
)
from kernelfleet.kernels.vector.jit import helper
from kernelfleet.kernels.vector.lanes import emit_fma
from kernelfleet.kernels.vector.tiles import row_pointers
from kernelfleet.kernels.vector.values import I64, Typed, broadcast, primitive

#: The most words along k that are handled at a time.
BLOCK_WORDS = 512
#: Words from one row of a strip to the next. The extra cache line keeps the rows out of each other's cache sets.
PITCH = BLOCK_WORDS + 16
#: The size of a tile. Its sums fill the registers, except for one row of a panel, one broadcast word of A, and a spare.
ROWS, COLUMNS = 6, (4 if REGISTERS == 32 else 2) * LANES


@dataclass(frozen=True)
class Engine:
    """A micro-kernel, and how its operands must be laid out.

    ``tile(strip, panel, words, c, ldc, add, ahead, further)`` multiplies a strip of A, ``strip[row * PITCH + word]``,
    by a panel of B, ``panel[word * columns + column]``. It stores the product in C, whose rows are ``ldc`` elements
    apart, or with ``add`` adds it there. Meanwhile it may prefetch ``words`` words from each of ``ahead`` and
    ``further``.
    """

    tile: Any
    #: The type of C's elements. Packing also copies words as this type, whatever they hold.
    result: type[np.generic]
    #: The type of the numbers within a word.
    operand: type[np.generic]
    #: Helpers that convert a vector of A's and of B's elements to ``operand``, where they differ from it.
    widen_a: Any = None
    widen_b: Any = None
    #: A helper that reorders four words of some columns of B, if ``tile`` wants them in another order.
    arrange_b: Any = None
    #: ``tile`` for only the first half of a panel's columns, which a narrow last panel is given if there is one.
    half_tile: Any = None
    #: The size of the tile that the micro-kernel computes.
    rows: int = ROWS
    columns: int = COLUMNS
    #: ``tile`` consumes words in multiples of this.
    step: int = 4
    #: The size of the block of B that is packed at a time, in words along k and in columns of C. The block should fill
    #: about half of the L2 cache.
    block_words: int = BLOCK_WORDS
    block_columns: int = 256 if LANES == 16 else 128


def vector_tile(multiply_add: Callable[..., Any], result: type[np.generic], width: int = COLUMNS) -> Any:
    """Return a micro-kernel built on one instruction, which ``multiply_add(builder, a_words, b_words, sums)`` emits."""

    @primitive
    def update(_: Any, sums: Any, strip: Any, b: Any) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            starts = row_pointers(builder, arguments[1], I64(PITCH), ROWS)
            new = [
                multiply_add(builder, broadcast(builder, builder.load(start), width), arguments[2], old)
                for start, old in zip(starts, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
            ]
            return cgutils.pack_array(builder, new)

        return sums(sums, strip, b), emit

    @helper
    def tile(strip: Ptr, panel: Ptr, words: int, c: Ptr, ldc: int, add: bool, ahead: Ptr, further: Ptr) -> None:
        sums = repeat(splat(result(0), width), ROWS)
        for quad in range(words >> 2):
            word = 4 * quad
            prefetch(ahead + word)
            prefetch(further + word)
            a, b = strip + word, panel + word * COLUMNS
            sums = update(sums, a, load(b, width))
            sums = update(sums, a + 1, load(b + COLUMNS, width))
            sums = update(sums, a + 2, load(b + 2 * COLUMNS, width))
            sums = update(sums, a + 3, load(b + 3 * COLUMNS, width))
        if add:
            sums = add_tiles(sums, load_rows(c, ldc, ROWS, width))
        store_rows(c, ldc, sums)

    return tile


F32 = Engine(vector_tile(emit_fma, np.float32), np.float32, np.float32)
