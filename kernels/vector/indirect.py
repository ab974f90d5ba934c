"""Call a numba function through its address, so that the caller need not be compiled again for each callee.

From Python, `compile_for` compiles the callee and `address_of` gives its address. Jitted code passes that to `call_at`.
"""

from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernelfleet.kernels.vector.values import Typed


def compile_for(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Compile a jitted function for the types of ``arguments``, and return numba's ``CompileResult``.

    Returns None if the function is not compiled by numba for the CPU, or runs in object mode.
    """
    if not isinstance(function, numba.core.registry.CPUDispatcher) or function.targetoptions.get("forceobj"):
        return None
    kinds = tuple(map(numba.typeof, arguments))
    signature = function.typingctx.resolve_function_type(numba.typeof(function), kinds, {})
    return function.overloads.get(signature.args) if signature else None


def address_of(compiled: Any, arguments: tuple[Any, ...]) -> int | None:
    """Return the address of what `compile_for` returned, or None if `call_at` cannot call it with these arguments."""
    if compiled.signature != types.none(*map(numba.typeof, arguments)):
        return None
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call_at(_: Any, address: Any, values: Any) -> Typed:
    """Call a function that returns nothing with a tuple of arguments. What it raises is raised here."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        convention, kinds = context.call_conv, list(values)
        callee = builder.inttoptr(arguments[0], convention.get_function_type(types.none, kinds).as_pointer())
        unpacked = cgutils.unpack_tuple(builder, arguments[1])
        status, _ = convention.call_function(builder, callee, types.none, kinds, unpacked)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(address, values), emit
