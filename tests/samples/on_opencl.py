"""OpenCL variants that misbehave, or that use pyopencl directly."""

import ml_dtypes
import numpy as np

from kernelfleet.kernels import Case, benchmark, grid, opencl
from kernelfleet.kernels.suite.ceilings import opencl as limits

SOURCE = """
kernel void scale(float a, global const float *x, global float *out) {
    out[get_global_id(0)] = a * x[get_global_id(0)];
}
kernel void widen(global const ushort *x, global uint *out) {
    out[get_global_id(0)] = (uint)x[get_global_id(0)] << 16;
}
"""
N = 1024


@benchmark(reference=lambda a, x: a * x)
def scale(rng):
    return Case(1.5, rng.random(N, np.float32), out=np.empty(N, np.float32))


right = opencl.kernel(SOURCE, "scale", N, 1)
scale.variant("short", device="opencl")(opencl.kernel(SOURCE, "scale", N - 1, 1))
scale.variant("overrun", device="opencl")(opencl.kernel(SOURCE, "scale", N + 1, 1))
scale.variant("misspelt", device="opencl")(opencl.kernel(SOURCE.replace("a * x", "b * x"), "scale", N))


@scale.variant("keeps_its_event", device="opencl")
def _(a, x, out):
    right(a, x, out)


@benchmark(reference=None)
def busy(rng):
    return Case(rng.uniform(0.5, 0.9, 64).astype(np.float32), 10_000)


busy.variant("fma", device="opencl")(limits.fma)


@busy.variant("hides_a_kernel", device="opencl")
def _(data, rounds):
    limits.fma(data, rounds)
    return limits.fma(data, 0)


@benchmark(grid(cold=True), reference=lambda x: x.astype(np.float32), tolerance=0, cold=True)
def widen(rng, cold):
    return Case(rng.random(N).astype(ml_dtypes.bfloat16), out=np.empty(N, np.float32))


widen.variant("bits", device="opencl")(opencl.kernel(SOURCE, "widen", N, 1))


@benchmark(reference=lambda x: x)
def returned(rng):
    return Case(rng.random((2, 3)))


returned.variant("array", device="opencl")(lambda x: x.copy())
