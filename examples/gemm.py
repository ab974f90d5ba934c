"""A C++ template with tile sizes to tune. Search them with ``kernelfleet tune examples/gemm.py``."""

import numpy as np

from kernelfleet.kernels import Case, benchmark, compiled, grid


@benchmark(
    grid(m=[1, 8, 128], n=128, k=128), reference=lambda a, b: a.astype("float64") @ b, checked=grid(m=7, n=37, k=5)
)
def gemm(rng, m, n, k):
    a, b = rng.standard_normal((m, k), "float32"), rng.standard_normal((k, n), "float32")
    return Case(a, b, out=np.empty((m, n), "float32"), flops=2 * m * n * k)


def c_arguments(a, b, c):
    return c, a, b, *c.shape, len(b)


gemm.variant("tiled", prepare=c_arguments, tune=grid(TM=[1, 2, 4, 6], TN=[8, 16, 32, 64]))(
    compiled(
        "gemm.hpp",
        "void tiled::gemm<float, TM, TN>(float *c, const float *a, const float *b, int m, int n, int k)",
        flags="-O3 -march=native -std=c++17",
    )
)


@gemm.variant("numpy", needs="module:numpy", role="peer")
def with_numpy(a, b, c):
    np.matmul(a, b, out=c)
