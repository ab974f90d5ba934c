"""Read the KV cache, which is stored as float32 or float16, as float32."""

import functools
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from kernelfleet.kernels.vector import Ptr, from_half, load, prefetch, recast, store
from kernelfleet.kernels.vector.jit import inline
from kernelfleet.kernels.vector.lanes import emit_from_half
from kernelfleet.kernels.vector.memory import emit_load, emit_load_first
from kernelfleet.kernels.vector.tiles import row_pointers
from kernelfleet.kernels.vector.values import Typed, Vector, primitive

_HALVES_IN_A_CACHE_LINE = 32


@primitive
def _is_half(_: Any, cache: Any) -> Typed:
    """Say whether a pointer's elements have 16 bits. The answer is a constant, so the other branch compiles away."""

    def emit(context: Any, *_: Any) -> Any:
        return context.get_constant(types.boolean, cache.dtype.bitwidth == 16)

    return types.boolean(cache), emit


@inline
def line_length(cache: Ptr) -> int:
    """Return the elements in a cache line."""
    return _HALVES_IN_A_CACHE_LINE if _is_half(cache) else _HALVES_IN_A_CACHE_LINE // 2


def _widened_rows(cache: Any, rows: Any, lanes: Any, load_row: Any) -> tuple[Any, Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = row_pointers(builder, arguments[0], arguments[1], rows.literal_value)
        loaded = [load_row(builder, start, arguments[2]) for start in starts]
        return cgutils.pack_array(
            builder, [emit_from_half(builder, row) if cache.dtype.bitwidth == 16 else row for row in loaded]
        )

    return types.UniTuple(Vector(types.float32, lanes.literal_value), rows.literal_value), emit


@primitive
def floats(_: Any, cache: Any, stride: Any, rows: Any, lanes: Any) -> Typed:
    """Like `vector.load_rows`, with the elements as float32."""
    tile, emit = _widened_rows(
        cache, rows, lanes, lambda builder, start, _: emit_load(builder, start, lanes.literal_value)
    )
    return tile(cache, types.int64, rows, lanes), emit


@primitive
def first_floats(_: Any, cache: Any, stride: Any, count: Any, rows: Any, lanes: Any) -> Typed:
    """Like `vector.load_rows_first`, with the elements as float32."""
    tile, emit = _widened_rows(cache, rows, lanes, functools.partial(emit_load_first, lanes=lanes.literal_value))
    return tile(cache, types.int64, types.int64, rows, lanes), emit


@inline
def as_floats(cache: Ptr, count: int, scratch: Ptr) -> Ptr:
    """Return a float32 pointer to ``count`` elements of the cache.

    A float32 cache is returned as it is. A float16 cache is converted into ``scratch``, which must hold ``count``
    floats. It arrives as uint16, because numba has no float16 on the CPU.
    """
    if not _is_half(cache):
        return recast(cache, np.float32)  # numba types both branches, so both must return a float32 pointer.
    halves = recast(cache, np.uint16)
    vector_end = count - count % _HALVES_IN_A_CACHE_LINE
    for i in range(0, vector_end, _HALVES_IN_A_CACHE_LINE):
        prefetch(halves + (i + count))  # The same place in the next block. A prefetch past the end is harmless.
        store(scratch + i, from_half(load(halves + i, _HALVES_IN_A_CACHE_LINE)))
    for i in range(vector_end, count):
        store(scratch + i, from_half(load(halves + i, 1)))
    return scratch
