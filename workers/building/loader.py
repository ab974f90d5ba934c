"""Loads a built library into the measuring process."""

import _ctypes
import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from pathlib import Path

from kernelfleet.workers.building.build import Library
from kernelfleet.workers.building.errors import CannotMeasure
from kernelfleet.workers.building.namesakes import kept_apart

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class LoadedFunction:
    """The address of a library's function, which is valid while this object lives."""

    def __init__(self, library: Library, may_unload: bool) -> None:
        """Load the library. With ``may_unload``, it is closed when this object is garbage collected.

        ``tune`` needs that, because a process cannot keep ten thousand libraries mapped. Such a library must depend on
        nothing but the runtime.
        """
        self._handle = _open(library.path, is_ready_made=False) if may_unload else _open_for_good(library)
        try:
            symbol = ctypes.c_void_p.in_dll(self._handle, library.symbol)
        except ValueError:
            advice = 'it must be global in assembly, extern "C" in C++, and #[no_mangle] pub extern "C" in Rust'
            raise CannotMeasure("crashed", f"no function named {library.symbol} is exported: {advice}") from None
        self.address = (symbol.value or 0) if library.is_indirect else ctypes.addressof(symbol)
        if may_unload:
            weakref.finalize(self, _ctypes.dlclose, self._handle._handle).atexit = False

    def on_openmp_threads(self, count: int, work: Callable[[], object]) -> None:
        """Call ``work`` on each of ``count`` threads of the library's OpenMP runtime, if it has one."""
        if parallel := getattr(self._handle, "GOMP_parallel", None):  # LLVM's and Intel's runtimes have it too.
            parallel(_Task(lambda _: work()), None, count, 0)


@functools.cache
def _open_for_good(library: Library) -> ctypes.CDLL:
    with kept_apart((*library.needs, library.path)) as (*needs, path):
        for needed in needs:
            _open(needed, is_ready_made=True)
        return _open(path, is_ready_made=not library.is_indirect)


def _open(path: Path, is_ready_made: bool) -> ctypes.CDLL:
    """Load a shared library, or raise `CannotMeasure`.

    ``is_ready_made`` says that the library may have been built on another host. Failing to load it is then a skip and
    not a crash, unless a symbol is undefined.
    """
    try:
        return ctypes.CDLL(str(path), os.RTLD_NOW | os.RTLD_LOCAL)
    except OSError as error:
        cause = str(error).removeprefix(f"{path}: ")
        if "undefined symbol" in cause:
            raise CannotMeasure("crashed", f"{cause}; add what defines it to sources or libraries") from error
        if is_ready_made:  # It may be for another architecture, or need a newer libc.
            raise CannotMeasure("skipped", f"this host cannot load {path.name}: {cause}") from error
        raise CannotMeasure("crashed", f"cannot load what was built: {cause}") from error
