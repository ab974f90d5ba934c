"""Call ggml's row functions for Q4_K weights, so that they can be timed beside our kernels.

They are called from compiled code, as ggml calls them. ``for_NAME`` does the untimed set-up, and returns the arguments
of ``NAME``, which begin with the addresses of ggml's functions.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.peers.calls import address_of_c, call_c
from kernelfleet.kernels.peers.ggml_backends import cpu_library
from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES
from kernelfleet.kernels.vector import pointer
from kernelfleet.kernels.vector.jit import kernel

#: The size of ggml's Q8_K block, which holds 256 activations rounded to int8.
_Q8_K_BYTES = 292


def for_dequantize(blocks: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    return address_of_c(cpu_library().dequantize_row_q4_K), blocks, out


@kernel
def dequantize(function: int, blocks: np.ndarray, out: np.ndarray) -> None:
    call_c(function, (pointer(blocks), pointer(out), out.size))


def for_matvec(weights: np.ndarray, x: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    functions = map(address_of_c, (cpu_library().quantize_row_q8_K, cpu_library().ggml_vec_dot_q4_K_q8_K))
    activations = np.empty(weights.shape[1] * _Q8_K_BYTES, np.uint8)
    return *functions, activations, weights, x, out


@kernel
def matvec(
    quantize: int, dot: int, activations: np.ndarray, weights: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    call_c(quantize, (pointer(x), pointer(activations), x.size))
    for row in range(len(out)):
        start = pointer(weights) + row * weights.shape[1] * BLOCK_BYTES
        call_c(dot, (np.int32(x.size), pointer(out) + row, 0, start, 0, pointer(activations), 0, np.int32(1)))
