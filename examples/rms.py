"""A kernel in C, scalar and with intrinsics. Measure it with ``kernelfleet run examples/rms.py``."""

import numpy as np

from kernelfleet.kernels import Backend, Case, benchmark, compiled, grid

EPS = 1e-5


def rms_in_float64(x):
    x = x.astype("float64")
    return x / np.sqrt(np.mean(x * x) + EPS)


@benchmark(grid(n=[256, 4096, 65536]), reference=rms_in_float64, checked=grid(n=[1, 77]))
def rms(rng, n):
    x = rng.standard_normal(n, "float32")
    return Case(x, out=np.empty_like(x), flops=3 * n, bytes=2 * x.nbytes)


def c_arguments(x, out):
    return out, x, len(x), EPS


rms.variant("scalar", backend=Backend.CPU_SCALAR, role="baseline", prepare=c_arguments)(
    compiled("rms.c", "void rms_scalar(float *out, const float *x, int n, float eps)", flags="-O2 -fno-tree-vectorize")
)

rms.variant("avx2", needs="avx2 fma", prepare=c_arguments, tune=grid(UNROLL=[1, 2, 4, 8]))(
    compiled("rms.c", "void rms_avx2(float *out, const float *x, int n, float eps)", flags="-O3 -mavx2 -mfma")
)
