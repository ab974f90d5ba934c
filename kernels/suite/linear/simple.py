"""Compute a linear layer, ``out[t, o] = Σ x[t, i]·w[o, i]``, as one would first write it.

Both versions are slow because each addition waits for the one before it. They show what the tuned kernels gain.
"""

import numpy as np

from kernelfleet.kernels.vector import load, pointer, scalar_only, total
from kernelfleet.kernels.vector.jit import kernel


@kernel
def scalar(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
    scalar_only()
    for t in range(x.shape[0]):
        for o in range(w.shape[0]):
            result = np.float32(0)
            for i in range(x.shape[1]):
                result += x[t, i] * w[o, i]
            out[t, o] = result


@kernel
def dot8(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
    """Each output is a chain of 8-lane dot products."""
    k = x.shape[1]
    for t in range(x.shape[0]):
        for o in range(w.shape[0]):
            left, right = pointer(x) + t * k, pointer(w) + o * k
            result = np.float32(0)
            for i in range(0, k - 7, 8):
                result += total(load(left + i, 8) * load(right + i, 8))
            for i in range(k - k % 8, k):
                result += left[i] * right[i]
            out[t, o] = result
