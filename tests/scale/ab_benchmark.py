"""The table of 20 small cases that ab_noisy.py compares with itself.

The case whose work is ``five`` does 5% more. Two square roots keep the loop bound by arithmetic. With only one,
arrays that are just too large for Zen 5's L1 cache often take less time for 5% more work.
"""

WORK = [passes * int(4000 * 1.6**size) for size in range(10) for passes in (1, 3)]
BENCHMARK = """
import numba
import numpy as np
from kernelfleet.kernels import Case, benchmark, grid

@benchmark(grid(n=[int(4000 * 1.6**size) for size in range(10)], passes=[1, 3]), reference=lambda x, _: 2 * x + 1)
def scale(rng, n, passes):
    x = rng.random(n, np.float32)
    return Case(x, passes, out=np.empty_like(x))

@numba.njit(cache=True)
def sweep(x, out):
    for i in range(len(x)):
        out[i] = np.sqrt(np.sqrt(x[i] ** 4)) * np.float32(2) + np.float32(1)

@scale.variant("loop")
@numba.njit(cache=True)
def loop(x, passes, out):
    work = passes * len(x)
    work += work // 20 * (work == {five})
    for start in range(0, work, len(x)):
        sweep(x[: work - start], out)
"""
