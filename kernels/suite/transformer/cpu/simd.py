"""These kernels compute the dispatcher's memory-bound transformer operations with SIMD, on one thread.

Each writes to its last argument, and `formulas` has the same operations in numpy. ``body`` is the number of elements
that whole vectors cover. The rest are handled one at a time.
"""

import math

import numpy as np

from kernelfleet.kernels.suite.transformer.formulas import EPSILON, HEAD, Array
from kernelfleet.kernels.vector import LANES, Ptr, Vec, fma, load, pointer, splat, store, total
from kernelfleet.kernels.vector.jit import inline, kernel
from kernelfleet.kernels.vector.rows import WIDE, exp, exponentiate, row_max, scale_row

#: The floats in half of a RoPE head, and in two vector registers.
_HALF, _PAIR = HEAD // 2, 2 * LANES


@kernel
def rms_norm(x: Array, gain: Array, out: Array) -> None:
    width, gains = len(gain), pointer(gain)
    body = width - width % WIDE
    for row in range(len(x)):
        source, target, sums = pointer(x) + row * width, pointer(out) + row * width, splat(np.float32(0), WIDE)
        for i in range(0, body, WIDE):
            sums = fma(load(source + i, WIDE), load(source + i, WIDE), sums)
        squares = total(sums)
        for i in range(body, width):
            squares += source[i] * source[i]
        scale = np.float32(1 / math.sqrt(squares / width + EPSILON))
        for i in range(0, body, WIDE):
            store(target + i, load(source + i, WIDE) * load(gains + i, WIDE) * scale)
        for i in range(body, width):
            target[i] = source[i] * gains[i] * scale


@kernel
def softmax(x: Array, out: Array) -> None:
    rows, width = x.shape
    for row in range(rows):
        source, target, one = pointer(x) + row * width, pointer(out) + row * width, np.float32(1)
        scale_row(target, width, one / exponentiate(source, width, one, row_max(source, width), target))


@kernel
def rope(x: Array, turns: Array, out: Array) -> None:
    """Apply rotary position embedding. ``turns[row]`` holds the cosines of a token's angles, and then their sines."""
    rows, width = x.shape
    for row in range(rows):
        angles = pointer(turns) + row * HEAD
        cos, sin = load(angles, _HALF), load(angles + _HALF, _HALF)
        for at in range(row * width, (row + 1) * width, HEAD):
            low, high = load(pointer(x) + at, _HALF), load(pointer(x) + (at + _HALF), _HALF)
            store(pointer(out) + at, low * cos - high * sin)
            store(pointer(out) + (at + _HALF), fma(low, sin, high * cos))


@inline
def _silu(x: Vec) -> Vec:
    return x / (exp(x * -1.0) + 1.0)


@kernel
def silu(x: Array, out: Array) -> None:
    body = len(x) - len(x) % _PAIR
    for i in range(0, body, _PAIR):
        store(pointer(out) + i, _silu(load(pointer(x) + i, _PAIR)))
    for i in range(body, len(x)):
        store(pointer(out) + i, _silu(load(pointer(x) + i, 1)))


@kernel
def add(x: Array, y: Array, out: Array) -> None:
    body = len(x) - len(x) % WIDE
    for i in range(0, body, WIDE):
        store(pointer(out) + i, load(pointer(x) + i, WIDE) + load(pointer(y) + i, WIDE))
    for i in range(body, len(x)):
        out[i] = x[i] + y[i]


@kernel
def row_sums(x: Array, out: Array) -> None:
    rows, width = x.shape
    body = width - width % WIDE
    for row in range(rows):
        source, sums = pointer(x) + row * width, splat(np.float32(0), WIDE)
        for i in range(0, body, WIDE):
            sums += load(source + i, WIDE)
        result = total(sums)
        for i in range(body, width):
            result += source[i]
        out[row] = result


@inline
def _move(source: Ptr, count: int, target: Ptr) -> None:
    body = count - count % WIDE
    for i in range(0, body, WIDE):
        store(target + i, load(source + i, WIDE))
    for i in range(body, count):
        target[i] = source[i]


@kernel
def look_up(ids: Array, table: Array, out: Array) -> None:
    width = table.shape[1]
    for row in range(len(ids)):
        _move(pointer(table) + ids[row] * width, width, pointer(out) + row * width)


@kernel
def copy(x: Array, out: Array) -> None:
    _move(pointer(x), len(x), pointer(out))
