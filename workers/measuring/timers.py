"""The two call paths: a native loop for jitted variants, and a Python loop for any callable."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelfleet.kernels import indirect
from kernelfleet.kernels.jit import kernel
from kernelfleet.workers.measuring import native_loop
from kernelfleet.workers.measuring.native_loop import Arguments

NATIVE, PYTHON, DEVICE = "native", "python", "device"
#: ``batch(first, calls)`` makes calls on successive copies of the arguments, and returns the nanoseconds they took.
Batch = Callable[[int, int], int]


@dataclass(frozen=True)
class Timer:
    clock: str
    #: Attach the timer to the copies of the arguments.
    bind: Callable[[Sequence[Arguments]], Batch]
    #: The nanoseconds that an empty function reads.
    floor: Callable[[], float]


def python_timer(function: Callable[..., Any]) -> Timer:
    def bind(sets: Sequence[Arguments]) -> Batch:
        def batch(first: int, calls: int) -> int:
            turns = [sets[(first + i) % len(sets)] for i in range(calls)] if len(sets) > 1 else [sets[0]] * calls
            start = time.perf_counter_ns()
            for arguments in turns:
                function(*arguments)
            return time.perf_counter_ns() - start

        return batch

    return Timer(PYTHON, bind, _python_floor)


def native_timer(function: Any, address: int | None, rotates: bool) -> Timer:
    """Call through ``address`` if there is one, or else compile a loop around the function."""
    loop = native_loop.by_address if address else native_loop.inlining(function, rotates)

    def bind(sets: Sequence[Arguments]) -> Batch:
        table = native_loop.address_table(sets)
        return lambda first, calls: loop(address or 0, sets[0], table, first % len(sets), calls)

    return Timer(NATIVE, bind, functools.partial(_native_floor, by_address=bool(address)))


@kernel
def _nothing(x: np.ndarray) -> None:
    pass


def _best(timer: Timer, calls: int) -> float:
    batch = timer.bind([(np.empty(1),)])
    return min(batch(0, calls) for _ in range(5)) / calls


@functools.cache
def _python_floor() -> float:
    return _best(python_timer(lambda x: None), 2_000)


@functools.cache
def _native_floor(by_address: bool) -> float:
    arguments = (np.empty(1),)
    address = indirect.address_of(indirect.compile_for(_nothing, arguments), arguments)
    return _best(native_timer(_nothing, address if by_address else None, rotates=False), 100_000)
