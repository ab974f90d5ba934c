"""Round the float32 activations ``x`` of a quantised product to int8, in the layout that the micro-kernels read.

They are rounded in blocks as long as those of the weights. Each block has a float32 *step*, the real value of one
integer unit. There are two layouts:

- A *long* block is 256 int8. Then come the negated sum of each of the weights' sub-blocks as an int16, and the step.
- A *short* block is 32 int8. Then come their negated sum times the weights' offset as an int32, and the step.
"""

import numpy as np

from kernelfleet.kernels.suite.quantized import Kind
from kernelfleet.kernels.vector import (
    Fixed,
    Ptr,
    Vec,
    convert,
    fixed,
    largest_size,
    load,
    recast,
    rounded,
    store,
    total,
)
from kernelfleet.kernels.vector.jit import helper, inline

#: The byte offsets of the sums and of the step in a long block, and its size.
LONG_SUMS, LONG_STEP, LONG_BYTES = 256, 288, 292
#: The same for a short block.
SHORT_SUM, SHORT_STEP, SHORT_BYTES = 32, 36, 40


def block_bytes(kind: Kind) -> int:
    return SHORT_BYTES if kind.weights == 32 else LONG_BYTES


@inline
def _factor(values: Vec, step: Ptr) -> np.float32:
    """Store a block's step, and return one over it. The step is NaN if any value is not finite."""
    largest = max(largest_size(values), np.float32(1e-30))
    recast(step, np.float32)[0] = largest / np.float32(127) + total(values * 0.0)
    return np.float32(127) / largest


@inline
def _long_block(x: Ptr, target: Ptr, sub_block: int) -> None:
    factor, sums = _factor(load(x, 256), target + LONG_STEP), recast(target + LONG_SUMS, np.int16)
    for j in range(8):
        first, second = rounded(load(x + 32 * j, 16) * factor), rounded(load(x + (32 * j + 16), 16) * factor)
        store(target + 32 * j, convert(first, np.int8))
        store(target + (32 * j + 16), convert(second, np.int8))
        if sub_block == 32:
            sums[j] = -total(first + second)
        else:
            sums[2 * j], sums[2 * j + 1] = -total(first), -total(second)


@inline
def _short_block(x: Ptr, target: Ptr, offset: int) -> None:
    values = load(x, 32)
    whole = rounded(values * _factor(values, target + SHORT_STEP))
    store(target, convert(whole, np.int8))
    recast(target + SHORT_SUM, np.int32)[0] = -offset * total(whole)


@helper
def quantize(rounding: Fixed, x: Ptr, blocks: int, target: Ptr) -> None:
    """Round some blocks of ``x`` into ``target``. ``rounding`` is the kind's weights, sub-block and offset."""
    for b in range(blocks):
        if fixed(rounding, 0) == 32:
            _short_block(x + 32 * b, target + SHORT_BYTES * b, fixed(rounding, 2))
        else:
            _long_block(x + 256 * b, target + LONG_BYTES * b, fixed(rounding, 1))
