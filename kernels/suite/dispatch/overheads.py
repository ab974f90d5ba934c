"""Declare the benchmarks of what running an operation costs besides its arithmetic, for the dispatcher to add.

They time copies to and from a GPU, the launch of an empty GPU kernel, and *promotion*, which is reading inputs from
disk into memory. ``size`` is in bytes. ``set`` says whether a dispatch policy is fitted to a case (``fit``) or only
scored on it (``test``).
"""

import fcntl
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from kernelfleet.kernels.api import Backend, Case, benchmark, grid
from kernelfleet.kernels.errors import Unavailable
from kernelfleet.kernels.host.cache import host_folder
from kernelfleet.kernels.suite.dispatch.shapes import FIT, KIB, TEST
from kernelfleet.kernels.suite.transformer.gpu import driver_launch, launching

#: The sizes of the copies to and from a GPU: powers of four from 1 KiB to 64 MiB, and test sizes between them.
_LINK_SIZES = grid(size=[KIB << 2 * step for step in range(9)], set=FIT)
_LINK_SIZES += grid(size=[3 * KIB << 2 * step for step in range(8)], set=TEST)
_OPTIONS: dict[str, Any] = {"reference": lambda x: x, "arithmetic": None, "effort": 0.3}
_ON_GPU: dict[str, Any] = {"backend": Backend.GPU_COMPUTE, "device": "cuda"}
#: A read that bypasses the page cache needs its buffer aligned to this many bytes.
_PAGE = 4096


def _random_bytes(rng: np.random.Generator, size: int) -> np.ndarray:
    return np.frombuffer(bytearray(rng.bytes(size)), np.uint8)


# These cases count their bytes as items, so that they are not compared with the memory's peak bandwidth.
@benchmark(_LINK_SIZES, name="dispatch_upload", **_OPTIONS)
def upload(rng: np.random.Generator, size: int, set: str) -> Case:
    return Case(_random_bytes(rng, size), out=np.empty(size, np.uint8), items=size)


def _up(x: Any, out: Any) -> tuple[Any, ...]:
    return launching.copier("host_to_device"), out, x.copy_to_host(), x.nbytes


def _up_from_pinned(x: Any, out: Any) -> tuple[Any, ...]:
    return launching.copier("host_to_device"), out, x.copy_to_host(_pinned_like(x)), x.nbytes


def _pinned_like(x: Any) -> np.ndarray:
    from numba import cuda

    return cuda.pinned_array(x.shape, x.dtype)


upload.variant("pageable", prepare=_up, **_ON_GPU)(launching.copy)
upload.variant("pinned", role="peer", prepare=_up_from_pinned, **_ON_GPU)(launching.copy)


@benchmark(_LINK_SIZES, name="dispatch_download", **_OPTIONS)
def download(rng: np.random.Generator, size: int, set: str) -> Case:
    return Case(_random_bytes(rng, size), items=size)


def _down(x: Any) -> tuple[Any, ...]:
    return launching.copier("device_to_host"), np.full(x.shape, 0, np.uint8), x, x.nbytes


def _down_to_pinned(x: Any) -> tuple[Any, ...]:
    target = _pinned_like(x)
    target[:] = 0  # Pinned memory is reused, and could hold the right answer already.
    return launching.copier("device_to_host"), target, x, x.nbytes


download.variant("pageable", prepare=_down, **_ON_GPU)(launching.copy)
download.variant("pinned", role="peer", prepare=_down_to_pinned, **_ON_GPU)(launching.copy)


@benchmark(name="dispatch_unified_memory", **_OPTIONS)
def unified_memory(rng: np.random.Generator) -> Case:
    """Check that a kernel can work in the host's memory, on a GPU that has no memory of its own.

    Where this passes, a dispatch policy counts no time for copies.
    """
    return Case(rng.random(KIB, np.float32))


def _has_own_memory() -> str | None:
    from numba import cuda

    return None if cuda.get_current_device().INTEGRATED else "this GPU has memory of its own"


def _in_host_memory(x: Any) -> tuple[Any, ...]:
    from numba import cuda

    from kernelfleet.kernels.suite.transformer.gpu import streaming

    source, target = (cuda.mapped_array(x.shape, x.dtype) for _ in range(2))
    source[:], target[:] = x.copy_to_host(), np.nan
    return streaming.copy(source, target), source, target


@unified_memory.variant("mapped", prepare=_in_host_memory, skip=_has_own_memory, **_ON_GPU)
def _copy_without_transfers(configured: Any, source: Any, target: Any) -> Any:
    configured(source, target)
    return target


@benchmark(reference=None, name="dispatch_launch", arithmetic=None)
def launch(rng: np.random.Generator) -> Case:
    return Case()


launching.add_kernel(launch, "empty", "limits", "nothing")
launch.variant("driver", role="peer", prepare=driver_launch.prepare, skip=driver_launch.reason_to_skip, **_ON_GPU)(
    driver_launch.launch
)


def _disk_folder() -> Path:
    folder = Path(os.environ.get("KERNELFLEET_DISK") or host_folder()).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    if mounts and max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype in ("tmpfs", "ramfs"):
        raise Unavailable(f"{folder} is in memory; set KERNELFLEET_DISK to a folder on the disk that holds cold data")
    return folder


def _past_the_page_cache(data: np.ndarray) -> Any:
    """Return a temporary file of these bytes. Reads bypass the page cache, so it need not be emptied between calls."""
    file = tempfile.TemporaryFile(dir=_disk_folder(), buffering=0)  # noqa: SIM115
    data.tofile(file)
    os.fsync(file.fileno())
    fcntl.fcntl(file, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))
    return file


@benchmark(grid(size=[4 * KIB << 2 * step for step in range(8)], set=FIT), name="dispatch_promotion", **_OPTIONS)
def promotion(rng: np.random.Generator, size: int, set: str) -> Case:
    try:
        _past_the_page_cache(np.zeros(_PAGE, np.uint8)).close()
    except OSError as error:
        raise Unavailable(f"{_disk_folder()} allows no direct reads: {error.strerror}") from error
    return Case(_random_bytes(rng, size), items=size)


def _on_disk(data: np.ndarray) -> tuple[Any, np.ndarray]:
    space = np.full(data.size + _PAGE, 0, np.uint8)
    return _past_the_page_cache(data), space[-space.ctypes.data % _PAGE :][: data.size]


@promotion.variant("direct_read", needs="linux", backend=Backend.CPU_SCALAR, prepare=_on_disk)
def _read(file: Any, target: np.ndarray) -> np.ndarray:
    os.preadv(file.fileno(), [target.data], 0)
    return target
