"""How a project's files lie in the cache: an archive for each version, and each large file once, named by its hash.

An archive lists its large files in its first member. Builds link to a large file that they have not changed.
"""

import hashlib
import json
import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kernelfleet.kernels.host.cache import host_folder

LARGE_BYTES = 128 << 10
#: The name of the list of large files. git would never track a file of this name.
LIST_NAME = ".git/kernelfleet-large-files"
_SUFFIX, _LARGE_SUFFIX = ".tar.gz", ".large"
#: The time of every stored large file. A program that writes to one through its link changes that.
_UNTOUCHED = 946_684_800


class LargeFile(NamedTuple):
    #: Where it lies in the project, and its name in the cache.
    path: str
    name: str
    #: Its own time, which tools such as make go by.
    modified: float


def archive_path(digest: str) -> Path:
    return host_folder("trees") / f"{digest}{_SUFFIX}"


def every_archive() -> Iterator[Path]:
    return host_folder("trees").glob(f"*{_SUFFIX}")


def large_name(file: Path) -> str:
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()[:32]
    return f"{digest}{'x' * bool(file.stat().st_mode & 0o100)}{_LARGE_SUFFIX}"


def large_files(archive: Path) -> list[LargeFile]:
    """Return what an archive lists. A damaged one lists nothing."""
    with suppress(tarfile.TarError, EOFError), tarfile.open(archive) as packed:
        first = packed.next()
        if first and first.name == LIST_NAME and (listed := packed.extractfile(first)):
            return [LargeFile(*entry) for entry in json.load(listed)]
    return []


def files_of(archive: Path) -> list[Path]:
    """Return the files of the cache that make up a version: its archive, and then its large files."""
    return [archive, *dict.fromkeys(archive.with_name(file.name) for file in large_files(archive))]


def is_stored(name: str) -> bool:
    """Say whether the cache has one of the `files_of` a version, as it was written."""
    path = host_folder("trees") / name
    return path.exists() and (name.endswith(_SUFFIX) or path.stat().st_mtime == _UNTOUCHED)


def is_complete(digest: str) -> bool:
    return archive_path(digest).exists() and all(is_stored(file.name) for file in files_of(archive_path(digest)))


def begin(name: str) -> BinaryIO:
    """Open a file of the cache to add to it. It is there only after `finish`."""
    return _unfinished(name).open("ab")


def finish(name: str) -> None:
    path = _unfinished(name)
    if name.endswith(_LARGE_SUFFIX):
        path.chmod(0o755 if name.endswith(f"x{_LARGE_SUFFIX}") else 0o644)
        os.utime(path, (_UNTOUCHED, _UNTOUCHED))
    path.replace(path.with_name(name))


def store(name: str, source: Path) -> None:
    if not is_stored(name):
        shutil.copyfile(source, _unfinished(name))
        finish(name)


def _unfinished(name: str) -> Path:
    return host_folder("trees") / f"{name}.{os.getpid()}"


def copy_large_files(digest: str, root: Path) -> None:
    """Give a new build its own copy of each large file, which it is free to change."""
    for file in large_files(archive_path(digest)):
        (root / file.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(host_folder("trees") / file.name, root / file.path)
        os.utime(root / file.path, (file.modified, file.modified))


def share_large_files(digest: str, root: Path) -> list[str]:
    """Replace each large file that a finished build has left alone with a link to the cache's. Return their paths."""
    shared = []
    for file in large_files(archive_path(digest)):
        own, link = root / file.path, root.with_name("link")
        with suppress(OSError):  # The build has removed it, or the file system has no hard links.
            if is_stored(file.name) and not own.is_symlink() and large_name(own) == file.name:
                link.unlink(missing_ok=True)
                link.hardlink_to(host_folder("trees") / file.name)
                link.replace(own)
                shared.append(file.path)
    return shared


def is_untouched(shared: Path) -> bool:
    return shared.exists() and shared.stat().st_mtime == _UNTOUCHED


def delete_unused_files() -> None:
    used = {file for archive in every_archive() for file in files_of(archive)}
    for file in set(host_folder("trees").glob(f"*{_LARGE_SUFFIX}")) - used:
        file.unlink(missing_ok=True)
