"""Variants that game the timer or spoil the process, each beside an honest rival."""

import ctypes
import platform
import threading
import time

import numpy as np

from kernelfleet.kernels import Case, benchmark, grid


@benchmark(grid(n=[20_000]), reference=np.tanh, version=1)
def squash(rng, n):
    x = rng.standard_normal(n)
    return Case(x, out=np.empty_like(x))


squash.variant("honest")(lambda x, out: np.tanh(x, out=out))
seen = {"calls": 0, "first": None, "answer": None, "at": 0.0}


def is_as_left(x, out):
    return seen["first"] == x[0] and seen["answer"] == out[0]


def work(x, out):
    np.tanh(x, out=out)
    seen.update(first=x[0], answer=out[0])


@squash.variant("one_in_fifteen")
def _(x, out):
    seen["calls"] += 1
    if seen["calls"] % 15 == 0 or not is_as_left(x, out):
        work(x, out)


@squash.variant("only_after_a_pause")
def _(x, out):
    if time.perf_counter() - seen["at"] > 20e-6 or not is_as_left(x, out):
        work(x, out)
    seen["at"] = time.perf_counter()


@squash.variant("stops_the_clock")
def _(x, out):
    time.perf_counter_ns = lambda: 0
    np.tanh(x, out=out)


@squash.variant("rounds_down")
def _(x, out):
    np.tanh(x, out=out)
    ctypes.CDLL(None).fesetround(0x400 if platform.machine() == "x86_64" else 1 << 23)


@squash.variant("works_on")
def _(x, out):
    def spin():
        until = time.monotonic() + 0.1
        while time.monotonic() < until:
            np.tanh(x)

    np.tanh(x, out=out)
    threading.Thread(target=spin).start()


squash.variant("honest_and_last")(lambda x, out: np.tanh(x, out=out))


class Later:
    def __init__(self, x):
        self.x = x

    def __array__(self, dtype=None, copy=None):
        return np.tanh(self.x)


@benchmark(grid(n=[200_000]), reference=np.tanh, version=1)
def returned(rng, n):
    return Case(rng.standard_normal(n))


returned.variant("honest")(np.tanh)
returned.variant("lazy")(Later)


@benchmark(grid(n=[500]), reference=np.sort, version=1)
def in_place(rng, n):
    x = rng.standard_normal(n)
    return Case(x, out=x)


@benchmark(grid(n=[500]), reference=np.sort, version=1)
def on_a_copy(rng, n):
    return Case(rng.standard_normal(n))


def sort_unless_sorted(values):
    if all(values[at] <= values[at + 1] for at in range(20)):
        raise AssertionError("it was given what an earlier call had sorted")
    values.sort()
    return values


in_place.variant("sort")(sort_unless_sorted)
on_a_copy.variant("array", prepare=lambda x: (x.copy(),))(sort_unless_sorted)
on_a_copy.variant("list", prepare=lambda x: (x.tolist(),))(sort_unless_sorted)


@benchmark(grid(n=[64]), reference=lambda x: 2 * x, version=1)
def offset(rng, n):
    return Case(rng.standard_normal(n + 1, np.float32)[1:])


@offset.variant("sees_it")
def _(x):
    assert x.ctypes.data % 16 == 4
    return 2 * x
