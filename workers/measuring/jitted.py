"""Times a numba function from a compiled loop."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelfleet.kernels.vector import indirect
from kernelfleet.kernels.vector.jit import kernel
from kernelfleet.workers.devices.timers import NATIVE, Arguments, Batch, Timer, best_call_ns
from kernelfleet.workers.measuring import jitted_loop


@dataclass(frozen=True)
class JittedCode:
    function: Any
    #: None if the function cannot be called through its address, for example because it returns a value.
    address: int | None
    #: Whether calls cycle through several copies of the arguments, as in a cold case.
    rotates: bool

    def timer(self, inline: bool) -> Timer:
        return native_timer(self.function, None if inline else self.address, self.rotates)


def compile_jitted(function: Any, sets: Sequence[Arguments]) -> JittedCode | None:
    """Compile a numba function for these arguments. Return None for any callable that a compiled loop cannot call."""
    compiled = indirect.compile_for(function, sets[0])
    if compiled is None:
        return None
    return JittedCode(function, indirect.address_of(compiled, sets[0]), rotates=len(sets) > 1)


def native_timer(function: Any, address: int | None, rotates: bool) -> Timer:
    """Return a timer that calls through ``address`` if there is one, or else compiles a loop around the function."""
    loop = jitted_loop.by_address if address else jitted_loop.inlining(function, rotates)

    def bind(sets: Sequence[Arguments]) -> Batch:
        table = jitted_loop.address_table(sets)
        return lambda first, calls: loop(address or 0, sets[0], table, first % len(sets), calls)

    return Timer(NATIVE, bind, functools.partial(_floor, by_address=bool(address)))


@kernel
def _nothing(x: np.ndarray) -> None:
    pass


@functools.cache
def _floor(by_address: bool) -> float:
    """Return the nanoseconds that the timing loop measures for an empty function."""
    arguments = (np.empty(1),)
    if by_address:
        address = indirect.address_of(indirect.compile_for(_nothing, arguments), arguments)
        return best_call_ns(native_timer(_nothing, address, rotates=False), arguments, 100_000)
    return min(jitted_loop.empty_loop(arguments, np.zeros((1, 2), np.int64), 100_000) for _ in range(5)) / 100_000
