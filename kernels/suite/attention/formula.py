"""Compute attention in plain numpy and float64. Every attention kernel's answer is checked against this."""

import numpy as np


def visible_keys(queries: int, keys: int) -> np.ndarray:
    """Return which keys each query sees in causal attention. The queries are the last positions."""
    return np.tri(queries, keys, keys - queries, bool)


def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool) -> np.ndarray:
    """Return ``softmax(q·kᵀ / √dim)·v`` for ``q[heads, queries, dim]``, and k and v of ``[kv_heads, keys, dim]``."""
    out, group = np.empty(q.shape), len(q) // len(k)
    for head in range(len(q)):
        keys, values = k[head // group].astype(np.float64), v[head // group].astype(np.float64)
        scores = q[head] @ keys.T / np.sqrt(q.shape[2])
        if causal:
            scores[~visible_keys(*scores.shape)] = -np.inf
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        out[head] = powers / powers.sum(axis=1, keepdims=True) @ values
    return out
