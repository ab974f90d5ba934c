"""Keep the host's cache folder within its limit, by deleting what was used longest ago."""

import fcntl
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.host.cache import exclusive, host_folder
from kernelfleet.workers.system import archives

_DEFAULT_LIMIT = "5 GiB"
_KEEP_SECONDS = 14 * 86_400
#: What is in use has a lock. Other things, which are small, count as in use for this long after they were written.
_RECENT_SECONDS = 3_600
#: The cache's folders that can be made again. ``spool`` is not one: it has results that no database has yet.
KINDS = {
    "projects": "projects' builds",
    "trees": "projects' files",
    "builds": "compiled variants",
    "compiled": "built-in kernels",
    "files": "benchmark files",
}
_LOCKED_KINDS = ("projects", "trees")
#: Enough for both sides of an ``ab``, each with its files, the driver's build and one under an ISA cap.
_held: deque[tuple[Path, int]] = deque()
_MOST_HELD = 6


@dataclass(frozen=True)
class _Entry:
    path: Path
    used_at: float
    #: The size of each of its files, by inode. Entries share large files.
    sizes: dict[int, int]


def limit_bytes() -> int:
    text = os.environ.get("KERNELFLEET_CACHE_LIMIT") or _DEFAULT_LIMIT
    found = re.fullmatch(r"\s*(\d{1,15}(?:\.\d*)?)\s*(?:([KMGT])(i?))?B?\s*", text, re.IGNORECASE)
    if not found:
        raise InputError(f"KERNELFLEET_CACHE_LIMIT must be a size such as 20GiB, not {text[:60]!r}")
    power = " KMGT".index((found[2] or " ").upper())
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def hold(path: Path) -> None:
    """Mark a build or an archive as used now, and keep it from being deleted while this process works with it."""
    descriptor = os.open(path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    os.utime(descriptor)
    released = [entry for entry in _held if entry[0] == path] or ([_held[0]] if len(_held) >= _MOST_HELD else [])
    for entry in released:
        _held.remove(entry)
        os.close(entry[1])
    _held.append((path, descriptor))


def sizes() -> dict[str, int]:
    """Return the bytes in each of `KINDS`. A file that a build shares with its archive counts for the archive."""
    by_kind: dict[str, dict[int, int]] = {kind: {} for kind in KINDS}
    for entry in _entries():
        by_kind[entry.path.parent.name] |= entry.sizes
    shared = by_kind["trees"]
    return {
        kind: sum(size for inode, size in files.items() if kind == "trees" or inode not in shared)
        for kind, files in by_kind.items()
    }


def trim(everything: bool = False) -> None:
    """Delete what is old, and then the least recently used until the limit is met. What is in use stays."""
    limit, now = 0 if everything else limit_bytes(), time.time()
    with exclusive(host_folder("trees")):
        entries = sorted(_entries(), key=lambda entry: entry.used_at)
        users: dict[int, int] = {}
        total = 0
        for entry in entries:
            for inode, size in entry.sizes.items():
                total += 0 if inode in users else size
                users[inode] = users.get(inode, 0) + 1
        for entry in entries:
            if total <= limit and entry.used_at > now - _KEEP_SECONDS:
                break
            is_recent = entry.path.parent.name not in _LOCKED_KINDS and entry.used_at > now - _RECENT_SECONDS
            if (everything or not is_recent) and _delete_unless_held(entry.path):
                for inode, size in entry.sizes.items():
                    users[inode] -= 1
                    total -= 0 if users[inode] else size
        archives.delete_unused_files()


def _entries() -> Iterator[_Entry]:
    for kind in KINDS:
        for path in archives.every_archive() if kind == "trees" else host_folder(kind).iterdir():
            with suppress(FileNotFoundError):
                files = archives.files_of(path) if kind == "trees" else list(_files_under(path))
                yield _Entry(path, path.stat().st_mtime, dict(_inodes_and_sizes(files)))


def _files_under(path: Path) -> Iterator[Path]:
    yield path
    for folder, _, names in os.walk(path):
        yield from (Path(folder, name) for name in names)


def _inodes_and_sizes(files: list[Path]) -> Iterator[tuple[int, int]]:
    for file in files:
        with suppress(FileNotFoundError):
            status = file.lstat()
            yield status.st_ino, 512 * status.st_blocks


def _delete_unless_held(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return True
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True
