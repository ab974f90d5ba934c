"""The folder on this host that holds compiled kernels and other files that can be made again."""

import fcntl
import functools
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelfleet.kernels.errors import InfrastructureError


def host_folder(*parts: str) -> Path:
    """A subfolder of ``KERNELFLEET_CACHE``, else of a private temporary folder. Homes are often shared by hosts."""
    root = Path(os.environ.get("KERNELFLEET_CACHE") or Path(tempfile.gettempdir(), f"kernelfleet-{os.getuid()}"))
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if root.stat().st_uid != os.getuid():  # What is in it gets executed.
        raise InfrastructureError(f"{root} belongs to another user; set KERNELFLEET_CACHE to a folder of your own")
    folder = root.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Wait until no other process is inside this block for the same folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@functools.cache
def sources_hash(package: Path) -> str:
    """A digest of every Python file under a folder."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.relative_to(package).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]
