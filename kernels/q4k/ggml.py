"""ggml's own Q4_K code as a peer, from the libraries that ``ggml-python`` builds for this host.

It is called from compiled code, as ggml calls it, so that it pays no Python call for each row.
"""

import ctypes
import functools
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kernelfleet.kernels.jit import kernel
from kernelfleet.kernels.q4k import BLOCK_BYTES
from kernelfleet.kernels.vector import pointer
from kernelfleet.kernels.vector.values import Typed, primitive

_Q8_K_BYTES = 292


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    spec = importlib.util.find_spec("ggml")
    assert spec and spec.origin
    return ctypes.CDLL(str(min(Path(spec.origin).parent.glob(f"lib*/libggml-{name}.*"))), ctypes.RTLD_GLOBAL)


def _address(library: str, function: str) -> int:
    return ctypes.cast(getattr(_library(library), function), ctypes.c_void_p).value or 0


@primitive
def _call_c(_: Any, address: Any, values: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        unpacked = [builder.extract_value(arguments[1], index) for index in range(len(values))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), unpacked)

    return types.void(address, values), emit


def for_dequantize(blocks: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    return _address("base", "dequantize_row_q4_K"), blocks, out


@kernel
def dequantize(function: int, blocks: np.ndarray, out: np.ndarray) -> None:
    _call_c(function, (pointer(blocks), pointer(out), out.size))


def for_matvec(weights: np.ndarray, x: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    _library("base")
    _library("cpu").ggml_cpu_init()  # Fills its table of half-precision values.
    activations = np.empty(weights.shape[1] * _Q8_K_BYTES, np.uint8)
    return _address("cpu", "quantize_row_q8_K"), _address("cpu", "ggml_vec_dot_q4_K_q8_K"), activations, weights, x, out


@kernel
def matvec(
    quantize: int, dot: int, activations: np.ndarray, weights: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    _call_c(quantize, (pointer(x), pointer(activations), x.size))
    for row in range(len(out)):
        start = pointer(weights) + row * weights.shape[1] * BLOCK_BYTES
        _call_c(dot, (np.int32(x.size), pointer(out) + row, 0, start, 0, pointer(activations), 0, np.int32(1)))
