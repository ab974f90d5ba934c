"""The cache of libraries that this host has built.

An entry's key is a hash of the project's own files. Other headers, such as the system's, are checked on each look-up.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from kernelfleet.kernels.api.compiled_files import is_installed
from kernelfleet.kernels.host.cache import host_folder


@dataclass(frozen=True)
class CacheEntry:
    #: Each header's size, mtime and ctime, by path. Project headers have relative paths, so that another checkout can
    #: use the entry.
    headers: dict[str, list[int] | None]
    #: The x86 extensions that the library uses, from `instructions.extensions_in`.
    extensions: dict[str, str]


def library_path(key: str) -> Path:
    return host_folder("builds") / f"{key}.so"


def look_up(key: str, folder: Path) -> CacheEntry | None:
    """Return the entry of a build from the project in ``folder``, unless it is missing or a header has changed."""
    library = library_path(key)
    try:
        entry = CacheEntry(**json.loads(library.with_suffix(".json").read_bytes()))
    except (OSError, ValueError):
        return None
    is_current = all(_stamp(folder / name) == stamp for name, stamp in entry.headers.items())
    return entry if is_current and library.exists() else None


def put(key: str, folder: Path, built: Path, headers: Iterable[Path], extensions: dict[str, str]) -> CacheEntry:
    """Move the library ``built`` into the cache. It must be on the same file system, so that the move is atomic."""
    stamps = {
        str(path) if is_installed(path, folder) else os.path.relpath(path, folder): _stamp(path) for path in headers
    }
    entry = CacheEntry(stamps, extensions)
    metadata_file = built.with_suffix(".json")
    metadata_file.write_text(json.dumps(asdict(entry)))
    built.replace(library_path(key))
    metadata_file.replace(library_path(key).with_suffix(".json"))
    return entry


def _stamp(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
