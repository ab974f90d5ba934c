"""A compiled variant as a function that can be verified, and timed from a native loop or from Python."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelfleet.kernels.api.compiled_declaration import CType, Declaration
from kernelfleet.workers.building.loader import LoadedFunction
from kernelfleet.workers.devices.timers import NATIVE, Arguments, Batch, Timer
from kernelfleet.workers.measuring import native_loop
from kernelfleet.workers.measuring.compiled_arguments import Describe, argument_table

_FLOATING_TYPES = {2: "half", 4: "float", 8: "double"}
_pointer = ctypes.c_void_p.from_param
_FLOOR_CALLS = 100_000


class CompiledFunction:
    """A compiled variant that has been loaded. It is a `NativeCode`, and can be called from Python too."""

    def __init__(self, loaded: LoadedFunction, declaration: Declaration, describe: Describe) -> None:
        self.loaded, self._declaration, self._describe = loaded, declaration, describe
        returns = declaration.returns
        self._returns_number = returns.dtype is not None and not returns.is_pointer
        self._result = np.zeros(1, returns.dtype if self._returns_number else np.uint64)
        self._function_pointer, self._result_pointer = _pointer(loaded.address), _pointer(self._result.ctypes.data)
        types = tuple(_llvm_type(parameter.type) for parameter in declaration.parameters)
        self._caller = native_loop.caller(
            _llvm_type(returns).partition(" ")[0] if self._returns_number else "void", types
        )
        self._once = self._caller.once
        self._sets: Sequence[Arguments] = ()
        self._rows: dict[int, Any] = {}

    def attach(self, sets: Sequence[Arguments]) -> None:
        """Check and convert ``sets``: one tuple of arguments for each copy of the case's arrays.

        From now on, the function can be called only with these very objects.
        """
        self._table, self._sets = argument_table(self._declaration, sets, self._describe), sets
        start, pitch = self._table.ctypes.data, self._table.strides[0]
        # A call from Python must find its row of the table. It does so by the id() of one argument: the one that has
        # the most distinct objects among the sets.
        identities = [list(map(id, values)) for values in zip(*sets, strict=True)] or [[id(None)]]
        self._key_argument = max(range(len(identities)), key=lambda place: len(set(identities[place])))
        self._rows = {}
        for index, identity in enumerate(identities[self._key_argument]):
            self._rows.setdefault(identity, _pointer(start + index * pitch))

    def detach(self) -> None:
        """Let go of the arguments."""
        self._sets, self._rows = (), {}

    def __call__(self, *arguments: Any) -> Any:
        # Arguments are converted beforehand, so that a call from Python costs about what one through a binding does.
        row = self._rows[id(arguments[self._key_argument] if arguments else None)]
        self._once(self._function_pointer, row, self._result_pointer)
        return self._result[0] if self._returns_number else None

    def on_dirty_stack(self, *arguments: Any) -> Any:
        """Call the function with NaN in the stack below it, so that a local array that it never set shows."""
        self._once = self._caller.on_dirty_stack
        try:
            return self(*arguments)
        finally:
            self._once = self._caller.once

    def timer(self, inline: bool) -> Timer:
        """Return a timer on the native clock. The function is never inlined: it runs as its compiler made it."""

        def bind(sets: Sequence[Arguments]) -> Batch:
            assert sets is self._sets
            return _batch(self._caller, self.loaded.address, self._table)

        return Timer(NATIVE, bind, _floor, may_inline=False)


def _batch(caller: native_loop.Caller, address: int, table: np.ndarray) -> Batch:
    start, pitch = table.ctypes.data, table.strides[0]

    def batch(first: int, calls: int) -> int:
        return caller.loop(address, start, start + table.nbytes, start + first % len(table) * pitch, calls)

    return batch


@functools.cache
def _floor() -> float:
    """Return the nanoseconds that the native loop measures for an empty function."""
    caller = native_loop.caller("void", ())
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
