"""Pack the weights of a linear layer once, as when a model is loaded, and compute ``out = x·wᵀ`` with them.

The weights are packed into *panels*, each a transposed group of `COLUMNS` rows. The module `panels` has the loops.
"""

import functools
from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.engine import COLUMNS
from kernelfleet.kernels.gemm.outer import pack_panel
from kernelfleet.kernels.gemm.threaded import row_stride
from kernelfleet.kernels.suite.linear.panels import multiply, multiply_few, scratch_floats
from kernelfleet.kernels.vector import Fixed, aligned, as_fixed, pointer
from kernelfleet.kernels.vector.arrays import empty_aligned
from kernelfleet.kernels.vector.jit import helper, kernel

#: The default block sizes: rows of x, floats along k, and panels of weights. A few rows of x of this depth should fit
#: in the L1 cache, and two blocks of weights in the L2.
BLOCK_ROWS, BLOCK_DEPTH, BLOCK_PANELS = 1024, 512, 2


def pack(w: np.ndarray) -> np.ndarray:
    """Return weights as panels, in an array with the same row length and a whole number of panels."""
    panels = empty_aligned((-(-len(w) // COLUMNS) * COLUMNS, w.shape[1]), np.float32)
    _pack_into(w, panels)
    return panels


@kernel
def _pack_into(w: np.ndarray, panels: np.ndarray) -> None:
    n, k = w.shape
    for column in range(0, n, COLUMNS):
        pack_panel(pointer(w) + column * k, k, min(COLUMNS, n - column), k, pointer(panels) + column * k, COLUMNS)


@helper
def _project(blocks: Fixed, x: np.ndarray, panels: np.ndarray, out: np.ndarray, space: np.ndarray) -> None:
    (t, k), n = x.shape, out.shape[1]
    if t < 3:
        multiply_few(pointer(x), pointer(panels), pointer(out), t, k, n, row_stride(out))
    else:
        multiply(blocks, pointer(x), pointer(panels), pointer(out), t, k, n, row_stride(out), aligned(space))


@functools.cache
def projection(block_rows: int = BLOCK_ROWS, block_depth: int = BLOCK_DEPTH, block_panels: int = BLOCK_PANELS) -> Any:
    """Return the kernel ``packed(x, panels, out)`` with these block sizes."""
    pitch = block_depth + 16  # The extra cache line keeps the rows of x out of each other's cache sets.

    @kernel
    def packed(x: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
        blocks = as_fixed((block_rows, block_depth, block_panels, pitch))
        _project(blocks, x, panels, out, np.empty(scratch_floats(blocks, len(x)), np.float32))

    return packed


packed = projection()
