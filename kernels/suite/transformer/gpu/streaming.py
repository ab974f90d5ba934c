"""These numba-cuda kernels compute the memory-bound transformer operations, such as softmax and RMS norm.

``_NAME`` is a kernel. ``NAME``, at the end of the file, takes the same arrays, and returns that kernel with its grid
and block sizes set. A kernel that works on rows gives each row one thread block. ``own`` is usually one thread's
partial result, and ``space`` the shared memory in which those are combined.

The kernels use no warp shuffle, so that numba-cuda's simulator can run them. numba cannot tell that two arrays do not
overlap, so a thread makes all of its loads before its first store: that keeps enough bytes in flight.
"""

import math
from typing import Any

import numpy as np
from numba import cuda, float32

from kernelfleet.kernels.suite.transformer.formulas import EPSILON, HEAD

#: The threads in a block.
THREADS = 128
#: The values of `across_block`'s argument ``by_max``.
SUM, MAX = False, True
#: The elements that a block loads in one `load4`, half of a RoPE head, and a finite stand-in for minus infinity.
_SPAN, _HALF, _LOWEST = 4 * THREADS, HEAD // 2, np.float32(-3e38)


@cuda.jit(device=True)
def across_block(value: Any, space: Any, by_max: bool) -> Any:
    """Return the sum of the values of all the threads in the block, or with ``by_max`` the largest."""
    thread, step = cuda.threadIdx.x, THREADS // 2
    space[thread] = value
    while step:
        cuda.syncthreads()
        if thread < step:
            own, other = space[thread], space[thread + step]
            space[thread] = max(own, other) if by_max else own + other
        step //= 2
    cuda.syncthreads()
    result = space[0]
    cuda.syncthreads()
    return result


@cuda.jit(device=True)
def load4(x: Any, i: int, filler: Any) -> Any:
    """Load four elements that are `THREADS` apart, so that a warp's loads are contiguous. Pad with ``filler``."""
    a, b, c, d, n = i, i + THREADS, i + 2 * THREADS, i + 3 * THREADS, len(x)
    return x[a] if a < n else filler, x[b] if b < n else filler, x[c] if c < n else filler, x[d] if d < n else filler


@cuda.jit(device=True)
def store4(out: Any, i: int, values: Any) -> None:
    for j in range(4):
        if i + j * THREADS < len(out):
            out[i + j * THREADS] = values[j]


@cuda.jit(device=True)
def _one_silu(x: Any) -> Any:
    return x / (float32(1) + math.exp(-x))


@cuda.jit(fastmath=True)
def _silu(x: Any, out: Any) -> None:
    i = cuda.blockIdx.x * _SPAN + cuda.threadIdx.x
    a, b, c, d = load4(x, i, float32(0))
    store4(out, i, (_one_silu(a), _one_silu(b), _one_silu(c), _one_silu(d)))


@cuda.jit
def _add(x: Any, y: Any, out: Any) -> None:
    i = cuda.blockIdx.x * _SPAN + cuda.threadIdx.x
    a, b = load4(x, i, float32(0)), load4(y, i, float32(0))
    store4(out, i, (a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]))


@cuda.jit
def _copy(x: Any, out: Any) -> None:
    i = cuda.blockIdx.x * _SPAN + cuda.threadIdx.x
    store4(out, i, load4(x, i, float32(0)))


@cuda.jit
def _look_up(ids: Any, table: Any, out: Any) -> None:
    source, target = table[ids[cuda.blockIdx.x]], out[cuda.blockIdx.x]
    for i in range(cuda.threadIdx.x, len(source), _SPAN):
        store4(target, i, load4(source, i, float32(0)))


@cuda.jit
def _row_sums(x: Any, out: Any) -> None:
    space, source, own = cuda.shared.array(THREADS, float32), x[cuda.blockIdx.x], float32(0)
    for i in range(cuda.threadIdx.x, len(source), _SPAN):
        a, b, c, d = load4(source, i, float32(0))
        own += a + b + c + d
    result = across_block(own, space, SUM)
    if cuda.threadIdx.x == 0:
        out[cuda.blockIdx.x] = result


@cuda.jit
def _rms_norm(x: Any, gain: Any, out: Any) -> None:
    space, source, own = cuda.shared.array(THREADS, float32), x[cuda.blockIdx.x], float32(0)
    for i in range(cuda.threadIdx.x, len(source), _SPAN):
        a, b, c, d = load4(source, i, float32(0))
        own += a * a + b * b + c * c + d * d
    s = float32(1) / float32(math.sqrt(across_block(own, space, SUM) / float32(len(source)) + float32(EPSILON)))
    for i in range(cuda.threadIdx.x, len(source), _SPAN):
        v, g = load4(source, i, float32(0)), load4(gain, i, float32(0))
        store4(out[cuda.blockIdx.x], i, (v[0] * g[0] * s, v[1] * g[1] * s, v[2] * g[2] * s, v[3] * g[3] * s))


@cuda.jit(fastmath=True)
def _softmax(x: Any, out: Any) -> None:
    """Each thread keeps a running maximum and sum, so a row is read twice and not three times."""
    space, source = cuda.shared.array(THREADS, float32), x[cuda.blockIdx.x]
    own_top, own = _LOWEST, float32(0)
    for i in range(cuda.threadIdx.x, len(source), _SPAN):
        a, b, c, d = load4(source, i, _LOWEST)
        top = max(own_top, a, b, c, d)
        own *= math.exp(own_top - top)
        own += math.exp(a - top) + math.exp(b - top) + math.exp(c - top) + math.exp(d - top)
        own_top = top
    top = across_block(own_top, space, MAX)
    s = float32(1) / across_block(own * math.exp(own_top - top), space, SUM)
    for i in range(cuda.threadIdx.x, len(source), _SPAN):
        a, b, c, d = load4(source, i, _LOWEST)
        shares = (s * math.exp(a - top), s * math.exp(b - top), s * math.exp(c - top), s * math.exp(d - top))
        store4(out[cuda.blockIdx.x], i, shares)


@cuda.jit
def _rope(x: Any, turns: Any, out: Any) -> None:
    """Apply rotary position embedding. ``turns[row]`` holds the cosines of a token's angles, and then their sines."""
    source, target, pair = x[cuda.blockIdx.x], out[cuda.blockIdx.x], cuda.threadIdx.x % _HALF
    cos, sin = turns[cuda.blockIdx.x, pair], turns[cuda.blockIdx.x, _HALF + pair]
    for i in range(cuda.threadIdx.x // _HALF * HEAD + pair, len(source), _SPAN):
        j = i + 2 * THREADS if i + 2 * THREADS < len(source) else i
        a, b, c, d = source[i], source[i + _HALF], source[j], source[j + _HALF]
        target[i], target[i + _HALF] = a * cos - b * sin, a * sin + b * cos
        target[j], target[j + _HALF] = c * cos - d * sin, c * sin + d * cos


@cuda.jit(device=True)
def _half(block: Any, at: int) -> Any:
    """Decode the finite fp16 number at byte ``at`` of a Q4_K block."""
    low, high = np.int32(block[at]), np.int32(block[at + 1])
    exponent, fraction = high >> 2 & 31, (high & 3) << 8 | low
    size = float32(np.int32(fraction + 1024 if exponent else fraction)) * float32(2.0**-24)
    size *= float32(np.uint32(1 << (exponent - 1 if exponent else 0)))
    return -size if high >> 7 else size


@cuda.jit(device=True)
def _weight(block: Any, d: Any, dmin: Any, j: int, q: int) -> Any:
    """Return the weight for the 4-bit value ``q`` in sub-block ``j`` of a Q4_K block. ``q4k`` describes the format."""
    own = np.int32(block[8 + j])
    if j < 4:
        scale, least = block[4 + j] & 63, own & 63
    else:
        scale, least = own & 15 | block[j] >> 6 << 4, own >> 4 | block[4 + j] >> 6 << 4
    return d * float32(np.int32(scale)) * float32(np.int32(q)) - dmin * float32(np.int32(least))


@cuda.jit
def _dequantize(blocks: Any, out: Any) -> None:
    """Dequantise each Q4_K block with one warp, in which each thread produces eight weights."""
    index, lane = cuda.blockIdx.x * (THREADS // 32) + cuda.threadIdx.x // 32, cuda.threadIdx.x % 32
    if index < len(blocks):
        block = blocks[index]
        d, dmin = _half(block, 0), _half(block, 2)
        packed = block[16 + lane], block[48 + lane], block[80 + lane], block[112 + lane]
        for pair in range(4):
            low = _weight(block, d, dmin, 2 * pair, packed[pair] & 15)
            high = _weight(block, d, dmin, 2 * pair + 1, packed[pair] >> 4)
            out[index, 64 * pair + lane], out[index, 64 * pair + 32 + lane] = low, high


def _over(kernel: Any, rows_a_block: int) -> Any:
    """Return a function that sets a kernel's grid: one block for every ``rows_a_block`` of its first array's length."""
    return lambda *arrays: kernel[-(-len(arrays[0]) // rows_a_block), THREADS]


silu, add, copy = (_over(kernel, _SPAN) for kernel in (_silu, _add, _copy))
look_up, row_sums, rms_norm, softmax, rope = (_over(k, 1) for k in (_look_up, _row_sums, _rms_norm, _softmax, _rope))
dequantize = _over(_dequantize, THREADS // 32)
