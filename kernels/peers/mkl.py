"""Compute ``out[t, n] = x[t, k]·w[n, k]ᵀ`` in float32 with Intel's MKL, so that it can be timed beside our kernels.

``for_NAME`` does the untimed set-up, and returns the arguments of ``NAME``, which is timed. The first of those is the
address of a CBLAS function.
"""

import ctypes
import functools
import os
from typing import Any

import numpy as np

from kernelfleet.kernels.host.libraries import load_library
from kernelfleet.kernels.peers.calls import address_of_c, bind, call_c
from kernelfleet.kernels.vector import pointer
from kernelfleet.kernels.vector.arrays import empty_aligned
from kernelfleet.kernels.vector.jit import kernel

NEEDS = "x86_64 library:mkl_rt"
#: The values of ``CblasRowMajor``, ``CblasNoTrans``, ``CblasTrans``, ``CblasPacked`` and ``CblasBMatrix``.
_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED, _PACKED, _MATRIX_B = 101, 111, 112, 151, 162


@functools.cache
def _library() -> ctypes.CDLL:
    # Its own OpenMP would be a second one in this process, beside that of numba or torch.
    os.environ.setdefault("MKL_THREADING_LAYER", "SEQUENTIAL")
    return load_library("mkl_rt")


def for_product(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    return address_of_c(_library().cblas_sgemv_64 if len(x) == 1 else _library().cblas_sgemm_64), x, w, out


@kernel
def product(function: int, x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
    (t, k), n, one, zero = x.shape, len(w), np.float32(1), np.float32(0)
    if t == 1:
        call_c(function, (_ROW_MAJOR, _AS_IT_IS, n, k, one, pointer(w), k, pointer(x), 1, zero, pointer(out), 1))
    else:
        operands = (pointer(x), k, pointer(w), k, zero, pointer(out), n)
        call_c(function, (_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED, t, n, k, one, *operands))


def for_packed_product(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    library, shape = _library(), (len(x), *w.shape)
    size = bind(library, "cblas_sgemm_pack_get_size_64", ctypes.c_size_t)(_MATRIX_B, *shape)
    packed = empty_aligned((size,), np.uint8)
    operands = (ctypes.c_float(1), w.ctypes.data, w.shape[1], packed.ctypes.data)
    bind(library, "cblas_sgemm_pack_64", None)(_ROW_MAJOR, _MATRIX_B, _TRANSPOSED, *shape, *operands)
    return address_of_c(library.cblas_sgemm_compute_64), x, packed, out


@kernel
def packed_product(function: int, x: np.ndarray, packed: np.ndarray, out: np.ndarray) -> None:
    (t, k), n = x.shape, out.shape[1]
    operands = (pointer(x), k, pointer(packed), k, np.float32(0), pointer(out), n)
    call_c(function, (_ROW_MAJOR, _AS_IT_IS, _PACKED, t, n, k, *operands))
