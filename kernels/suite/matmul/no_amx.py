"""These kernels compute ``out = a·bᵀ`` in bf16 and int8 with vector instructions, and without AMX.

Each is the loops of `gemm.frame` around an *engine*, a micro-kernel that `engines` picks for this CPU. bf16 is held as
its bits, in uint16.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.engine import Engine
from kernelfleet.kernels.gemm.frame import on_arrays, shape_of
from kernelfleet.kernels.gemm.threaded import row_stride
from kernelfleet.kernels.suite.matmul import engines
from kernelfleet.kernels.vector import FEATURES, pointer
from kernelfleet.kernels.vector.jit import helper, kernel


def exact_int8(engine: Engine) -> Any:
    """Return what `on_arrays` does, corrected for `engines.INT8_OFFSET`, which adds 128 to every element of ``b``."""
    multiply = on_arrays(engine)

    @helper
    def corrected(a: np.ndarray, b: np.ndarray, out: np.ndarray, shape: Any) -> None:
        multiply(a, b, out, shape)
        for i in range(len(a)):
            row, target, excess = pointer(a) + i * a.shape[1], pointer(out) + i * row_stride(out), np.int32(0)
            for p in range(a.shape[1]):
                excess = np.int32(excess + row[p])
            for j in range(len(b)):
                target[j] -= 128 * excess

    return corrected if engine is engines.INT8_OFFSET else multiply


_bf16, _bf16_widened = on_arrays(engines.BF16), on_arrays(engines.BF16_WIDENED)
_int8 = exact_int8(engines.INT8)


@kernel
def bf16(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _bf16(a, b, out, shape_of(a, b))


@kernel
def bf16_fma(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Widen bf16 to float32 and use FMA, even if the CPU has a bf16 instruction."""
    _bf16_widened(a, b, out, shape_of(a, b))


#: Whichever of `bf16` and `bf16_fma` is faster on this CPU. On CPUs that have AMX, ``vdpbf16ps`` does half as many
#: multiply-adds in a cycle as float32 FMA.
FASTER_BF16 = bf16_fma if "amx_tile" in FEATURES else bf16


@kernel
def int8(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _int8(a, b, out, shape_of(a, b))
