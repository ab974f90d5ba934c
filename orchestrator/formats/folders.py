"""The files that an import is given: those in folders, and the machines that their paths name."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelfleet.kernels.errors import InputError

#: Any other suffix is part of a name, as in ``aws-c8g.2xlarge``.
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".md", ".sql", ".txt", ".log", ".out")
_DATABASE_SUFFIXES = (".db", ".db-wal", ".db-shm", ".db-journal")


def files_among(paths: Sequence[Path]) -> list[Path]:
    """Replace each folder by all the files below it, in order of name. Hidden ones and databases are passed over."""
    found = []
    for path in paths:
        below = list(_files_below(path)) if os.path.isdir(path) else [path]  # noqa: PTH112  Path raises for a long name.
        if not below:
            raise InputError(f"{path}: the folder has no files")
        found += below
    return found


def _files_below(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        wanted = (name for name in sorted(names) if not (name.startswith(".") or name.endswith(_DATABASE_SUFFIXES)))
        yield from (Path(parent, name) for name in wanted)


def machine_path(path: Path, machine_from: str) -> Path:
    """Return the part of a file's path that ends in its machine's name. ``machine_from`` is ``file`` or ``folder``."""
    path = Path(os.path.abspath(path))  # noqa: PTH100  Path.resolve would take the name of a link's target.
    if machine_from == "folder":
        return path.parent
    return path.with_suffix("") if path.suffix.lower() in _SUFFIXES else path
