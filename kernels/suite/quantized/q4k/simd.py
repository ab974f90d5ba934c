"""Dequantise Q4_K weights with SIMD.

A block has a 16-byte header, and then eight sub-blocks of 32 nibbles ``q``. A weight is ``d·scale·q − dmin·minimum``,
with a 6-bit scale and minimum for each sub-block; ``q4k/__init__.py`` has the layout. All sixteen of those fields come
out of a few masks on the header's 32-bit words.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES, BLOCK_WEIGHTS
from kernelfleet.kernels.vector import (
    Ptr,
    Vec,
    address,
    bitcast,
    convert,
    fence,
    fma,
    from_half,
    load,
    on_stack,
    pointer,
    prefetch,
    recast,
    shuffle,
    splat,
    store,
    stream,
    vector_of,
)
from kernelfleet.kernels.vector.jit import helper, inline, kernel

#: A larger output is written with non-temporal stores. It will not stay in cache, so reading its lines in order to
#: overwrite them would be a waste.
STREAM_ABOVE_BYTES = 24 << 20


@inline
def _fields(header: Vec) -> Vec:
    """Return eight scales and then eight minimums, a byte each, from the header's four words."""
    low = shuffle(header, header, (1, 3, 2, 3)) >> vector_of(np.uint32, (0, 0, 0, 4))
    high = shuffle(header, header, (1, 1, 2, 2)) >> 2
    low = low & vector_of(np.uint32, (0x3F3F3F3F, 0x0F0F0F0F, 0x3F3F3F3F, 0x0F0F0F0F))
    return bitcast(low | (high & vector_of(np.uint32, (0, 0x30303030, 0, 0x30303030))), np.uint8)


@inline
def _decode_header(block: Ptr, factors: Ptr) -> None:
    """Store each sub-block's ``d·scale`` in ``factors``, and then each one's ``−dmin·minimum``.

    The scales of odd sub-blocks are divided by 16, so that their nibbles, the high ones, need no shift.
    """
    halves = from_half(load(recast(block, np.uint16), 4)) * vector_of(np.float32, (1, -1, 0, 0))
    both = shuffle(halves, halves * 0.0625, (0, 4, 0, 4, 0, 4, 0, 4, 1, 1, 1, 1, 1, 1, 1, 1))
    store(factors, both * convert(convert(_fields(load(recast(block, np.uint32), 4)), np.int32), np.float32))


def _dequantizer(put: Any) -> Any:
    """Return a dequantising loop that stores with ``put``, which is `store` or the non-temporal `stream`."""

    @helper
    def dequantize(blocks: Ptr, count: int, out: Ptr) -> None:
        factors = on_stack(np.float32, 16)
        for b in range(count):
            block, target = blocks + b * BLOCK_BYTES, out + b * BLOCK_WEIGHTS
            _decode_header(block, factors)
            prefetch(block + 8 * BLOCK_BYTES)
            prefetch(block + (8 * BLOCK_BYTES + 64))
            for pair in range(4):
                packed = convert(load(block + (16 + 32 * pair), 32), np.int32)
                own = factors + 2 * pair
                put(target + 64 * pair, fma(convert(packed & 0x0F, np.float32), splat(own[0], 32), splat(own[8], 32)))
                put(
                    target + (64 * pair + 32),
                    fma(convert(packed & 0xF0, np.float32), splat(own[1], 32), splat(own[9], 32)),
                )

    return dequantize


_cached, _streamed = _dequantizer(store), _dequantizer(stream)


@kernel
def whole(blocks: np.ndarray, out: np.ndarray) -> None:
    if 4 * out.size > STREAM_ABOVE_BYTES and address(pointer(out)) % 64 == 0:
        _streamed(pointer(blocks), len(blocks), pointer(out))
        fence()
    else:
        _cached(pointer(blocks), len(blocks), pointer(out))
