"""Calls and times a compiled function, from a loop that LLVM makes for its types.

The loop is the same whatever the variant's compiler and flags, needs no compiler on the host, and cannot see into the
function, so no work can be hoisted out of it. It uses llvmlite alone, which starts in a tenth of numba's time.
"""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from kernelfleet.kernels.compiled_declaration import CType, Declaration
from kernelfleet.workers.building.loader import LoadedFunction
from kernelfleet.workers.measuring.compiled_arguments import Describe, argument_table
from kernelfleet.workers.measuring.timers import NATIVE, Arguments, Batch, Timer

_FLOATING_TYPES = {2: "half", 4: "float", 8: "double"}
_FLOOR_CALLS = 100_000
#: ``row`` points at one call's arguments, which `argument_table` lays out.
_MODULE = """
declare i32 @clock_gettime(i32, ptr)

define internal i64 @now() {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {clock}, ptr %time)
  %seconds = load i64, ptr %time
  %second_part = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %second_part
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %nanoseconds
  ret i64 %sum
}}

define void @nothing() align 64 {{
  ret void
}}

define void @once(ptr %function, ptr %row, ptr %result) {{
  {call}
  {keep}
  ret void
}}

define i64 @loop(ptr %function, ptr %table, ptr %end, ptr %first, i64 %calls) align 64 {{
entry:
  %start = call i64 @now()
  %none = icmp eq i64 %calls, 0
  br i1 %none, label %done, label %again
again:
  %row = phi ptr [%first, %entry], [%next, %again]
  %left = phi i64 [%calls, %entry], [%fewer, %again]
  {call}
  %after = getelementptr i64, ptr %row, i64 {width}
  %wraps = icmp eq ptr %after, %end
  %next = select i1 %wraps, ptr %table, ptr %after
  %fewer = sub i64 %left, 1
  %last = icmp eq i64 %fewer, 0
  br i1 %last, label %done, label %again
done:
  %stop = call i64 @now()
  %elapsed = sub i64 %stop, %start
  ret i64 %elapsed
}}
"""


class _Caller(NamedTuple):
    """The functions of `_MODULE` for one list of types."""

    once: Callable[[int, int, int], None]
    loop: Callable[[int, int, int, int, int], int]
    nothing: int
    #: Owns their machine code.
    engine: Any


class CompiledFunction:
    """A compiled variant that has been loaded. It is a `NativeCode`, and can be called from Python too."""

    def __init__(self, loaded: LoadedFunction, declaration: Declaration, describe: Describe) -> None:
        self._loaded, self._declaration, self._describe = loaded, declaration, describe
        returns = declaration.returns
        self._returns_number = returns.dtype is not None and not returns.is_pointer
        self._result = np.zeros(1, returns.dtype if self._returns_number else np.uint64)
        self._result_address = self._result.ctypes.data
        types = tuple(_llvm_type(parameter.type) for parameter in declaration.parameters)
        self._caller = _caller(_llvm_type(returns).partition(" ")[0] if self._returns_number else "void", types)
        self.detach()

    def attach(self, sets: Sequence[Arguments]) -> None:
        """Check the copies of the arguments, which are then the only ones that the function can be called with."""
        self._table, self._sets = argument_table(self._declaration, sets, self._describe), sets
        start, pitch = self._table.ctypes.data, self._table.strides[0]
        self._rows = {tuple(map(id, arguments)): start + index * pitch for index, arguments in enumerate(sets)}

    def detach(self) -> None:
        """Let go of the arguments."""
        self._sets, self._rows = (), {}

    def __call__(self, *arguments: Any) -> Any:
        # Arguments are converted beforehand, so that a call from Python costs about what one through a binding does.
        self._caller.once(self._loaded.address, self._rows[tuple(map(id, arguments))], self._result_address)
        return self._result[0] if self._returns_number else None

    def timer(self, inline: bool) -> Timer:
        """Return a timer on the native clock. The function is never inlined: it runs as its compiler made it."""

        def bind(sets: Sequence[Arguments]) -> Batch:
            assert sets is self._sets
            return _batch(self._caller, self._loaded.address, self._table)

        return Timer(NATIVE, bind, _floor, may_inline=False)


def _batch(caller: _Caller, address: int, table: np.ndarray) -> Batch:
    start, pitch = table.ctypes.data, table.strides[0]

    def batch(first: int, calls: int) -> int:
        return caller.loop(address, start, start + table.nbytes, start + first % len(table) * pitch, calls)

    return batch


@functools.cache
def _floor() -> float:
    caller = _caller("void", ())
    batch = _batch(caller, caller.nothing, np.zeros((1, 1), np.uint64))
    return min(batch(0, _FLOOR_CALLS) for _ in range(5)) / _FLOOR_CALLS


def _llvm_type(kind: CType) -> str:
    """Return LLVM's type, followed for a narrow integer by how the caller must widen it."""
    if kind.is_pointer:
        return "ptr"
    dtype = np.dtype(kind.dtype)
    if dtype.kind == "f":
        return _FLOATING_TYPES[dtype.itemsize]
    if dtype.itemsize >= 4:
        return f"i{8 * dtype.itemsize}"
    return f"i{8 * dtype.itemsize} {'signext' if dtype.kind == 'i' else 'zeroext'}"


@functools.cache
def _caller(returns: str, parameters: tuple[str, ...]) -> _Caller:
    lines = []
    for place, kind in enumerate(parameters):
        lines.append(f"%slot{place} = getelementptr i64, ptr %row, i64 {place}")
        lines.append(f"%value{place} = load {kind.partition(' ')[0]}, ptr %slot{place}")
    call = f"call {returns} %function({', '.join(f'{kind} %value{place}' for place, kind in enumerate(parameters))})"
    lines.append(call if returns == "void" else f"%returned = {call}")
    text = _MODULE.format(
        clock=int(time.CLOCK_MONOTONIC_RAW),
        call="\n  ".join(lines),
        keep="" if returns == "void" else f"store {returns} %returned, ptr %result",
        width=max(1, len(parameters)),
    )
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
    engine.finalize_object()
    address, count = ctypes.c_void_p, ctypes.c_int64
    return _Caller(
        ctypes.CFUNCTYPE(None, address, address, address)(engine.get_function_address("once")),
        ctypes.CFUNCTYPE(count, address, address, address, address, count)(engine.get_function_address("loop")),
        engine.get_function_address("nothing"),
        engine,
    )
