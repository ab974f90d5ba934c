"""The harness measuring itself: an empty variant, and one kernel entered twice under two names.

kernelfleet run tests/scale/self_agreement.py --format json | python tests/scale/targets.py
"""

import numba
import numpy as np

from kernelfleet.kernels import Case, benchmark, grid
from kernelfleet.kernels.suite.linear import benchmarks, tiled


@benchmark(reference=None)
def empty(rng):
    return Case(np.ones(8), out=np.empty(8))


@empty.variant("jitted")
@numba.njit
def nothing(x, out):
    pass


SHAPES = grid(t=[1, 4, 8, 64, 256], k=[64, 512, 1152, 2240], n=[64, 512, 1152])


@benchmark(SHAPES, reference=benchmarks.linear.reference, tolerance=2e-5)
def twice(rng, t, k, n):
    return benchmarks.linear.build(rng, t, k, n)


twice.variant("first", role="baseline")(tiled.simd)
twice.variant("second")(tiled.simd)
