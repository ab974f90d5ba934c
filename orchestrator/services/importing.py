"""Importing a file of results: another tool's, or our own."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, cast

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import commits, files, own
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.model.transfer import Incoming, Item, RunRecord
from kernelfleet.orchestrator.services import projects
from kernelfleet.orchestrator.store import Database
from kernelfleet.orchestrator.store.importing import put_all
from kernelfleet.workers.planning.provenance import ownership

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
    #: How many stored results gained a measure.
    extended: int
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
    stored = put_all(database, _with_project(file.items), commit_times=commits.times_from_git)
    if file.format != own.NAME:
        projects.take_over_runs(database, stored.runs, Path.cwd())
    return ImportedFile(
        file=str(file.path),
        format=file.format,
        runs=sorted(stored.runs),
        machines=sorted(stored.machines),
        results=stored.results,
        added=stored.added,
        extended=stored.extended,
        warnings=stored.warnings,
    )


def _with_project(items: Iterator[Item]) -> Iterator[Item]:
    """Give another tool's runs the project of this folder. kernelfleet's own keep theirs, unless one is named."""
    here = ownership(Path.cwd(), None)
    named = {"project": here["project"], "repository": ""} if projects.chosen_name() else {}
    here["repository"] = here["repository"] or ("" if here["project"] else None)
    here["measures"] = here["measures"] if here["measures"] or here["repository"] else None
    for item in items:
        if isinstance(item, Incoming) and (changes := here if item.is_foreign else named):
            item = replace(item, run=cast(RunRecord, {**item.run, **changes}))
        yield item
