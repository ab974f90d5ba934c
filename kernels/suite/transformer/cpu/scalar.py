"""These kernels compute the dispatcher's transformer operations one value at a time, as baselines.

Each writes to its last argument, and `formulas` has the same operations in numpy. ``scalar_only()`` stops LLVM from
vectorising a function. In a softmax, ``top`` is the largest value, and ``weight`` the sum of the exponentials.
"""

import math

import numpy as np

from kernelfleet.kernels.suite.transformer.formulas import EPSILON, HEAD, Array
from kernelfleet.kernels.vector import opaque, scalar_only
from kernelfleet.kernels.vector.jit import kernel

_f32 = np.float32


@kernel
def attention(q: Array, k: Array, v: Array, out: Array) -> None:
    """Compute attention with an online softmax.

    ``share`` is one key's exponential. When a larger score comes, the sums so far are scaled down by ``fade``.
    """
    scalar_only()
    heads, queries, dim = q.shape
    scale = _f32(1 / math.sqrt(dim))
    for h in range(heads):
        for t in range(queries):
            top, weight = _f32(-np.inf), _f32(0)
            for i in range(dim):
                out[h, t, i] = 0
            for s in range(k.shape[1]):
                score = _f32(0)
                for i in range(dim):
                    score += q[h, t, i] * k[h, s, i]
                new_top = max(top, score * scale)
                fade, share, top = math.exp(top - new_top), math.exp(score * scale - new_top), new_top
                weight = weight * fade + share
                for i in range(dim):
                    out[h, t, i] = out[h, t, i] * fade + share * v[h, s, i]
            for i in range(dim):
                out[h, t, i] /= weight


@kernel
def rms_norm(x: Array, gain: Array, out: Array) -> None:
    scalar_only()
    for row in range(len(x)):
        squares = _f32(0)
        for i in range(len(gain)):
            squares += x[row, i] * x[row, i]
        scale = _f32(1 / math.sqrt(squares / len(gain) + EPSILON))
        for i in range(len(gain)):
            out[row, i] = x[row, i] * scale * gain[i]


@kernel
def softmax(x: Array, out: Array) -> None:
    scalar_only()
    rows, width = x.shape
    for row in range(rows):
        top, weight = x[row, 0], 0.0
        for i in range(width):
            top = max(top, x[row, i])
        for i in range(width):
            out[row, i] = math.exp(x[row, i] - top)
            weight += out[row, i]
        scale = _f32(1 / weight)
        for i in range(width):
            out[row, i] *= scale


@kernel
def rope(x: Array, turns: Array, out: Array) -> None:
    """Apply rotary position embedding. ``turns[row]`` holds the cosines of a token's angles, and then their sines."""
    scalar_only()
    for row in range(len(x)):
        for head in range(x.shape[1] // HEAD):
            for i in range(HEAD // 2):
                at, cos, sin = head * HEAD + i, turns[row, i], turns[row, HEAD // 2 + i]
                low, high = x[row, at], x[row, at + HEAD // 2]
                out[row, at], out[row, at + HEAD // 2] = low * cos - high * sin, low * sin + high * cos


@kernel
def silu(x: Array, out: Array) -> None:
    scalar_only()
    for i in range(len(x)):
        out[i] = x[i] / (_f32(1) + math.exp(-x[i]))


@kernel
def add(x: Array, y: Array, out: Array) -> None:
    scalar_only()
    for i in range(len(x)):
        out[i] = x[i] + y[i]


@kernel
def row_sums(x: Array, out: Array) -> None:
    scalar_only()
    for row in range(len(x)):
        result = _f32(0)
        for i in range(x.shape[1]):
            result += x[row, i]
        out[row] = result


@kernel
def look_up(ids: Array, table: Array, out: Array) -> None:
    scalar_only()
    for row in range(len(ids)):
        source = np.uint32(ids[row])
        for i in range(table.shape[1]):
            out[row, i] = opaque(table[source, i])


@kernel
def copy(x: Array, out: Array) -> None:
    scalar_only()
    for i in range(len(x)):
        out[i] = opaque(x[i])  # Or LLVM would call memcpy.
