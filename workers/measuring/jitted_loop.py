"""Time a jitted function from a compiled loop, where a call costs under 1 ns instead of Python's 300 ns.

Two barriers, like Google Benchmark's ``DoNotOptimize``, keep LLVM from removing the work. The arguments are reloaded
for each call from a stack slot whose address has escaped. Each result is passed to an empty asm statement that clobbers
memory.
"""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.extending import intrinsic

from kernelfleet.kernels.vector import pointer
from kernelfleet.kernels.vector.indirect import call_at
from kernelfleet.kernels.vector.jit import helper, kernel
from kernelfleet.kernels.vector.values import I32, I64, Typed, call
from kernelfleet.workers.devices.timers import Arguments

_CLOCK = int(time.CLOCK_MONOTONIC_RAW)
#: ``loop(address, arguments, table, first, calls)`` returns the nanoseconds that ``calls`` calls took. ``address`` is
#: the function's, and is ignored by a loop that inlines it. ``table`` comes from `address_table`, and ``first`` is the
#: row of it that the first call uses.
Loop = Callable[[int, Arguments, np.ndarray, int, int], int]


def _escape(builder: Any, value: Any) -> Any:
    """Store a value in a stack slot, and pass its address to an empty asm statement, so LLVM must keep the store."""
    slot = cgutils.alloca_once_value(builder, value)
    builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r,~{memory}", [slot], True)
    return slot


@intrinsic
def _now(_: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        timespec = cgutils.alloca_once(builder, ir.ArrayType(I64, 2))
        call(builder, "clock_gettime", I32, I32(_CLOCK), timespec)
        seconds, nanoseconds = cgutils.unpack_tuple(builder, builder.load(timespec), 2)
        return builder.add(builder.mul(seconds, I64(10**9)), nanoseconds)

    return types.int64(), emit


@intrinsic
def _park(_: Any, values: Any) -> Typed:
    """Store the arguments in a stack slot that LLVM must assume can change, and return the slot for `_reload`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(_escape(builder, arguments[0]), cgutils.voidptr_t)

    return types.voidptr(values), emit


@intrinsic
def _reload(_: Any, slot: Any, like: Any, addresses: Any) -> Typed:
    """Load the arguments from their stack slot, with each array pointed at its entry in ``addresses``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(builder.bitcast(arguments[0], arguments[1].type.as_pointer()))
        for position, kind in enumerate(like):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, builder.extract_value(values, position))
                array.data = builder.inttoptr(builder.load(builder.gep(arguments[2], [I64(position)])), array.data.type)
                array.meminfo = array.meminfo.type(None)  # Python holds the arrays: no reference counts in the loop.
                values = builder.insert_value(values, array._getvalue(), position)
        return imputils.impl_ret_borrowed(context, builder, like, values)

    return like(slot, like, addresses), emit


@intrinsic
def _sink(_: Any, result: Any) -> Typed:
    """Make LLVM treat a call's result, and all that it wrote to memory, as used."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if result == types.none:
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)
        else:
            _escape(builder, arguments[0])

    return types.void(result), emit


@helper
def _next(row: int, table: np.ndarray) -> int:
    """Return the offset of the next row in the flattened ``table``, wrapping round to 0. ``row`` is such an offset."""
    return 0 if row + table.shape[1] == table.size else row + table.shape[1]


@kernel
def by_address(address: int, arguments: Arguments, table: np.ndarray, first: int, calls: int) -> int:
    """Time any function of these argument types that returns nothing. One cached loop serves them all."""
    slot, row, start = _park(arguments), first * table.shape[1], _now()
    for _ in range(calls):
        call_at(address, _reload(slot, arguments, pointer(table) + row))
        row = _next(row, table)
    return _now() - start


@functools.cache
def inlining(function: Any, rotates: bool) -> Loop:
    """Compile a loop around one function, which saves the few nanoseconds of an indirect call.

    With ``rotates``, each call uses the next copy of the arguments, as a cold case needs.
    """

    @numba.njit
    def loop(address: int, arguments: Arguments, table: np.ndarray, first: int, calls: int) -> int:
        slot, row, start = _park(arguments), first * table.shape[1], _now()
        for _ in range(calls):
            _sink(function(*_reload(slot, arguments, pointer(table) + row)))
            if rotates:
                row = _next(row, table)
        return _now() - start

    return loop


@kernel
def empty_loop(arguments: Arguments, table: np.ndarray, calls: int) -> int:
    """Time the loop that `inlining` makes, with no function in it. Unlike that loop, this can be cached on disk."""
    slot, start = _park(arguments), _now()
    for _ in range(calls):
        _reload(slot, arguments, pointer(table))
        _sink(None)
    return _now() - start


def address_table(sets: Sequence[Arguments]) -> np.ndarray:
    """Return the address of each array argument, with a row for each copy that the loop rotates through."""
    rows = [[value.ctypes.data if isinstance(value, np.ndarray) else 0 for value in (*values, None)] for values in sets]
    return np.array(rows, np.int64)
