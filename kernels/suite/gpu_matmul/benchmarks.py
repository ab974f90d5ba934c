"""Declare the ``gpu_matmul`` benchmarks, ``out[m,n] = a[m,k] @ b[n,k].T``, one for each number type.

Each has cuBLAS as its *peer*, the library that kernels are compared with. A user's file can add its own kernels.
"""

import numpy as np

from kernelfleet.kernels.api import Arithmetic, Benchmark, Case, benchmark
from kernelfleet.kernels.suite.gpu_matmul.cases import INPUT_TYPES, product_case
from kernelfleet.kernels.suite.transformer.gpu import launching, peers

#: Each is ``(m, n, k)``: three square products, and a few tokens through a layer of a language model.
_SHAPES = [(256, 256, 256), (1024, 1024, 1024), (4096, 4096, 4096), (16, 4096, 4096)]
#: The relative error that is allowed. Tensor cores sum in float32 but truncate, where other hardware rounds.
_TOLERANCE = 1e-4


def _true_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product = a.astype(np.float64) @ b.astype(np.float64).T
    return product.astype(np.int64) if a.dtype == np.int8 else product


def _declare(arithmetic: Arithmetic) -> Benchmark:
    input_size = np.dtype(INPUT_TYPES[arithmetic]).itemsize

    @benchmark(
        [{"m": m, "n": n, "k": k} for m, n, k in _SHAPES],
        name=f"gpu_matmul_{arithmetic}",
        reference=_true_product,
        tolerance=_TOLERANCE,
        checked=[{"m": 12, "n": 20, "k": 36}],  # cuBLAS takes int8 only in rows of whole 32-bit words.
        arithmetic=arithmetic,
        footprint=lambda m, n, k: input_size * k * (m + n) + 4 * m * n,
        work=lambda m, n, k: 2 * m * n * k,
    )
    def product(rng: np.random.Generator, m: int, n: int, k: int) -> Case:
        return product_case(rng, arithmetic, m, n, k)

    peers.add_cublas_product(product, arithmetic)
    return product


gpu_matmul_f32 = _declare("f32")
gpu_matmul_fp16 = _declare("fp16")
gpu_matmul_bf16 = _declare("bf16")
gpu_matmul_int8 = _declare("int8")

peers.add_cublas_product(gpu_matmul_f32, "tf32")
launching.add_kernel(gpu_matmul_f32, "cuda", "products", "tiled")
