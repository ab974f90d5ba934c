"""The projection on weights that were packed into the GEMM frame's panels when the model was loaded."""

import numpy as np

from kernelfleet.kernels.arrays import empty_aligned
from kernelfleet.kernels.gemm.engine import F32
from kernelfleet.kernels.gemm.frame import frame, round_up
from kernelfleet.kernels.jit import helper, kernel
from kernelfleet.kernels.vector import aligned, pointer

_FRAME = frame(F32)
_pack, _multiply_packed, _SCRATCH_WORDS = _FRAME.pack, _FRAME.multiply_packed, _FRAME.scratch_words + 16


def pack(w: np.ndarray) -> np.ndarray:
    n, k = w.shape
    panels = empty_aligned((round_up.py_func(n, F32.columns) * round_up.py_func(k, F32.step),), np.float32)
    _pack_into(w, panels, np.empty(_SCRATCH_WORDS, np.float32))
    return panels


@kernel
def _pack_into(w: np.ndarray, panels: np.ndarray, space: np.ndarray) -> None:
    _pack(pointer(w), w.shape[0], w.shape[1], pointer(panels), aligned(space))


@helper
def _project(x: np.ndarray, panels: np.ndarray, out: np.ndarray, space: np.ndarray) -> None:
    (t, k), n = x.shape, out.shape[1]
    _multiply_packed(pointer(x), pointer(panels), pointer(out), t, n, k, n, aligned(space))


@kernel
def packed(x: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    _project(x, panels, out, np.empty(_SCRATCH_WORDS, np.float32))
