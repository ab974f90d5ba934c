"""Explicit SIMD for numba: vectors, raw pointers and register tiles, from one source for every instruction set.

A vector may be wider than a register; LLVM splits it. Lane counts must be compile-time constants. Nothing here
checks bounds.
"""

from kernelfleet.kernels.vector.constants import Fixed, fixed
from kernelfleet.kernels.vector.dots import dot_bytes, dot_pairs
from kernelfleet.kernels.vector.lanes import (
    bitcast,
    concatenate,
    convert,
    fma,
    from_half,
    largest_size,
    look_up,
    opaque,
    rounded,
    scalar_only,
    shuffle,
    splat,
    total,
    vector_of,
)
from kernelfleet.kernels.vector.memory import (
    address,
    aligned,
    copy_bytes,
    fence,
    load,
    on_stack,
    pointer,
    prefetch,
    recast,
    store,
    stream,
    zero_bytes,
)
from kernelfleet.kernels.vector.target import FEATURES, LANES, REGISTERS
from kernelfleet.kernels.vector.tiles import (
    add_tiles,
    dot_tile,
    keep,
    load_rows,
    load_rows_first,
    load_transposed,
    repeat,
    store_rows,
    store_totals,
)
from kernelfleet.kernels.vector.values import Ptr, Vec

__all__ = [
    "FEATURES",
    "LANES",
    "REGISTERS",
    "Fixed",
    "Ptr",
    "Vec",
    "add_tiles",
    "address",
    "aligned",
    "bitcast",
    "concatenate",
    "convert",
    "copy_bytes",
    "dot_bytes",
    "dot_pairs",
    "dot_tile",
    "fence",
    "fixed",
    "fma",
    "from_half",
    "keep",
    "largest_size",
    "load",
    "load_rows",
    "load_rows_first",
    "load_transposed",
    "look_up",
    "on_stack",
    "opaque",
    "pointer",
    "prefetch",
    "recast",
    "repeat",
    "rounded",
    "scalar_only",
    "shuffle",
    "splat",
    "store",
    "store_rows",
    "store_totals",
    "stream",
    "total",
    "vector_of",
    "zero_bytes",
]
