import numpy as np

from kernelfleet.kernels import Case, benchmark, grid


@benchmark(grid(n=[64]), reference=lambda x: x.sum(dtype=np.float64))
def total(rng, n):
    return Case(rng.random(n, np.float32))


total.variant("numpy")(lambda x: x.sum())
