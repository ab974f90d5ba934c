"""Load a llama.cpp build's ggml, and reach its CPU through the backend interface, as llama.cpp does.

That works for a build that holds code for many CPUs too, and for one that sends large products to a BLAS.
"""

import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernelfleet.kernels.errors import Unavailable
from kernelfleet.kernels.host.llama_builds import ggml_folder, libraries_in
from kernelfleet.kernels.peers.calls import bind

_IGNORE_LOG = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(lambda *_: None)
#: More than the size of ``ggml_threadpool_params``.
_POOL_OPTIONS_BYTES = 4096


@functools.cache
def library() -> ctypes.CDLL:
    """Return ggml, with its backends loaded. The functions of its base library are found through it too."""
    folder = ggml_folder()
    try:
        ctypes.CDLL(str(libraries_in(folder, "ggml-base")[0])).ggml_log_set(_IGNORE_LOG, None)
        for path in libraries_in(folder, "ggml-cpu")[:1]:  # A folder that was moved no longer finds it by itself.
            ctypes.CDLL(str(path))
        loaded = ctypes.CDLL(str(libraries_in(folder, "ggml")[0]))
        if not bind(loaded, "ggml_backend_dev_by_name")(b"CPU"):
            loaded.ggml_backend_load_all_from_path(bytes(folder))
    except (OSError, AttributeError) as error:
        raise Unavailable(f"the ggml in {folder} cannot be used: {error}") from None
    if not bind(loaded, "ggml_backend_dev_by_name")(b"CPU"):
        raise Unavailable(f"the ggml in {folder} has no backend for this CPU")
    return loaded


def calling(load: Callable[[], ctypes.CDLL]) -> Callable[..., Any]:
    """Return ``call(NAME, *arguments)``, which calls a library's ``ggml_NAME``. Python's floats pass as C's."""

    @functools.cache
    def function(name: str, result: Any) -> Callable[..., Any]:
        try:
            return bind(load(), f"ggml_{name}", result)
        except AttributeError:
            raise Unavailable(f"this ggml has no ggml_{name}; build a newer one") from None

    def call(name: str, *arguments: Any, result: Any = ctypes.c_void_p) -> Any:
        return function(name, result)(*(ctypes.c_float(v) if isinstance(v, float) else v for v in arguments))

    return call


call = calling(library)


@functools.cache
def require_type(kind: str) -> None:
    """Raise Unavailable if the build is older than a weight type. Asking it would end the process."""
    if kind.lower().encode() not in libraries_in(ggml_folder(), "ggml-base")[0].read_bytes().lower():
        raise Unavailable(f"this ggml has no type {kind}")


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("others", ctypes.c_void_p * 3))


@functools.cache
def cpu_library() -> ctypes.CDLL:
    """Return the library of the CPU's backend, which a build for many CPUs has several of."""
    found = _SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address_in(cpu_device(), "backend_get_features")), ctypes.byref(found))
    loaded = ctypes.CDLL(os.fsdecode(found.file))
    loaded.ggml_cpu_init()
    return loaded


def cpu_device() -> int:
    return int(call("backend_dev_by_name", b"CPU"))


def address_in(device: int, name: str) -> int | None:
    """Return the address of a function that only some backends have."""
    return call("backend_reg_get_proc_address", call("backend_dev_backend_reg", device), f"ggml_{name}".encode())


def _call_in(device: int, name: str, *arguments: int) -> int | None:
    address = address_in(device, name)
    return ctypes.CFUNCTYPE(*[ctypes.c_void_p] * (1 + len(arguments)))(address)(*arguments) if address else None


def _until_null(address: int | None) -> Iterator[int]:
    while address and (entry := ctypes.c_void_p.from_address(address).value):
        yield entry
        address += ctypes.sizeof(ctypes.c_void_p)


def cpu_features() -> set[str]:
    """Return the names of what the CPU's backend was built with, such as ``AVX512_VNNI``."""
    pairs = _until_null(_call_in(cpu_device(), "backend_get_features", 0))
    return {ctypes.string_at(name).decode() for name in list(pairs)[::2]}


def plain_buffer_type() -> int:
    return int(call("backend_dev_buffer_type", cpu_device()))


def rearranging_buffer_types() -> list[int]:
    """Return the kinds of buffer that rearrange weights for this CPU, the best first."""
    return list(_until_null(_call_in(cpu_device(), "backend_dev_get_extra_bufts", cpu_device())))


class GgmlBackends(NamedTuple):
    cpu: int
    #: It takes the products that it supports, if their weights are not rearranged.
    blas: int | None


@functools.cache
def backends(threads: int) -> GgmlBackends:
    """Return backends that use some number of threads. They last as long as the process, as their threads must."""

    def start(device: int) -> int:
        backend = call("backend_dev_init", device, None)
        _call_in(device, "backend_set_n_threads", backend, threads)
        return int(backend)

    cpu, options = start(cpu_device()), ctypes.create_string_buffer(_POOL_OPTIONS_BYTES)
    call("threadpool_params_init", options, threads)
    if pool := _call_in(cpu_device(), "threadpool_new", ctypes.addressof(options)):
        _call_in(cpu_device(), "backend_cpu_set_threadpool", cpu, pool)
    blas = call("backend_dev_by_name", b"BLAS")
    return GgmlBackends(cpu, start(blas) if blas else None)
