"""These are building blocks for float32 matrix multiplies that sum outer products in registers.

Each step broadcasts a column of A, and multiplies it by a row of B. B is read from *panels*: transposed copies of a few
rows of a matrix, in which the values for one step are adjacent. The block of sums is called a *tile*, and may have any
shape. ``depth`` is a length along k, the axis that is summed over.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from kernelfleet.kernels.vector import LANES, Fixed, Ptr, fixed, load_transposed, prefetch, splat, store, store_rows
from kernelfleet.kernels.vector.jit import helper, inline
from kernelfleet.kernels.vector.lanes import emit_fma
from kernelfleet.kernels.vector.memory import emit_load
from kernelfleet.kernels.vector.tiles import row_pointers
from kernelfleet.kernels.vector.values import I64, Typed, broadcast, primitive


@inline
def equal_parts(length: int, most: int, multiple: int) -> int:
    """Return the size of a part, if ``length`` is cut into the fewest equal parts of at most ``most``.

    The size is then rounded up to ``multiple``. Equal parts avoid a very small last one.
    """
    parts = (length + most - 1) // most
    return ((length + parts - 1) // parts + multiple - 1) // multiple * multiple


@helper
def pack_panel(source: Ptr, stride: int, rows: int, depth: int, panel: Ptr, columns: int) -> None:
    """Transpose ``depth`` floats from each of some rows into ``panel[i * columns + row]``, and pad it with zeros."""
    whole, quads, body = rows - rows % LANES, rows - rows % 4, depth - depth % 4
    for row in range(whole, columns, LANES):
        for i in range(depth):
            store(panel + (i * columns + row), splat(np.float32(0), LANES))
    for row in range(0, whole, LANES):
        for i in range(0, body, 4):
            four = load_transposed(source + (row * stride + i), stride, LANES)
            store_rows(panel + (i * columns + row), columns, four)
    for row in range(whole, quads, 4):
        for i in range(0, body, 4):
            store_rows(panel + (i * columns + row), columns, load_transposed(source + (row * stride + i), stride, 4))
    for row in range(0 if body < depth else quads, rows):
        for i in range(body if row < quads else 0, depth):
            panel[i * columns + row] = source[row * stride + i]


@primitive
def add_outer_product(_: Any, shape: Any, sums: Any, a: Any, lda: Any, b: Any, apart: Any) -> Typed:
    """Add a column of A times a row of each of some panels of B to ``sums``, and return the new sums.

    A's rows are ``lda`` floats apart, and the panels ``apart`` floats. ``shape`` is a `Fixed` of the rows, the columns
    of a panel, and the number of panels. ``sums[row * panels + panel]`` is a vector.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, tile, column, pitch, row, gap = arguments
        new = _emit_step(builder, shape, cgutils.unpack_tuple(builder, tile), column, pitch, row, gap)
        return cgutils.pack_array(builder, new)

    return sums(shape, sums, a, types.int64, b, types.int64), emit


@primitive
def add_unrolled(_: Any, shape: Any, sums: Any, a: Any, lda: Any, b: Any, count: Any) -> Typed:
    """Do as `add_outer_product` does for a constant ``count`` of steps along k, with no loop.

    The columns of A are adjacent. So are the panels of B within a step, and so are the steps.
    """
    columns, panels = shape.values[1:3]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, tile, first_column, pitch, first_row, _ = arguments
        new = cgutils.unpack_tuple(builder, tile)
        for step in range(count.literal_value):
            column, row = builder.gep(first_column, [I64(step)]), builder.gep(first_row, [I64(step * panels * columns)])
            new = _emit_step(builder, shape, new, column, pitch, row, I64(columns))
        return cgutils.pack_array(builder, new)

    return sums(shape, sums, a, types.int64, b, count), emit


def _emit_step(builder: Any, shape: Any, sums: list[Any], a: Any, lda: Any, b: Any, apart: Any) -> list[Any]:
    """Write the instructions of one `add_outer_product`, and return the new sums."""
    (rows, columns, panels), old, new = shape.values[:3], iter(sums), []
    right = [emit_load(builder, start, columns) for start in row_pointers(builder, b, apart, panels)]
    # Each broadcast comes just before its use. If all came first, LLVM would run out of registers.
    for start in row_pointers(builder, a, lda, rows):
        left = broadcast(builder, builder.load(start), columns)
        new += [emit_fma(builder, left, vector, next(old)) for vector in right]
    return new


@inline
def add_outer_products(
    shape: Fixed, sums: Any, a: Ptr, lda: int, step: int, b: Ptr, apart: int, depth: int, ahead: Any, pace: int
) -> Any:
    """Add ``depth`` outer products. The columns of A are ``step`` floats apart, and a panel's rows are adjacent.

    ``shape``, ``lda`` and ``apart`` are as in `add_outer_product`. ``ahead`` is two pointers. Once for every four
    products, both are prefetched and then advanced by ``pace`` elements.
    """
    columns, (first, second) = fixed(shape, 1), ahead
    for _ in range(depth >> 2):
        prefetch(first)
        prefetch(second)
        sums = add_outer_product(shape, sums, a, lda, b, apart)
        sums = add_outer_product(shape, sums, a + step, lda, b + columns, apart)
        sums = add_outer_product(shape, sums, a + 2 * step, lda, b + 2 * columns, apart)
        sums = add_outer_product(shape, sums, a + 3 * step, lda, b + 3 * columns, apart)
        a, b, first, second = a + 4 * step, b + 4 * columns, first + pace, second + pace
    for _ in range(depth & 3):
        sums = add_outer_product(shape, sums, a, lda, b, apart)
        a, b = a + step, b + columns
    return sums
