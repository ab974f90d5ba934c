"""A benchmark of your own. Measure it with ``kernelfleet run examples/saxpy.py``."""

import numba
import numpy as np

from kernelfleet.kernels import Backend, Case, benchmark, grid
from kernelfleet.kernels.vector import LANES, fma, load, pointer, scalar_only, splat, store


@benchmark(grid(n=[1_000, 100_000]), reference=lambda a, x, y: float(a) * x.astype("float64") + y, tolerance=1e-6)
def saxpy(rng, n):
    x, y = rng.standard_normal((2, n), "float32")
    return Case(np.float32(1.5), x, y, out=np.empty_like(x), flops=2 * n, bytes=3 * x.nbytes)


@saxpy.variant("scalar", backend=Backend.CPU_SCALAR, role="baseline")
@numba.njit
def scalar(a, x, y, out):
    scalar_only()
    for i in range(len(x)):
        out[i] = a * x[i] + y[i]


@saxpy.variant("simd", needs="sse2|neon")
@numba.njit
def simd(a, x, y, out):
    whole = len(x) - len(x) % LANES
    for i in range(0, whole, LANES):
        store(pointer(out) + i, fma(splat(a, LANES), load(pointer(x) + i, LANES), load(pointer(y) + i, LANES)))
    for i in range(whole, len(x)):
        out[i] = a * x[i] + y[i]


@saxpy.variant("numpy", needs="module:numpy", role="peer")
def with_numpy(a, x, y, out):
    np.multiply(x, a, out=out)
    out += y
