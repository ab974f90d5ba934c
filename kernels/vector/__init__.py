"""Explicit SIMD for numba: vectors, raw pointers and register tiles, from one source for every instruction set.

A vector may be wider than a register; LLVM splits it. Lane counts must be compile-time constants. Nothing here
checks bounds.
"""

from kernelfleet.kernels.vector.lanes import bitcast, convert, fma, opaque, scalar_only, shuffle, splat, total
from kernelfleet.kernels.vector.memory import (
    address,
    aligned,
    fence,
    load,
    load_first,
    pointer,
    prefetch,
    recast,
    store,
    stream,
)
from kernelfleet.kernels.vector.target import FEATURES, LANES, REGISTERS
from kernelfleet.kernels.vector.tiles import (
    add_tiles,
    dot_tile,
    load_rows,
    load_rows_first,
    load_transposed,
    repeat,
    store_rows,
    store_totals,
)
from kernelfleet.kernels.vector.values import Ptr, Tile, Vec

__all__ = [
    "FEATURES",
    "LANES",
    "REGISTERS",
    "Ptr",
    "Tile",
    "Vec",
    "add_tiles",
    "address",
    "aligned",
    "bitcast",
    "convert",
    "dot_tile",
    "fence",
    "fma",
    "load",
    "load_first",
    "load_rows",
    "load_rows_first",
    "load_transposed",
    "opaque",
    "pointer",
    "prefetch",
    "recast",
    "repeat",
    "scalar_only",
    "shuffle",
    "splat",
    "store",
    "store_rows",
    "store_totals",
    "stream",
    "total",
]
