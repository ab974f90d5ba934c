"""Call a C function from jitted code, so that another library's time does not include the overhead of ctypes."""

import ctypes
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kernelfleet.kernels.vector.jit import kernel
from kernelfleet.kernels.vector.values import Typed, primitive

#: The arguments that a stored call has room for. `make_call` always passes this many, and the unused ones are zero.
_MOST_ARGUMENTS = 4


@primitive
def call_c(_: Any, address: Any, values: Any) -> Typed:
    """Call the function at an address with a tuple of arguments, and ignore what it returns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        unpacked = [builder.extract_value(arguments[1], index) for index in range(len(values))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), unpacked)

    return types.void(address, values), emit


def address_of_c(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def bind(library: ctypes.CDLL, name: str, result: Any = ctypes.c_void_p) -> Callable[..., Any]:
    """Return a C function to which Python integers pass as 64 bits. By default, ctypes would cut a pointer short."""
    function = library[name]
    function.restype = result
    return lambda *values: function(*(ctypes.c_int64(v) if isinstance(v, int) else v for v in values))


def stored_call(function: Any, arguments: tuple[int, ...], resources: ExitStack) -> np.ndarray:
    """Return a call as an array for `make_call`. ``resources`` are released when the array is garbage-collected."""
    call = np.zeros(1 + _MOST_ARGUMENTS, np.int64)
    call[: 1 + len(arguments)] = address_of_c(function), *arguments
    weakref.finalize(call, resources.pop_all().close)
    return call


def keep_alive(resources: ExitStack, *objects: object) -> None:
    """Hold on to memory that a library has pointers into, until the resources are released."""
    resources.callback(lambda: objects)


@kernel
def make_call(call: np.ndarray) -> None:
    """Make a call that `stored_call` returned: a function's address, followed by its integer or pointer arguments."""
    call_c(call[0], (call[1], call[2], call[3], call[4]))
