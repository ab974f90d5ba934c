"""These numba-cuda kernels compute ``out = x·wᵀ`` and attention, in full float32.

``_NAME`` is a kernel. ``NAME`` takes the same arrays, and returns that kernel with its grid and block sizes set.
"""

import math
from typing import Any

import numpy as np
from numba import cuda, float32

from kernelfleet.kernels.suite.transformer.gpu.streaming import MAX, SUM, THREADS, across_block, load4

#: In `_tiled`: the threads along each side of a block, the outputs along each side of one thread's square, and the
#: elements along k that are held in shared memory at a time.
_SIDE, _EACH, _DEPTH = 16, 4, 16
#: The side of a block's tile of outputs, and the row length in shared memory. The spare column keeps a tile's
#: transposing stores out of each other's banks.
_TILE, _PADDED = _SIDE * _EACH, _SIDE * _EACH + 1
_LOWEST = np.float32(-3e38)


@cuda.jit
def _tiled(x: Any, w: Any, out: Any) -> None:
    """A block computes 64 × 64 outputs, and a thread 4 × 4 of them."""
    xs = cuda.shared.array((_DEPTH, _PADDED), float32)  # The simulator tells shared arrays apart by their lines.
    ws = cuda.shared.array((_DEPTH, _PADDED), float32)
    sums = cuda.local.array((_EACH, _EACH), float32)
    across, down, k = cuda.threadIdx.x, cuda.threadIdx.y, x.shape[1]
    top, left = cuda.blockIdx.y * _TILE, cuda.blockIdx.x * _TILE
    for i in range(_EACH):
        for j in range(_EACH):
            sums[i, j] = 0
    for start in range(0, k, _DEPTH):
        for i in range(_EACH):
            row, at = down + _SIDE * i, start + across
            xs[across, row] = x[top + row, at] if top + row < len(x) and at < k else float32(0)
            ws[across, row] = w[left + row, at] if left + row < len(w) and at < k else float32(0)
        cuda.syncthreads()
        for p in range(_DEPTH):
            for i in range(_EACH):
                for j in range(_EACH):
                    sums[i, j] += xs[p, down + _SIDE * i] * ws[p, across + _SIDE * j]
        cuda.syncthreads()
    for i in range(_EACH):
        for j in range(_EACH):
            row, column = top + down + _SIDE * i, left + across + _SIDE * j
            if row < len(x) and column < len(w):
                out[row, column] = sums[i, j]


@cuda.jit
def _dots(x: Any, w: Any, out: Any) -> None:
    """Compute each output with one thread block. That suits a few rows of ``x``: the weights stream at full width."""
    space, own = cuda.shared.array(THREADS, float32), float32(0)
    for i in range(cuda.threadIdx.x, x.shape[1], 4 * THREADS):
        a, b = load4(x[cuda.blockIdx.y], i, float32(0)), load4(w[cuda.blockIdx.x], i, float32(0))
        own += a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
    result = across_block(own, space, SUM)
    if cuda.threadIdx.x == 0:
        out[cuda.blockIdx.y, cuda.blockIdx.x] = result


@cuda.jit
def _attention(q: Any, k: Any, v: Any, out: Any) -> None:
    """Compute each query with one thread block, taking the keys `THREADS` at a time.

    A thread scores one of those keys, and then sums one column of the values. The softmax is online: ``top`` is the
    largest score so far, ``shares`` are the exponentials, ``weight`` is their sum, and ``fade`` scales the earlier sums
    down when ``top`` grows.
    """
    space = cuda.shared.array(THREADS, float32)
    shares = cuda.shared.array(THREADS, float32)
    row, head, thread = cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x
    keys, dim, column = k.shape[1], k.shape[2], cuda.blockIdx.z * THREADS + thread
    scale, top, weight, result = float32(1) / float32(math.sqrt(float32(dim))), _LOWEST, float32(0), float32(0)
    for start in range(0, keys, THREADS):
        score = _LOWEST
        if start + thread < keys:
            score = float32(0)
            for i in range(dim):
                score += q[head, row, i] * k[head, start + thread, i]
            score *= scale
        new_top = max(top, across_block(score, space, MAX))
        fade, top = math.exp(top - new_top), new_top
        shares[thread] = math.exp(score - top)
        weight = weight * fade + across_block(shares[thread], space, SUM)
        result *= fade
        if column < dim:
            for s in range(min(THREADS, keys - start)):
                result += shares[s] * v[head, start + s, column]
    if column < dim:
        out[head, row, column] = result / weight


def tiled(x: Any, w: Any, out: Any) -> Any:
    return _tiled[(-(-len(w) // _TILE), -(-len(x) // _TILE)), (_SIDE, _SIDE)]


def dots(x: Any, w: Any, out: Any) -> Any:
    return _dots[(len(w), len(x)), THREADS]


def attention(q: Any, k: Any, v: Any, out: Any) -> Any:
    return _attention[(q.shape[1], len(q), -(-q.shape[2] // THREADS)), THREADS]
