"""Run a single-threaded SIMD kernel on all threads, by giving each thread a slice of the arrays' first axis.

There is one function for each pattern of arguments. Each takes the kernel's ``address`` and the number of threads,
``parts``. Calling by address means that these functions need not be compiled again for each kernel.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from kernelfleet.kernels.host.facts import HOST
from kernelfleet.kernels.suite.transformer.formulas import Array
from kernelfleet.kernels.vector.indirect import address_of, call_at, compile_for
from kernelfleet.kernels.vector.jit import inline, parallel_kernel


@inline
def _share(array: Array, part: int, parts: int) -> Array:
    return array[len(array) * np.int64(part) // parts : len(array) * (np.int64(part) + 1) // parts]


@parallel_kernel
def one_input(address: int, parts: int, x: Array, out: Array) -> None:
    for part in numba.prange(parts):
        call_at(address, (_share(x, part, parts), _share(out, part, parts)))


@parallel_kernel
def two_inputs(address: int, parts: int, x: Array, y: Array, out: Array) -> None:
    for part in numba.prange(parts):
        call_at(address, (_share(x, part, parts), _share(y, part, parts), _share(out, part, parts)))


@parallel_kernel
def second_whole(address: int, parts: int, x: Array, whole: Array, out: Array) -> None:
    """Divide ``x`` and ``out``, and give every thread all of the second input, such as an embedding table."""
    for part in numba.prange(parts):
        call_at(address, (_share(x, part, parts), whole, _share(out, part, parts)))


@parallel_kernel
def by_head(address: int, parts: int, q: Array, k: Array, v: Array, out: Array) -> None:
    for part in numba.prange(parts):
        shared = _share(k, part, parts), _share(v, part, parts)
        call_at(address, (_share(q, part, parts), shared[0], shared[1], _share(out, part, parts)))


def running(kernel: Any) -> Callable[..., tuple[Any, ...]]:
    """Return a variant's ``prepare`` function, which puts this kernel's address and the thread count first."""
    return lambda *arrays: (address_of(compile_for(kernel, arrays), arrays), HOST.threads, *arrays)
