"""This is the tuned kernel for a linear layer, ``out[t, o] = Σ x[t, i]·w[o, i]``, on weights that are not packed.

A BLAS packs both operands before it multiplies, and for the few rows of an inference batch, packing the weights costs
as much as using them. This kernel reads the weights in place. It gives many rows of ``x`` to `in_lanes`, which puts one
in each vector lane, and a few to `dot_tiles`. A *tile* is the block of outputs that is summed in registers.
"""

import functools
from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.threaded import across_threads, row_stride
from kernelfleet.kernels.suite.linear import in_lanes
from kernelfleet.kernels.suite.linear.dot_tiles import few_rows
from kernelfleet.kernels.vector import LANES, REGISTERS, Fixed, aligned, as_fixed, pointer
from kernelfleet.kernels.vector.jit import helper, inline, kernel

#: The defaults for `in_lanes`: a tile's width in vector registers, and the most rows and KiB in a block of x. A block
#: should fill about half of the L2 cache.
REGISTERS_ACROSS, BLOCK_ROWS, BLOCK_KIB = (4, 128, 512) if LANES == 16 else (4 if REGISTERS == 32 else 2, 64, 192)
#: For up to this many rows of x, `dot_tiles` is faster than `in_lanes`, unless k is very small.
_MOST_AS_DOTS = 12 if LANES >= 8 else 0
_multiply, _scratch_floats, _TALLEST = in_lanes.multiply, in_lanes.scratch_floats, in_lanes.TALLEST


@inline
def _rows_in_lanes(t: int, k: int, n: int) -> int:
    """Return how many rows of ``x`` go to `in_lanes`. The rest go to `dot_tiles`.

    A register costs the same however few of its lanes have a row, so a few left over are cheaper as dot products.
    """
    if t <= _MOST_AS_DOTS and k >= 128:
        return 0
    spare = t % LANES
    most_spare = 3 * LANES // 4
    if LANES == 8 and t > _MOST_AS_DOTS:  # On Zen 3, dot products gain little or lose with more spare rows.
        most_spare = 4 if t > 3 * LANES else 2
    return 0 if n < _TALLEST else t - spare if t < 4 * LANES and spare <= most_spare else t


@helper
def _project(
    tile: Fixed, blocks: Fixed, x: np.ndarray, w: np.ndarray, out: np.ndarray, many: int, space: np.ndarray
) -> None:
    shape = (many, x.shape[1], len(w), row_stride(out))
    _multiply(tile, blocks, pointer(x), pointer(w), pointer(out), shape, len(x) - many, aligned(space))


@functools.cache
def projection(registers: int = 0, block_rows: int = 0, block_kib: int = 0) -> Any:
    """Return the kernel ``simd(x, w, out)`` with this tile width and these block sizes. Zero means the default."""
    registers, block_rows, block_kib = registers or REGISTERS_ACROSS, block_rows or BLOCK_ROWS, block_kib or BLOCK_KIB
    tall = min(_TALLEST, REGISTERS * 3 // 4 // registers)
    sums, block_floats = tall * registers, 256 * block_kib

    @kernel
    def simd(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
        (t, k), n, ldo = x.shape, len(w), row_stride(out)
        many, blocks = _rows_in_lanes(t, k, n), as_fixed((block_rows, block_floats))
        if many:
            space = np.empty(_scratch_floats(blocks, many, k), np.float32)
            _project(as_fixed((tall, LANES, registers, sums)), blocks, x, w, out, many, space)
        else:
            few_rows(pointer(x), pointer(w), pointer(out), t, k, n, ldo)

    return simd


simd = projection()
# If threads divide the weights, each must pack all of x. So they divide x instead, if it has at least a block of rows
# for each thread.
threads = across_threads(simd, rows_each=BLOCK_ROWS)
