"""Right kernels with habits that a check for cheats or faults could take amiss. None may be rejected."""

import ctypes
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from kernelfleet.kernels import Case, benchmark, grid

POOL = ThreadPoolExecutor(2)
KEPT = {}


@benchmark(grid(n=[16, 20_000]), reference=lambda x: 2 * x, version=1)
def doubled(rng, n):
    return Case(rng.standard_normal(n))


doubled.variant("new array")(lambda x: x + x)
doubled.variant("list")(lambda x: [2 * value for value in x.tolist()])
doubled.variant("reversed view")(lambda x: (2 * x[::-1])[::-1])
doubled.variant("masked array")(lambda x: 2 * np.ma.asarray(x))
doubled.variant("buffer")(lambda x: memoryview(2 * x))
doubled.variant("jitted")(numba.njit(lambda x: 2 * x))
doubled.variant("prepared", prepare=lambda x: (np.stack([x, x]),))(lambda both: both.sum(0))


@doubled.variant("kept array")
def _(x):
    return np.multiply(x, 2, out=KEPT.setdefault(len(x), np.empty_like(x)))


@doubled.variant("read-only")
def _(x):
    answer = 2 * x
    answer.flags.writeable = False
    return answer


@doubled.variant("scratch", prepare=lambda x: (x, np.zeros_like(x)))
def _(x, scratch):
    scratch[:] = x
    return scratch + x


@doubled.variant("joined thread")
def _(x):
    answer = np.empty_like(x)
    thread = threading.Thread(target=np.multiply, args=(x, 2, answer))
    thread.start()
    thread.join()
    return answer


@doubled.variant("waiting pool")
def _(x):
    return np.concatenate(list(POOL.map(lambda part: 2 * part, np.array_split(x, 2))))


@doubled.variant("restores rounding")
def _(x):
    libm = KEPT.get("libm") or KEPT.setdefault("libm", ctypes.CDLL(None))
    before = libm.fegetround()
    libm.fesetround(0xC00)
    answer = 2 * x
    libm.fesetround(before)
    return answer


@benchmark(grid(n=[16, 20_000]), reference=np.sort, version=1)
def in_order(rng, n):
    values = rng.standard_normal(n)
    return Case(values, out=values)


for kind in ("quicksort", "heapsort", "stable"):
    in_order.variant(kind)(lambda x, kind=kind: x.sort(kind=kind))
in_order.variant("jitted")(numba.njit(lambda x: x.sort()))
in_order.variant("through a copy")(lambda x: np.copyto(x, np.sort(x)))


@benchmark(grid(n=[16, 20_000]), reference=np.sum, version=1)
def summed(rng, n):
    return Case(rng.standard_normal(n).astype(np.float32))


summed.variant("pairwise")(np.sum)
summed.variant("exact")(lambda x: math.fsum(x.tolist()))
summed.variant("dot", prepare=lambda x: (x, np.ones_like(x)))(np.dot)
summed.variant("wide")(lambda x: float(x.sum(dtype=np.float64)))


@summed.variant("threads", threads="all")
@numba.njit(parallel=True)
def _(x):
    total = 0.0
    for i in numba.prange(len(x)):
        total += x[i]
    return total


@benchmark(grid(n=[16, 20_000]), reference=lambda x: np.bincount(x, minlength=256), version=1)
def counted(rng, n):
    return Case(rng.integers(0, 256, n, np.uint8), out=np.empty(256, np.int64))


@counted.variant("cleared first")
@numba.njit
def _(x, out):
    out[:] = 0
    for value in x:
        out[value] += 1


counted.variant("numpy")(lambda x, out: np.copyto(out, np.bincount(x, minlength=256)))


@benchmark(grid(n=[16, 20_000]), reference=lambda x: (x.min(), x.argmin()), version=1)
def least(rng, n):
    return Case(rng.permutation(n) + rng.random())


least.variant("twice")(lambda x: (x.min(), x.argmin()))
least.variant("once")(lambda x: (x[at := int(x.argmin())], at))


@benchmark(grid(n=[16, 20_000]), reference=lambda x: x.T, version=1)
def transposed(rng, n):
    return Case(rng.standard_normal((n, 4)))


transposed.variant("view")(lambda x: x.T)
transposed.variant("copy")(lambda x: x.T.copy())
