"""The right answers to the ``llm`` benchmarks.

Weights and keys are given as a few rows that repeat, so that a reference is quick however large the case is.
"""

import numpy as np

from kernelfleet.kernels.models.weights import as_floats

EPSILON, ROPE_BASE, ROPE_WIDTH, SCORE_CAP, OAI_ALPHA, OAI_LIMIT, MOST_ROUTED = 1e-5, 1e4, 128, 50.0, 1.702, 7.0, 4


def product(x: np.ndarray, rows: np.ndarray, kind: str, n: int) -> np.ndarray:
    return (x @ as_floats(rows, kind).T)[:, np.arange(n) % len(rows)]


def experts(x: np.ndarray, rows: np.ndarray, kind: str, n: int, chosen: np.ndarray, count: int) -> np.ndarray:
    """The repeating rows run on from each expert's matrix into the next."""
    places = (chosen[:, :, None] * n + np.arange(n)) % len(rows)
    return np.take_along_axis((x @ as_floats(rows, kind).T)[:, None, :], places, axis=2)


def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, depth: int, kv_heads: int, capped: bool) -> np.ndarray:
    """``q`` is ``[t, heads, width]``. Every head of the cache holds the repeating rows ``k`` and ``v``."""
    scores = q @ k.astype(np.float32).T / np.float32(np.sqrt(q.shape[2]))
    scores = SCORE_CAP * np.tanh(scores / SCORE_CAP) if capped else scores
    repeats = (depth + np.arange(len(q))[:, None] - np.arange(len(k))) // len(k) + 1
    weights = np.exp(scores) * repeats[:, None, :].astype(np.float32)
    return np.asarray(weights / weights.sum(axis=2, keepdims=True) @ v.astype(np.float32))


def small_op(x: np.ndarray, y: np.ndarray, op: str) -> np.ndarray:
    match op:
        case "norm":
            answer = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + EPSILON) * y[0]
        case "add":
            answer = x + y
        case "rope":
            angles = np.arange(len(x))[:, None, None] * ROPE_BASE ** (-np.arange(0, ROPE_WIDTH, 2) / ROPE_WIDTH)
            pairs = np.ascontiguousarray(x).view(np.complex64).reshape(len(x), -1, ROPE_WIDTH // 2)
            answer = (pairs * np.exp(1j * angles).astype(np.complex64)).view(np.float32).reshape(x.shape)
        case "store":
            answer = x
        case "swiglu":
            answer = x / (1 + np.exp(-x)) * y
        case "geglu":
            answer = x / 2 * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x))) * y
        case "swiglu_oai":
            gate = np.minimum(x, OAI_LIMIT)
            answer = gate / (1 + np.exp(-OAI_ALPHA * gate)) * (np.clip(y, -OAI_LIMIT, OAI_LIMIT) + 1)
        case "tanh":
            answer = np.tanh(x)
        case _:  # The weights of the likeliest experts.
            likeliest = np.exp(-np.sort(-x)[:, :MOST_ROUTED])
            answer = likeliest / likeliest.sum(axis=1, keepdims=True)
    return np.asarray(answer)
