"""Dequantise Q4_K weights one at a time: whole blocks, or only the first few of each, as an iterator would.

A block has a 16-byte header, and then eight sub-blocks ``j`` of 32 nibbles ``q``. A weight is
``d·scale·q − dmin·minimum``, with a scale and a minimum for each sub-block. ``q4k/__init__.py`` has the layout.
"""

import numpy as np

from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES, BLOCK_WEIGHTS
from kernelfleet.kernels.vector import Ptr, from_half, load, on_stack, pointer, recast, scalar_only, total
from kernelfleet.kernels.vector.jit import inline, kernel


@inline
def _decode_header(block: Ptr, factors: Ptr) -> None:
    """Store ``factors[j] = d·scale`` and ``factors[8 + j] = dmin·minimum`` for each sub-block ``j``."""
    d, dmin = (
        total(from_half(load(recast(block, np.uint16), 1))),
        total(from_half(load(recast(block + 2, np.uint16), 1))),
    )
    s = block + 4
    for j in range(4):
        factors[j] = d * np.float32(np.int32(s[j] & 63))
        factors[j + 8] = dmin * np.float32(np.int32(s[j + 4] & 63))
        factors[j + 4] = d * np.float32(np.int32((s[j + 8] & 15) | (s[j] >> 6) << 4))
        factors[j + 12] = dmin * np.float32(np.int32((s[j + 8] >> 4) | (s[j + 4] >> 6) << 4))


@inline
def _value(block: Ptr, factors: Ptr, j: int, lane: int) -> np.float32:
    """Return weight number ``lane``, from 0 to 31, of sub-block ``j``."""
    q = block[16 + 32 * (j >> 1) + lane] >> 4 * (j & 1) & 15
    return factors[j] * np.float32(np.int32(q)) - factors[8 + j]


@kernel
def whole(blocks: np.ndarray, out: np.ndarray) -> None:
    scalar_only()
    factors = on_stack(np.float32, 16)
    for b in range(len(blocks)):
        block, target = pointer(blocks) + b * BLOCK_BYTES, pointer(out) + b * BLOCK_WEIGHTS
        _decode_header(block, factors)
        for j in range(8):
            for lane in range(32):
                target[32 * j + lane] = _value(block, factors, j, lane)


@kernel
def iterate(blocks: np.ndarray, k: int, sums: np.ndarray) -> None:
    """Sum each block's first ``k`` weights. The header is decoded once, and then one weight at each step."""
    scalar_only()
    factors = on_stack(np.float32, 16)
    for b in range(len(blocks)):
        block, result = pointer(blocks) + b * BLOCK_BYTES, np.float32(0)
        _decode_header(block, factors)
        for position in range(k):
            result += _value(block, factors, position >> 5, position & 31)
        sums[b] = result
