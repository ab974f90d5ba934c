"""Make the inputs of a GPU matrix product, for ``gpu_matmul`` and for the benchmarks of tensor cores' peak rates."""

import ml_dtypes
import numpy as np

from kernelfleet.kernels.api import Arithmetic, Case

INPUT_TYPES = {"f32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16, "int8": np.int8}


def product_case(rng: np.random.Generator, arithmetic: Arithmetic, m: int, n: int, k: int) -> Case:
    """Return random ``a[m, k]`` and ``b[n, k]`` of the type ``arithmetic``, with a 32-bit output for ``a·bᵀ``."""
    out: np.ndarray = np.empty((m, n), np.int32 if arithmetic == "int8" else np.float32)
    if arithmetic == "int8":
        a, b = (rng.integers(-128, 128, (rows, k), np.int8) for rows in (m, n))
    else:
        a, b = (rng.standard_normal((rows, k), np.float32).astype(INPUT_TYPES[arithmetic]) for rows in (m, n))
    return Case(a, b, out=out, flops=2 * m * n * k, bytes=a.nbytes + b.nbytes + out.nbytes)
