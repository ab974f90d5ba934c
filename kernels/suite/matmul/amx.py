"""These are the entry points of the kernels that compute ``out = a·bᵀ`` with Intel's AMX instructions.

Each is named ``TYPE_STYLE``, and `amx_tiles.multiplier` explains the styles. The process must have asked for AMX
through `amx_permission` before it calls one. Each is written out, because numba cannot cache a closure over jitted
functions.
"""

import numpy as np

from kernelfleet.kernels.gemm.frame import shape_of
from kernelfleet.kernels.suite.matmul.amx_tiles import multiplier
from kernelfleet.kernels.suite.matmul.tile_unit import HARDWARE
from kernelfleet.kernels.vector import Fixed, fixed
from kernelfleet.kernels.vector.jit import kernel

_STYLES = ("naive", "1x1", "2x2", "fixed")
_bf16_naive, _bf16_1x1, _bf16_2x2, _bf16_fixed = (multiplier(HARDWARE, "bf16", style) for style in _STYLES)
_int8_naive, _int8_1x1, _int8_2x2, _int8_fixed = (multiplier(HARDWARE, "int8", style) for style in _STYLES)


def with_shape(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Fixed]:
    """Add ``(m, n, k)`` to the arguments as compile-time constants, which the ``fixed`` kernels take."""
    return a, b, out, Fixed(len(a), len(b), a.shape[1])


@kernel
def bf16_naive(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _bf16_naive(a, b, out, shape_of(a, b))


@kernel
def bf16_1x1(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _bf16_1x1(a, b, out, shape_of(a, b))


@kernel
def bf16_2x2(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _bf16_2x2(a, b, out, shape_of(a, b))


@kernel
def bf16_fixed(a: np.ndarray, b: np.ndarray, out: np.ndarray, shape: Fixed) -> None:
    _bf16_fixed(a, b, out, (fixed(shape, 0), fixed(shape, 1), fixed(shape, 2)))


@kernel
def int8_naive(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _int8_naive(a, b, out, shape_of(a, b))


@kernel
def int8_1x1(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _int8_1x1(a, b, out, shape_of(a, b))


@kernel
def int8_2x2(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _int8_2x2(a, b, out, shape_of(a, b))


@kernel
def int8_fixed(a: np.ndarray, b: np.ndarray, out: np.ndarray, shape: Fixed) -> None:
    _int8_fixed(a, b, out, (fixed(shape, 0), fixed(shape, 1), fixed(shape, 2)))
