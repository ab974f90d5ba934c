"""Round the float32 activations ``x`` of a quantised product to int8, in the layout that the micro-kernels read.

They are rounded in blocks as long as those of the weights. Each block has a float32 *step*, the real value of one
integer unit. There are two layouts:

- A *long* block, for Q4_K and Q6_K weights, is 256 int8. Then come the negated sum of each of the weights' sub-blocks
  as an int16, and the step.
- A *short* block, for Q8_0, has 32 values. With `HAS_QUADS` they are int8, and ``−128 × their sum`` is stored too.
  Otherwise they are int16, the even ones first. The step comes last.
"""

import numpy as np

from kernelfleet.kernels.suite.quantized import Q4_K, Q8_0, Kind
from kernelfleet.kernels.vector import (
    FEATURES,
    Ptr,
    Vec,
    bitcast,
    convert,
    largest_size,
    load,
    recast,
    rounded,
    store,
    total,
)
from kernelfleet.kernels.vector.jit import helper, inline

#: Whether one instruction sums four products of bytes into an int32.
HAS_QUADS = bool(FEATURES & {"avx512_vnni", "avx_vnni", "dotprod"})
#: The byte offsets of the sums and of the step in a long block, and its size.
LONG_SUMS, LONG_STEP, LONG_BYTES = 256, 288, 292
#: The byte offsets of the odd int16 values, of the sum and of the step in a short block, and its size.
SHORT_ODD, SHORT_SUM, SHORT_STEP, SHORT_BYTES = 32, 64, 68, 72
_Q4_K, _Q8_0 = Q4_K.number, Q8_0.number


def block_bytes(kind: Kind) -> int:
    return SHORT_BYTES if kind is Q8_0 else LONG_BYTES


@inline
def _factor(values: Vec, step: Ptr) -> np.float32:
    """Store a block's step, and return one over it. The step is NaN if any value is not finite."""
    largest = max(largest_size(values), np.float32(1e-30))
    recast(step, np.float32)[0] = largest / np.float32(127) + total(values * 0.0)
    return np.float32(127) / largest


@inline
def _long_block(x: Ptr, target: Ptr, number: int) -> None:
    factor, sums = _factor(load(x, 256), target + LONG_STEP), recast(target + LONG_SUMS, np.int16)
    for j in range(8):
        first, second = rounded(load(x + 32 * j, 16) * factor), rounded(load(x + (32 * j + 16), 16) * factor)
        store(target + 32 * j, convert(first, np.int8))
        store(target + (32 * j + 16), convert(second, np.int8))
        if number == _Q4_K:
            sums[j] = -total(first + second)
        else:
            sums[2 * j], sums[2 * j + 1] = -total(first), -total(second)


@inline
def _short_block(x: Ptr, target: Ptr) -> None:
    values = load(x, 32)
    whole = rounded(values * _factor(values, target + SHORT_STEP))
    if HAS_QUADS:
        store(target, convert(whole, np.int8))
        recast(target + SHORT_SUM, np.int32)[0] = -128 * total(whole)
    else:
        pairs = bitcast(convert(whole, np.int8), np.int16)
        store(recast(target, np.int16), pairs << 8 >> 8)
        store(recast(target + SHORT_ODD, np.int16), pairs >> 8)


@helper
def quantize(number: int, x: Ptr, blocks: int, target: Ptr) -> None:
    """Round some blocks of ``x`` into ``target``. ``number`` is ggml's number for the format of the weights."""
    for b in range(blocks):
        if number == _Q8_0:
            _short_block(x + 32 * b, target + SHORT_BYTES * b)
        else:
            _long_block(x + 256 * b, target + LONG_BYTES * b, number)
