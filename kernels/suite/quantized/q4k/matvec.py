"""Multiply a matrix of Q4_K weights by a vector without dequantising it, as inference does.

``q4k/__init__.py`` describes a block of weights: its factors ``d`` and ``dmin``, and eight sub-blocks ``j`` of 32
nibbles ``q``, each with a scale and a minimum. The vector, or *activations*, is rounded to int8 in blocks of 256. Each
of those has a *step* ``dx``, the real value of one integer unit. For one block of weights,

    Σ w·x = d·dx · Σ_j scale_j · (Σ q·x)_j  −  dmin·dx · Σ_j minimum_j · (Σ x)_j

where the inner sums are integers and ``(Σ x)_j`` is worked out once for all rows. We choose the layout of the
activations, so both halves of a sub-block are put in the same lanes. They then add up in int16, which halves the work
of widening. The *low* and *high* lanes are the two 128-bit halves of a 256-bit vector.
"""

import numpy as np

from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES, BLOCK_WEIGHTS
from kernelfleet.kernels.vector import (
    Ptr,
    Vec,
    aligned,
    bitcast,
    concatenate,
    convert,
    dot_bytes,
    dot_pairs,
    fma,
    from_half,
    largest_size,
    load,
    look_up,
    pointer,
    prefetch,
    recast,
    rounded,
    shuffle,
    splat,
    store,
    total,
    vector_of,
)
from kernelfleet.kernels.vector.jit import helper, inline, kernel

#: The byte offsets of the sums and of ``dx`` in a block of activations, and its size. It holds 256 int8, then the
#: negated sum of each sub-block as eight int32 (each fits in its low 16 bits), and then ``dx``.
_SUMS, _STEP, _ACTIVATION_BYTES = 256, 288, 320


@helper
def _quantize(x: Ptr, blocks: int, activations: Ptr) -> None:
    """Round some blocks of ``x`` to int8, and store them in the layout that `_block` reads."""
    for b in range(blocks):
        source, target = x + b * BLOCK_WEIGHTS, activations + b * _ACTIVATION_BYTES
        largest = max(largest_size(load(source, BLOCK_WEIGHTS)), np.float32(1e-30))
        factor = np.float32(127) / largest
        for j in range(8):
            # Sub-blocks 0 and 1 of every four sit in the low lanes, and 2 and 3 in the high lanes: see `_half`.
            high = j >> 1 & 1
            place = target + (128 * (j >> 2) + 64 * (j & 1) + 16 * high)
            first, second = (
                rounded(load(source + 32 * j, 16) * factor),
                rounded(load(source + (32 * j + 16), 16) * factor),
            )
            store(place + 32 * (1 - high), convert(first, np.int8))
            store(place + 32 * high, convert(second, np.int8))
            recast(target + _SUMS, np.int32)[j] = -total(first + second)
        recast(target + _STEP, np.float32)[0] = largest / np.float32(127)


@inline
def _half(qs: Ptr, x: Ptr, low_scales: Vec, high_scales: Vec) -> Vec:
    """Return the scaled integer dot products of half a block, which is four sub-blocks, as eight partial sums.

    Their 64 bytes ``qs`` are four quarters: a and b hold sub-blocks 0 and 1, and c and d hold 2 and 3. ``inner`` is b
    and c, and ``outer`` is a and d. The two sets of scales are for the low nibbles and for the high nibbles.
    """
    words = recast(qs, np.uint64)
    inner, outer = load(words + 2, 4), shuffle(load(words, 4), load(words + 4, 4), (0, 1, 6, 7))
    low = dot_bytes(bitcast(inner, np.uint8) & 15, load(x, 32)) + dot_bytes(
        bitcast(outer, np.uint8) & 15, load(x + 32, 32)
    )
    high = dot_bytes(bitcast(inner >> 4, np.uint8) & 15, load(x + 64, 32))
    high += dot_bytes(bitcast(outer >> 4, np.uint8) & 15, load(x + 96, 32))
    return dot_pairs(low, bitcast(low_scales, np.int16)) + dot_pairs(high, bitcast(high_scales, np.int16))


@inline
def _spread(fields: Vec, low: int, high: int) -> Vec:
    """Return byte ``low`` of ``fields`` in each int16 of the low lanes, and byte ``high`` in the high lanes."""
    return look_up(
        fields, bitcast(concatenate(splat(np.uint16(0x8000 | low), 8), splat(np.uint16(0x8000 | high), 8)), np.uint8)
    )


@inline
def _block(block: Ptr, x: Ptr, sums: Vec) -> Vec:
    """Add one block of weights times one block of activations to ``sums``, which is eight partial sums."""
    words = load(recast(block, np.uint32), 4)
    header = concatenate(words, words)
    low = shuffle(header, header, (1, 3, 2, 3, 5, 7, 6, 7)) >> vector_of(np.uint32, (0, 0, 0, 4, 0, 0, 0, 4))
    high = (header >> 2) & 0x30303030
    six, four = 0x3F3F3F3F, 0x0F0F0F0F
    low = low & vector_of(np.uint32, (six, four, six, four, six, four, six, four))
    # Each 128-bit half of `fields` holds the eight scales and then the eight minimums, a byte each.
    fields = bitcast(low | shuffle(high, splat(np.uint32(0), 8), (8, 1, 8, 2, 8, 5, 8, 6)), np.uint8)
    products = _half(block + 16, x, _spread(fields, 0, 2), _spread(fields, 1, 3))
    products += _half(block + 80, x + 128, _spread(fields, 4, 6), _spread(fields, 5, 7))
    minimums = look_up(fields, bitcast(vector_of(np.uint32, (8, 9, 10, 11, 12, 13, 14, 15)) | 0x80808000, np.uint8))
    offsets = dot_pairs(bitcast(minimums, np.int16), load(recast(x + _SUMS, np.int16), 16))
    steps = from_half(bitcast(splat(recast(block, np.uint32)[0], 4), np.uint16)) * recast(x + _STEP, np.float32)[0]
    scaled = convert(products, np.float32) * shuffle(steps, steps, (0, 0, 2, 2, 4, 4, 6, 6))
    return sums + fma(convert(offsets, np.float32), shuffle(steps, steps, (1, 1, 3, 3, 5, 5, 7, 7)), scaled)


@helper
def _multiply(weights: Ptr, rows: int, blocks: int, x: Ptr, out: Ptr, space: np.ndarray) -> None:
    activations = aligned(space)
    _quantize(x, blocks, activations)
    for row in range(rows):
        sums = splat(np.float32(0), 8)
        for b in range(blocks):
            block = weights + (row * blocks + b) * BLOCK_BYTES
            prefetch(block + 2048)
            prefetch(block + 2120)
            sums = _block(block, activations + b * _ACTIVATION_BYTES, sums)
        out[row] = total(sums)


@kernel
def fused(weights: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    rows, blocks, _ = weights.shape
    _multiply(
        pointer(weights), rows, blocks, pointer(x), pointer(out), np.empty(blocks * _ACTIVATION_BYTES + 64, np.int8)
    )
