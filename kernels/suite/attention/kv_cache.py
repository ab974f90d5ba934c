"""Read a block of the KV cache, which is stored as float32 or float16, as float32."""

from typing import Any

import numpy as np
from numba import types

from kernelfleet.kernels.vector import Ptr, from_half, load, prefetch, recast, store
from kernelfleet.kernels.vector.jit import inline
from kernelfleet.kernels.vector.values import Typed, primitive

_HALVES_IN_A_CACHE_LINE = 32


@primitive
def _is_half(_: Any, cache: Any) -> Typed:
    """Say whether a pointer's elements have 16 bits. The answer is a constant, so the other branch compiles away."""

    def emit(context: Any, *_: Any) -> Any:
        return context.get_constant(types.boolean, cache.dtype.bitwidth == 16)

    return types.boolean(cache), emit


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
