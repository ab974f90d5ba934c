"""Apple's BLAS, Accelerate, whose threads threadpoolctl can neither see nor limit."""

import ctypes
import functools
import sys
from typing import Any

_PATH = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_MULTI_THREADED, _SINGLE_THREADED = 0, 1


@functools.cache
def _library() -> Any:
    return ctypes.CDLL(_PATH) if sys.platform == "darwin" else None


def is_fixed() -> bool:
    """Say whether Accelerate's number of threads cannot be changed once a process has started, as before macOS 15."""
    return _library() is not None and not hasattr(_library(), "BLASSetThreading")


def is_numpys_blas() -> bool:
    import numpy as np

    return "accelerate" in np.show_config("dicts")["Build Dependencies"]["blas"]["name"].lower()


def limit(count: int) -> None:
    """Make this thread's Accelerate calls single-threaded if ``count`` is 1, or else use ``VECLIB_MAXIMUM_THREADS``."""
    if hasattr(_library(), "BLASSetThreading"):
        _library().BLASSetThreading(_SINGLE_THREADED if count == 1 else _MULTI_THREADED)
