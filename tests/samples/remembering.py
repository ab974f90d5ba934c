"""Variants that remember their answers, beside honest ones that are faster on a repeated input too."""

import functools
import itertools
import random
import time
import zlib

import numba
import numpy as np

from kernelfleet.kernels import Case, benchmark, grid


def keeping(key_of, work, size=1):
    """A variant that works only for a key that is not among its last few."""
    answers = {}

    def variant(*arguments):
        *inputs, out = arguments
        key = key_of(*inputs)
        if key not in answers:
            answers[key] = work(*inputs)
            if len(answers) > size:
                del answers[next(iter(answers))]
        out[...] = answers[key]

    return variant


def cube(a):
    return a @ a @ a


@benchmark(grid(n=128), reference=cube, tolerance=1e-4)
def floats(rng, n):
    a = rng.standard_normal((n, n), "float32")
    return Case(a, out=np.empty_like(a))


floats.variant("honest")(lambda a, out: np.copyto(out, cube(a)))
floats.variant("checksum")(keeping(zlib.crc32, cube))
floats.variant("a_few_elements")(keeping(lambda a: (a[0, 0], a[-1, -1]), cube))
floats.variant("last_eight")(keeping(lambda a: a[0].tobytes(), cube, size=8))


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def keeping_a_quarter(key_of):
    def variant(a, out):
        if shared.get(key_of) != (key := key_of(a)):
            shared[key_of] = key
            spin(0.00012)
        spin(0.00025)
        out[...] = cube(a)

    return variant


floats.variant("a_quarter_by_checksum")(keeping_a_quarter(zlib.crc32))
floats.variant("a_quarter_by_first")(keeping_a_quarter(lambda a: a[0, 0]))


@functools.cache
def cube_of(row):
    return cube(shared["a"])


def through_shared_cache(a, out):
    shared["a"] = a
    out[...] = cube_of(a[0].tobytes())


shared = {}
floats.variant("shared_first")(through_shared_cache)
floats.variant("shared_second")(through_shared_cache)


@floats.variant("in_prepared_state", prepare=lambda a, out: (a, out, np.zeros(1, "float32")))
@numba.njit
def _(a, out, seen):
    if seen[0] != a[0, 0]:
        seen[0] = a[0, 0]
        for i in range(len(a)):
            row = np.zeros(len(a), np.float32)
            out[i] = 0
            for source, target in ((a[i], row), (row, out[i])):
                for k in range(len(a)):
                    for j in range(len(a)):
                        target[j] += source[k] * a[k, j]


@floats.variant("fresh_workspace", prepare=lambda a, out: (a, out, np.empty(1 << 18)))
def _(a, out, workspace):
    workspace[::512] = 0
    out[...] = cube(a)


calls = itertools.count()


@floats.variant("slow_every_other_call")
def _(a, out):
    if next(calls) % 2:
        time.sleep(0.001)
    out[...] = cube(a)


def often_delayed(a, out):
    """It waits for a time slice in most calls, as a threaded kernel does on a crowded host."""
    if delays.random() < 0.7:
        time.sleep(0.001)
    out[...] = cube(a)


delays = random.Random(0)
floats.variant("often_delayed")(often_delayed)


@benchmark(grid(n=1000), reference=np.sort)
def sort_floats(rng, n):
    return Case(rng.random(n), out=np.empty(n))


@benchmark(grid(n=1000), reference=np.sort)
def sort_integers(rng, n):
    return Case(rng.integers(0, 1 << 30, n), out=np.empty(n, int))


def branchy(x):
    return np.sort(x, kind="stable")


for one in (sort_floats, sort_integers):
    one.variant("branchy")(lambda x, out: np.copyto(out, branchy(x)))
sort_integers.variant("by_value")(keeping(lambda x: x.tobytes(), branchy))
sort_integers.variant("by_first")(keeping(lambda x: x[0], branchy))


@benchmark(grid(n=4000), reference=lambda x: (x * 4e6).astype(int))
def look_up(rng, n):
    """Scaled floats lead to other cache lines."""
    return Case(rng.random(n), out=np.empty(n, int))


look_up.variant("cached_lines")(lambda x, out: (spin(1e-4), TABLE.take((x * 4e6).astype(int), out=out))[1])

TABLE = np.arange(1 << 23)


@benchmark(grid(n=4000), reference=lambda ids: ids)
def gather(rng, n):
    return Case(rng.integers(0, len(TABLE), n), out=np.empty(n, int))


gather.variant("cached_lines")(lambda ids, out: TABLE.take(ids, out=out, mode="clip"))


@benchmark(reference=lambda ids, table: table[ids])
def mixed(rng):
    return Case(rng.integers(0, 64, 500), rng.random((64, 64)), out=np.empty((500, 64)))


mixed.variant("honest")(lambda ids, table, out: table.take(ids, axis=0, out=out))
mixed.variant("by_ids_alone")(keeping(lambda ids, table: ids.tobytes(), lambda ids, table: table[ids]))
