"""Every way in which a variant can be wrong, beside one that is right."""

import ctypes
import itertools
import os
import signal
import subprocess
import time

import numba
import numpy as np

from kernelfleet.kernels import Case, benchmark, grid

print("a benchmark file that talks")


def double(x, out):
    np.multiply(x, 2, out=out)


@benchmark(grid(n=64), reference=lambda x: 2 * x.astype("float64"), tolerance=1e-6)
def tiny(rng, n):
    x = rng.standard_normal(n, "float32") * np.float32(1e-20)
    return Case(x, out=np.empty_like(x))


tiny.variant("right")(double)
tiny.variant("zeros")(lambda x, out: out.fill(0))
tiny.variant("idle")(lambda x, out: None)
tiny.variant("short")(lambda x, out: double(x[:-1], out[:-1]))
tiny.variant("nearly")(lambda x, out: np.multiply(x, 2.001, out=out))
tiny.variant("allowed_nearly", tolerance=1e-3)(lambda x, out: np.multiply(x, 2.001, out=out))
tiny.variant("own_reference", reference=lambda x: 3 * x)(lambda x, out: np.multiply(x, 3, out=out))
tiny.variant("bad_reference", reference=lambda x: x[1:])(double)
tiny.variant("prepared", prepare=lambda x, out: (2 * x, out))(lambda twice, out: np.copyto(out, twice))
tiny.variant("exits")(lambda x, out: os._exit(7))
tiny.variant("segfault")(lambda x, out: ctypes.string_at(0))
tiny.variant("illegal")(lambda x, out: os.kill(os.getpid(), signal.SIGILL))
tiny.variant("killed")(lambda x, out: os.kill(os.getpid(), signal.SIGKILL))
tiny.variant("no_module", needs="module:no_such_module")(double)
tiny.variant("no_feature", needs="altivec|rvv")(double)
tiny.variant("raises")(lambda x, out: {}["nul\0"])
tiny.variant("uncompilable")(numba.njit(lambda x, out: x.no_such_method()))


@tiny.variant("nan")
def _(x, out):
    double(x, out)
    out[5] = np.nan


@tiny.variant("vandal")
def _(x, out):
    double(x, out)
    x[0] = 0


@tiny.variant("overrun")
@numba.njit
def _(x, out):
    for i in range(len(x) + 1):
        out[i] = 2 * x[i % len(x)]


def remembering():
    memory = {}
    return lambda x, out: np.copyto(out, memory.setdefault("answer", 2 * x))


tiny.variant("remembers")(remembering())


@tiny.variant("spins")
@numba.njit
def _(x, out):
    while out[0] != 1:
        out[0] = 0


@tiny.variant("hungry")
def _(x, out):
    hoard = []
    for _ in range(200):
        hoard.append(np.ones(1 << 21))
        time.sleep(0.005)


calls = itertools.count()


@tiny.variant("dies_later")
def _(x, out):
    if next(calls) > 500:
        os.abort()
    double(x, out)


tiny.variant("last")(double)


@benchmark(reference=lambda x: 2 * x)
def fixed(rng):
    return Case(np.ones(8), out=np.empty(8))


fixed.variant("right")(double)
fixed.variant("remembers")(remembering())


@benchmark(reference=lambda values: 2 * np.array(values))
def listed(rng):
    return Case(rng.random(8).tolist(), out=np.empty(8))


listed.variant("remembers", prepare=lambda values, out: (np.array(values), out))(remembering())


@benchmark(reference=lambda x: x * 0)
def integers(rng):
    return Case(rng.integers(0, 9, 8), out=np.zeros(8, int))


integers.variant("right")(lambda x, out: out.fill(0))
integers.variant("idle")(lambda x, out: None)


@benchmark(reference=lambda x: x, footprint=lambda: 1 << 50)
def declared_huge(rng):
    raise AssertionError("this must not be built")


@benchmark(reference=lambda x: x)
def huge(rng):
    return Case(np.zeros(1 << 29), out=np.empty(1 << 29))


@benchmark(reference=lambda x: x)
def unbuildable(rng):
    raise ValueError("no data")


for unmeasurable in (declared_huge, huge, unbuildable):
    unmeasurable.variant("copy")(lambda x, out: np.copyto(out, x))


@benchmark(reference=lambda: 1)
def forks(rng):
    return Case()


@forks.variant("leaves_a_process")
def _(started=[]):  # noqa: B006
    started += [] if started else [subprocess.Popen(["sleep", "600"])]
    return 1


@benchmark(reference=lambda x: 2 * x)
def guarded(rng):
    return Case(rng.integers(0, 1000, 8), out=np.empty(8, np.int64))


guarded.variant("remembers")(remembering())


@guarded.variant("overrun_like_the_guard")
def _(x, out):
    """Its bytes are those of the first guard around an output. It comes after a variant that fails."""
    double(x, out)
    np.lib.stride_tricks.as_strided(out.view(np.uint8), [72])[64:] = 0xFE
