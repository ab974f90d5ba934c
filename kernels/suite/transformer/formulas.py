"""Compute the dispatcher's transformer operations in plain numpy.

A function named ``true_NAME`` works in float64, and returns the answer that kernels are checked against. The others are
what a numpy user would write to be fast. They write to ``out``, and are timed for comparison.
"""

import numpy as np

#: What RMS norm adds to the mean square before it takes the root.
EPSILON = 1e-6
#: The elements in one attention head. Rotary position embedding (RoPE) rotates element ``i`` with element ``i + 32``.
HEAD = 64
Array = np.ndarray


def _wide(x: Array) -> Array:
    return x.astype(np.float64)


def true_matmul(x: Array, w: Array) -> Array:
    return _wide(x) @ _wide(w).T


def true_softmax(x: Array) -> Array:
    powers = np.exp(_wide(x) - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def true_attention(q: Array, k: Array, v: Array) -> Array:
    heads = zip(q, k, v, strict=True)
    return np.stack([true_softmax(true_matmul(a, b) / np.sqrt(q.shape[-1])) @ _wide(c) for a, b, c in heads])


def true_rms_norm(x: Array, gain: Array) -> Array:
    wide = _wide(x)
    return wide * gain / np.sqrt(np.mean(wide * wide, axis=1, keepdims=True) + EPSILON)


def true_rope(x: Array, turns: Array) -> Array:
    """Apply rotary position embedding. ``turns[token]`` holds the cosines of 32 angles, and then their sines."""
    low, high = np.split(_wide(x).reshape(len(x), -1, HEAD), 2, axis=2)
    cos, sin = np.split(turns[:, None], 2, axis=2)
    return np.concatenate([low * cos - high * sin, low * sin + high * cos], axis=2).reshape(x.shape)


def true_silu(x: Array) -> Array:
    return x / (1 + np.exp(-_wide(x)))


def matmul(x: Array, w: Array, out: Array) -> None:
    np.matmul(x, w.T, out=out)


def softmax(x: Array, out: Array) -> None:
    np.subtract(x, x.max(axis=-1, keepdims=True), out=out)
    np.exp(out, out=out)
    out *= 1 / out.sum(axis=-1, keepdims=True)


def attention(q: Array, k: Array, v: Array, out: Array) -> None:
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(0, 2, 1)
    softmax(scores, scores)
    np.matmul(scores, v, out=out)


def attention_by_head(q: Array, k: Array, v: Array, out: Array) -> None:
    """Compute attention one head at a time. This is for CuPy, whose batched products never use TF32."""
    scaled, scores = q * q.shape[-1] ** -0.5, np.empty_like(q, shape=(*q.shape[:2], k.shape[1]))
    for head in range(len(q)):
        np.matmul(scaled[head], k[head].T, out=scores[head])
    softmax(scores, scores)
    for head in range(len(q)):
        np.matmul(scores[head], v[head], out=out[head])


def rms_norm(x: Array, gain: Array, out: Array) -> None:
    np.multiply(x, gain, out=out)
    out *= 1 / np.sqrt(np.vecdot(x, x) / x.shape[1] + EPSILON)[:, None]


def rope(x: Array, turns: Array, out: Array) -> None:
    halves, turned = x.reshape(len(x), -1, 2, HEAD // 2), out.reshape(len(x), -1, 2, HEAD // 2)
    cos, sin = turns[:, None, None, : HEAD // 2], turns[:, None, HEAD // 2 :]
    np.multiply(halves, cos, out=turned)
    turned[:, :, 0] -= halves[:, :, 1] * sin
    turned[:, :, 1] += halves[:, :, 0] * sin


def silu(x: Array, out: Array) -> None:
    np.exp(np.negative(x, out=out), out=out)
    out += 1
    np.divide(x, out, out=out)


def row_sums(x: Array, out: Array) -> None:
    np.einsum("ij->i", x, out=out)


def look_up(ids: Array, table: Array, out: Array) -> None:
    table.take(ids, axis=0, out=out, mode="clip")  # The default mode goes through a buffer.


def copy(x: Array, out: Array) -> None:
    out[...] = x


def dequantize(blocks: Array, out: Array) -> None:
    import gguf

    out[:] = gguf.quants.Q4_K.dequantize_blocks(blocks)
