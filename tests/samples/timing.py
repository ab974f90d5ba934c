"""Variants that are right, and that try the timing method."""

import itertools
import os
import time

import numba
import numpy as np

from kernelfleet.kernels import Case, benchmark, grid


@benchmark(reference=lambda x: x)
def start(rng):
    return Case(rng.random(8), out=np.empty(8))


calls = itertools.count()


@start.variant("slow_at_first")
def _(x, out):
    if next(calls) < 15:
        time.sleep(0.05)
    out[:] = x


@benchmark(reference=lambda x: x.sum())
def pure(rng):
    return Case(rng.random(20_000), flops=20_000)


@pure.variant("jitted", role="baseline")
@numba.njit
def _(x):
    total = 0.0
    for value in x:
        total += value
    return total


pure.variant("numpy", role="peer")(lambda x: x.sum())


@benchmark(reference=lambda x: x.sum())
def small(rng):
    return Case(rng.random(100))


small.variant("jitted")(pure.variants["jitted"].function)


@benchmark(reference=lambda x, y: (x + y, x - y))
def in_place(rng):
    x, y = rng.random((2, 32))
    return Case(x, y, out=(x, np.empty_like(x)))


@in_place.variant("both")
def _(x, y, difference):
    np.subtract(x, y, out=difference)
    x += y


@benchmark(grid(n=1 << 17), reference=lambda x: x[:1], cold=True)
def cold(rng, n):
    return Case(rng.random(n), out=np.empty(1))


recent = []


@cold.variant("never_twice")
def _(x, out):
    recent.append(x.ctypes.data)
    # Up to 50 calls in a row are only checked, and not timed. Those all use the first copy.
    assert len(recent) < 60 or len(set(recent[-60:])) > 1, "the same buffer came 60 times running"
    out[0] = x[0]


@benchmark(reference=lambda x: x.copy())
def strided(rng):
    return Case(rng.random((6, 8)).T[::-2], out=np.empty((4, 6)))


@strided.variant("sees_the_strides")
def _(x, out):
    assert x.strides == (-16, 64)
    out[:] = x


@benchmark(reference=lambda: 1)
def pools(rng):
    return Case()


@pools.variant("one")
def _():
    assert not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) == 1
    return numba.get_num_threads()


pools.variant("all", threads="all", needs="multicore")(lambda: int(numba.get_num_threads() > 1))
