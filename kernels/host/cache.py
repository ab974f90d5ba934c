"""Manage this host's cache folder, which holds compiled kernels and other files that can be made again."""

import fcntl
import functools
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelfleet.kernels.errors import InfrastructureError

#: A disk with fewer free bytes than this cannot hold a compiled kernel.
_LEAST_ROOM = 1 << 20


def _root() -> Path:
    return Path(os.environ.get("KERNELFLEET_CACHE") or Path(tempfile.gettempdir(), f"kernelfleet-{os.getuid()}"))


@contextmanager
def using_cache() -> Iterator[None]:
    """Report a file that cannot be read or written in this block as a failure of the host's cache folder."""
    try:
        yield
    except OSError as error:
        raise InfrastructureError(
            f"the cache folder {_root()} cannot be written to: {error.strerror or error}; "
            "make room there, or set KERNELFLEET_CACHE to another folder"
        ) from error


def host_folder(*parts: str) -> Path:
    """Create and return a subfolder of the cache.

    The cache is ``KERNELFLEET_CACHE``, or else a private temporary folder. It is not in the user's home, because
    several hosts often share that.
    """
    root = _root()
    with using_cache():
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if root.stat().st_uid != os.getuid():  # What is in it gets executed.
            raise InfrastructureError(f"{root} belongs to another user; set KERNELFLEET_CACHE to a folder of your own")
        folder = root.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"{folder} is read-only")
    return folder


def check_cache() -> None:
    """Raise `InfrastructureError` if the cache folder is full or read-only."""
    with using_cache(), tempfile.TemporaryFile(dir=host_folder()) as file:
        file.write(bytes(_LEAST_ROOM))


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Wait until no other process is inside this block for the same folder of the cache, which the block writes to."""
    with using_cache():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


@functools.cache
def sources_hash(package: Path) -> str:
    """Return a digest of the names and bytes of every Python file under a folder."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.relative_to(package).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]
