"""Find a shared library by its short name, as in ``needs="library:dnnl"``."""

import ctypes
import ctypes.util
import functools
import os
import re
import sys
from pathlib import Path


def library_path(name: str) -> str | None:
    """Look on ``LD_LIBRARY_PATH``, then where pip and conda put libraries, then wherever the system keeps them."""
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)), f"{sys.prefix}/lib"]
    for folder in map(Path, folders):
        if found := [*folder.glob(f"lib{name}.so*"), *folder.glob(f"lib{name}.dylib")]:
            # The highest version. The name without a version comes last, because it may be a linker script.
            return str(max(found, key=lambda path: [int(number) for number in re.findall(r"\.(\d+)", path.name)]))
    return _system_library(name)


@functools.cache
def _system_library(name: str) -> str | None:
    return ctypes.util.find_library(name)


@functools.cache
def load_library(name: str) -> ctypes.CDLL:
    """Load a library. Raise FileNotFoundError if it is not installed, and OSError if it cannot be loaded."""
    if (path := library_path(name)) is None:
        raise FileNotFoundError(f"lib{name} is not installed")
    return ctypes.CDLL(path)
