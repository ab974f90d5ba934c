"""These loops measure bandwidth. They do nothing but read, write or copy ``data``, ``passes`` times over.

``data`` is float32, and starts on a cache line. A copy goes from its first half to its second. A name that ends in
``_streaming`` uses non-temporal stores, which bypass the caches. One that ends in ``_streams`` reads several *runs*, or
contiguous ranges of memory, at once.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.vector import (
    LANES,
    Ptr,
    copy_bytes,
    fence,
    keep,
    load,
    load_rows,
    opaque,
    pointer,
    prefetch,
    splat,
    store,
    stream,
)
from kernelfleet.kernels.vector.jit import helper, kernel

#: The number of runs that are read at once, and the floats that each step of a writing loop stores.
_STREAMS, _STEP = 8, 4 * LANES
#: The number of floats in ``data`` is a multiple of this.
GRAIN = _STREAMS * 16 * 2


@kernel
def read_in_order(data: np.ndarray, passes: int) -> None:
    for _ in range(passes):
        for i in range(0, data.size, 8 * LANES):
            keep(load_rows(pointer(data) + i, LANES, 8, LANES))


@kernel
def read_streams(data: np.ndarray, passes: int) -> None:
    """Read several runs at once. Beyond the caches, that lets one core have more cache lines in flight."""
    share = data.size // _STREAMS
    for _ in range(passes):
        for i in range(0, share, LANES):
            keep(load_rows(pointer(data) + i, share, _STREAMS, LANES))


def _writer(put: Any) -> Any:
    """Return a writing loop that stores with ``put``, which is `store` or the non-temporal `stream`."""

    @helper
    def write(data: Ptr, size: int, passes: int) -> None:
        for _ in range(passes):
            target, value = opaque(data), splat(opaque(np.float32(1)), _STEP)
            for i in range(0, size, _STEP):
                put(target + i, value)
        fence()

    return write


def _copier(put: Any, ahead: int = 0) -> Any:
    """Return a copying loop that stores with ``put``, and prefetches ``ahead`` floats in advance unless that is 0."""

    @helper
    def copy(data: Ptr, half: int, passes: int) -> None:
        for _ in range(passes):
            source = opaque(data)
            for i in range(0, half, 32):
                if ahead:
                    prefetch(source + (i + ahead))
                    prefetch(source + (i + ahead + 16))
                put(source + (half + i), load(source + i, 32))
        fence()

    return copy


_write, _write_streaming, _copy, _copy_streaming = (
    _writer(store),
    _writer(stream),
    _copier(store),
    _copier(stream, ahead=3072),
)


@kernel
def write(data: np.ndarray, passes: int) -> None:
    _write(pointer(data), data.size, passes)


@kernel
def write_streaming(data: np.ndarray, passes: int) -> None:
    _write_streaming(pointer(data), data.size, passes)


@kernel
def copy(data: np.ndarray, passes: int) -> None:
    _copy(pointer(data), data.size // 2, passes)


@kernel
def copy_streaming(data: np.ndarray, passes: int) -> None:
    _copy_streaming(pointer(data), data.size // 2, passes)


@kernel
def memcpy(data: np.ndarray, passes: int) -> None:
    for _ in range(passes):
        source = opaque(pointer(data))
        copy_bytes(source + data.size // 2, source, 2 * data.size)


@kernel
def copy_streams(data: np.ndarray, passes: int) -> None:
    """Read several runs at once, and write them to one run with non-temporal stores."""
    half = data.size // 2
    share = half // _STREAMS
    for _ in range(passes):
        source = opaque(pointer(data))
        for i in range(0, share, 16):
            for part in range(_STREAMS):
                prefetch(source + (part * share + i + 256))
                stream(source + (half + _STREAMS * i + 16 * part), load(source + (part * share + i), 16))
    fence()
