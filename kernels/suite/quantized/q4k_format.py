"""The Q4_K format in plain numpy, which checks the kernels' answers and makes the benchmarks' inputs.

``blocks`` is uint8, with a row of 144 bytes for every 256 weights.

A block is ``d`` and ``dmin`` (fp16), twelve bytes that pack a 6-bit scale and minimum for each of eight sub-blocks,
and 128 bytes of nibbles. The weight for a nibble ``q`` is ``(d·scale)·q − dmin·minimum``. Both products are exact in
float32, so a fused multiply-add gives the same bits as separate operations.
"""

import numpy as np

BLOCK_BYTES, BLOCK_WEIGHTS = 144, 256


def dequantize(blocks: np.ndarray) -> np.ndarray:
    halves = blocks[:, :4].copy().view("<f2").astype(np.float32)
    s, qs = blocks[:, 4:16], blocks[:, 16:]
    out = np.empty((len(blocks), BLOCK_WEIGHTS), np.float32)
    for j in range(8):
        if j < 4:
            scale, minimum = s[:, j] & 63, s[:, j + 4] & 63
        else:
            scale, minimum = (s[:, j + 4] & 15) | (s[:, j - 4] >> 6) << 4, (s[:, j + 4] >> 4) | (s[:, j] >> 6) << 4
        q = qs[:, 32 * (j // 2) :][:, :32] >> 4 * (j % 2) & 15
        out[:, 32 * j : 32 * j + 32] = (halves[:, 0] * scale)[:, None] * q - (halves[:, 1] * minimum)[:, None]
    return out


def matvec(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return ``weights·x``, with ``x`` first rounded to 8 bits in blocks of 256, as inference does it."""
    runs = x.reshape(-1, BLOCK_WEIGHTS)
    largest = np.maximum(abs(runs).max(axis=1, keepdims=True), np.float32(1e-30))
    coarse = (np.rint(np.float32(127) / largest * runs) * (largest.astype(np.float64) / 127)).ravel()
    pieces = np.array_split(weights, 1 + weights.size // (1 << 20))
    return np.concatenate([dequantize(rows.reshape(-1, BLOCK_BYTES)).reshape(-1, x.size) @ coarse for rows in pieces])


def random_blocks(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return blocks of random bits, except that ``d`` and ``dmin`` are finite and of the size that models have.

    Some of those are subnormal.
    """
    blocks = rng.integers(0, 256, (count, BLOCK_BYTES), np.uint8)
    blocks[:, :4] = (rng.standard_normal((count, 2)) * [2e-4, 2e-3]).astype("<f2").view(np.uint8)
    return blocks


def classic_blocks(count: int) -> np.ndarray:
    """Return the fixed pattern of blocks that the ``data=classic`` cases use. Their ``dmin`` is zero."""
    b = np.arange(count)[:, None]
    halves = np.hstack([np.array([0.5, 1, 2])[b % 3], 0 * b]).astype("<f2").view(np.uint8)
    return np.hstack([halves, (7 * b + 3 * np.arange(12)) & 255, (11 * b + 5 * np.arange(128) + 1) & 255]).astype(
        np.uint8
    )
