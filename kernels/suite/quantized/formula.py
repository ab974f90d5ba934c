"""Compute products with quantised weights in numpy, to check the kernels' answers.

The ``gguf`` package dequantises the weights, so the check shares no decoding with our kernels.
"""

import numpy as np

from kernelfleet.kernels.suite.quantized import KINDS, Kind

#: About this many bytes of weights are dequantised at a time, to limit the memory that it takes.
_BYTES_AT_A_TIME = 1 << 21


def rounded_to_int8(x: np.ndarray, kind: Kind) -> np.ndarray:
    """Return ``x`` in float64, with each block rounded to 255 levels."""
    runs = x.reshape(-1, kind.weights)
    largest = np.maximum(abs(runs).max(axis=1, keepdims=True), np.float32(1e-30))
    return (np.rint(np.float32(127) / largest * runs) * (largest.astype(np.float64) / 127)).reshape(x.shape)


def product(x: np.ndarray, blocks: np.ndarray, name: str) -> np.ndarray:
    """Return ``x·wᵀ`` in float64, with ``x`` first rounded to int8. ``name`` is the kind, such as ``Q4_K``."""
    import gguf

    coarse, kind = rounded_to_int8(x, KINDS[name]), gguf.GGMLQuantizationType[name]
    pieces = np.array_split(blocks, min(len(blocks), 1 + blocks.size // _BYTES_AT_A_TIME))
    return np.hstack([coarse @ gguf.quants.dequantize(rows, kind).astype(np.float64).T for rows in pieces])
