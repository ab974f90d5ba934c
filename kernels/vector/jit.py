"""These decorators compile the built-in kernels with numba, and cache the machine code on disk.

`kernel` and `parallel_kernel` mark entry points, which Python can call. `helper` and `inline` mark functions that only
jitted code calls.

numba's own cache misses edits to imported helpers, and parallel writers can corrupt it. Ours is a folder on the host,
named by a hash of every kernel source and of the CPU that numba compiles for. It is locked while it is read or written.
"""

import functools
import hashlib
import itertools
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import bytecode, caching, cgutils, codegen, compiler, config
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from kernelfleet.kernels.host.cache import exclusive, host_folder, sources_hash
from kernelfleet.kernels.host.versions import require_supported
from kernelfleet.kernels.vector import FEATURES

require_supported("numba")

# numba tells functions of one name apart by a counter, which is part of the symbol in the machine code. Cached code
# keeps its symbols, and a process binds each symbol to the first code that it loaded. If every process counted from 1,
# a kernel could call a namesake that another process had compiled, such as the packing loop of another engine.
bytecode.FunctionIdentity._unique_ids = itertools.count(secrets.randbits(40) << 24)


@functools.cache
def _folder() -> Path:
    build = (numba.__version__, config.CPU_NAME, config.CPU_FEATURES, config.OPT, config.BOUNDSCHECK, sorted(FEATURES))
    return host_folder(
        "compiled", sources_hash(Path(__file__).parents[1]), hashlib.sha256(repr(build).encode()).hexdigest()[:8]
    )


class _Locator(caching._CacheLocator):
    """Finds cached code by the source's content and not its path, so that a copy in a new folder need not compile."""

    def __init__(self, function: Any, file: str) -> None:
        self._function, self._py_file = function, file

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(_folder() / self._function.__module__)

    def get_source_stamp(self) -> bytes:
        return hashlib.sha256(Path(self._py_file).read_bytes()).digest()

    def get_disambiguator(self) -> str:
        return str(self._function.__code__.co_firstlineno)


class _LockedCache(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_Locator,)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with exclusive(_folder()):
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with exclusive(_folder()):
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any], *, parallel: bool = False) -> Any:
    """Make a cached entry point. The function may close over plain values, but not over other jitted functions."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", parallel=parallel, no_cfunc_wrapper=True)(function)
    dispatcher._cache = _LockedCache(function)
    return dispatcher


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Make a cached entry point of a function that has a ``numba.prange`` loop."""
    return kernel(function, parallel=True)


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """Code that is optimised and turned into machine code only as part of the kernel that calls it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def helper(function: Callable[..., Any], *, always_inline: bool = False) -> Any:
    """Make a function that only jitted code can call, and only with positional arguments.

    ``numba.njit`` would do, but it optimises and assembles a function again at every level of the call tree above
    it, and once more for each literal argument, which more than doubles the time to compile a kernel.
    """

    @functools.cache
    def compiled(argument_types: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.nrt = True
        flags.error_model, flags.forceinline = "numpy", always_inline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _LinkOnlyLibrary(target.codegen(), function.__qualname__)
        return compiler.compile_extra(typing, target, function, argument_types, None, flags, {}, library)

    def define(_: Any, *argument_types: Any) -> Any:
        callee = compiled(tuple(map(types.unliteral, argument_types)))

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.add_linking_libs([callee.library])
            values = cgutils.unpack_tuple(builder, arguments[0])
            return context.call_internal(builder, callee.fndesc, callee.signature, values)

        return callee.signature.return_type(types.StarArgTuple.from_types(callee.signature.args)), emit

    callable_ = intrinsic(define)
    callable_.py_func = function
    return callable_


def inline(function: Callable[..., Any]) -> Any:
    """Make a `helper` that is always inlined, as it must be if the vectors that it takes are to stay in registers."""
    return helper(function, always_inline=True)
