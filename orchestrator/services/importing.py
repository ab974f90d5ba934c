"""Importing a file of results: another tool's, or our own."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import commits, files
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.orchestrator.store import Database
from kernelfleet.orchestrator.store.importing import put_all

__all__ = ["ImportOptions", "ImportedFile", "OpenedFile", "import_file", "open_file"]


@dataclass(frozen=True)
class OpenedFile:
    """A file whose format is known, and whose start has been read."""

    path: Path
    format: str
    items: Iterator[Item]


class ImportedFile(TypedDict):
    file: str
    format: str
    runs: list[int]
    machines: list[str]
    #: How many results the file holds, and how many of them were new.
    results: int
    added: int
    #: What was left out and why, and what makes the numbers doubtful.
    warnings: list[str]


def open_file(path: Path, options: ImportOptions) -> OpenedFile:
    """Recognise a file and begin to read it, so that most bad files are refused before a database is created."""
    try:
        name, items = files.read(path, options)
        first = list(itertools.islice(items, 1))
    except OSError as error:
        raise InputError(error.strerror) from None
    return OpenedFile(path, name, itertools.chain(first, items))


def import_file(database: Database, file: OpenedFile) -> ImportedFile:
    """Store what is new in a file, in one transaction."""
    stored = put_all(database, file.items, commit_times=commits.times_from_git)
    return ImportedFile(
        file=str(file.path),
        format=file.format,
        runs=sorted(stored.runs),
        machines=sorted(stored.machines),
        results=stored.results,
        added=stored.added,
        warnings=stored.warnings,
    )
