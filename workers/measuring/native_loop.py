"""Timed loops in machine code: one that calls a compiled function, and one that measures the core's frequency.

They are made with llvmlite alone, so they need no compiler on the host, and a run with no jitted variant never starts
numba. The calling loop cannot see into the function, so no work can be hoisted out of it.
"""

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm

_NOW = f"""
declare i32 @clock_gettime(i32, ptr)

define internal i64 @now() {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {int(time.CLOCK_MONOTONIC_RAW)}, ptr %time)
  %seconds = load i64, ptr %time
  %second_part = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %second_part
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %nanoseconds
  ret i64 %sum
}}
"""
_ADDITIONS_PER_ROUND = 16
#: A chain of dependent additions. An empty asm statement after each stops LLVM from merging them. The step is an
#: argument, because some cores add a constant with zero latency.
_CHAIN = """
define i64 @chain(i64 %rounds, i64 %step) {{
entry:
  %start = call i64 @now()
  br label %again
again:
  %value0 = phi i64 [0, %entry], [%value{count}, %again]
  %left = phi i64 [%rounds, %entry], [%fewer, %again]
  {additions}
  %fewer = sub i64 %left, 1
  %last = icmp eq i64 %fewer, 0
  br i1 %last, label %done, label %again
done:
  %stop = call i64 @now()
  %elapsed = sub i64 %stop, %start
  ret i64 %elapsed
}}
"""
#: ``row`` points at one call's arguments, which `compiled_arguments.argument_table` lays out.
_CALLER = """
define void @nothing() align 64 {{
  ret void
}}

define void @once(ptr %function, ptr %row, ptr %result) {{
  {call}
  {keep}
  ret void
}}

declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal void @dirty() noinline {{
  %stack = alloca [32768 x i8]
  call void @llvm.memset.p0.i64(ptr %stack, i8 -1, i64 32768, i1 true)
  ret void
}}

define void @on_dirty_stack(ptr %function, ptr %row, ptr %result) {{
  call void @dirty()
  call void @once(ptr %function, ptr %row, ptr %result)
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
#: These own the machine code, which is used until the process ends.
_engines: list[Any] = []


class Caller(NamedTuple):
    """The functions of `_CALLER` for one list of types."""

    #: Makes one call. Its three pointers come from ``ctypes.c_void_p.from_param``, which cuts ctypes' cost to a third.
    once: Callable[..., None]
    #: Like ``once``, after filling the unused part of the stack with bytes of 0xFF.
    on_dirty_stack: Callable[..., None]
    #: ``loop(function, table, table_end, first_row, calls)`` returns the nanoseconds that the calls took.
    loop: Callable[[int, int, int, int, int], int]
    #: The address of an empty function, for measuring the loop's own cost.
    nothing: int


@functools.cache
def caller(returns: str, parameters: tuple[str, ...]) -> Caller:
    """Make the loop for functions of these LLVM types. A parameter's type may be followed by an attribute."""
    lines = []
    for place, kind in enumerate(parameters):
        lines.append(f"%slot{place} = getelementptr i64, ptr %row, i64 {place}")
        lines.append(f"%value{place} = load {kind.partition(' ')[0]}, ptr %slot{place}")
    call = f"call {returns} %function({', '.join(f'{kind} %value{place}' for place, kind in enumerate(parameters))})"
    lines.append(call if returns == "void" else f"%returned = {call}")
    text = _CALLER.format(
        call="\n  ".join(lines),
        keep="" if returns == "void" else f"store {returns} %returned, ptr %result",
        width=max(1, len(parameters)),
    )
    address_of = _compile(text)
    address, count = ctypes.c_void_p, ctypes.c_int64
    return Caller(
        ctypes.PYFUNCTYPE(None)(address_of("once")),
        ctypes.PYFUNCTYPE(None)(address_of("on_dirty_stack")),
        ctypes.CFUNCTYPE(count, address, address, address, address, count)(address_of("loop")),
        address_of("nothing"),
    )


def core_ghz(rounds: int) -> float:
    """Measure this core's clock with a chain of one-cycle additions. The TSC cannot: it ticks at a fixed rate."""
    return _ADDITIONS_PER_ROUND * rounds / _chain()(rounds, 3)


@functools.cache
def _chain() -> Callable[[int, int], int]:
    lines = []
    for place in range(_ADDITIONS_PER_ROUND):
        lines.append(f"%sum{place} = add i64 %value{place}, %step")
        lines.append(f'%value{place + 1} = call i64 asm sideeffect "", "=r,0"(i64 %sum{place})')
    address_of = _compile(_CHAIN.format(count=_ADDITIONS_PER_ROUND, additions="\n  ".join(lines)))
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(address_of("chain"))


def _compile(text: str) -> Callable[[str], int]:
    """Compile LLVM's assembly, which may call ``now``. Return a function that gives the address of each name in it."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_NOW + text), machine)
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address
