"""Importing files of results: other tools', or our own."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import commits, files, folders, own
from kernelfleet.orchestrator.formats.folders import files_among
from kernelfleet.orchestrator.formats.foreign import UNNAMED
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.formats.readers import prices
from kernelfleet.orchestrator.formats.text import count, in_a_sentence
from kernelfleet.orchestrator.model.transfer import Incoming, Item, RunRecord, Standalone
from kernelfleet.orchestrator.services import machines, projects
from kernelfleet.orchestrator.store import Database, annotations
from kernelfleet.orchestrator.store.importing import ManyLoads, Stored, put_all
from kernelfleet.orchestrator.store.machines import count_runs_of
from kernelfleet.workers.planning.provenance import ownership
from kernelfleet.workers.programs.reading.problems import Notice

__all__ = ["ImportOptions", "ImportedFile", "Refused", "files_among", "import_files"]

_NAME_THEM = "give --machine NAME if one host measured them, or else --machine-from file or --machine-from folder"


class ImportedFile(TypedDict):
    file: str
    format: str
    runs: list[int]
    machines: list[str]
    #: How many results, or prices, the file holds, and how many of them were new.
    results: int
    added: int
    #: How many stored results gained a measure.
    extended: int
    #: What was left out and why, and what makes the numbers doubtful.
    warnings: list[str]


class Refused(NamedTuple):
    file: Path
    why: str


@dataclass(frozen=True)
class _OpenedFile:
    """A file whose format is known, and whose start has been read."""

    path: Path
    format: str
    items: Iterator[Item]


def import_files(
    connected: Callable[[], Database], paths: Sequence[Path], options: ImportOptions, machine_from: str | None = None
) -> Iterator[ImportedFile | Refused]:
    """Store what is new in each file, in a transaction of its own. Prices come last, after their machines.

    ``connected`` is not called until a file has been recognised, so that a bad file creates no database.
    """
    if machine_from and options.machine:
        raise InputError("--machine-from names each file's machine, so it does not go with --machine")
    if machine_from:
        _refuse_one_name_for_two_cpus(paths, options, machine_from)
    elif len(paths) > 1 and not options.machine:
        _refuse_to_merge(paths, options)
    importer, price_lists = _FileImporter(functools.cache(connected)), []
    first_paths: dict[str, Path] = {}
    try:
        for path in paths:
            named = folders.machine_path(path, machine_from) if machine_from else None
            try:
                opened = _open(path, replace(options, machine=named.name) if named else options)
            except InputError as error:
                yield Refused(path, str(error))
                continue
            if opened.format == prices.NAME:
                price_lists.append(opened)
                continue
            outcome = importer.take(opened)
            if named and not isinstance(outcome, Refused) and first_paths.setdefault(named.name, named) != named:
                first = first_paths[named.name]
                outcome["warnings"].append(f"it joined the results in {first.parent}, as both are named {named.name}")
            yield outcome
        yield from map(importer.take, price_lists)
    finally:
        importer.finish()


def _open(path: Path, options: ImportOptions) -> _OpenedFile:
    try:
        name, items = files.read(path, options)
        first = list(itertools.islice(items, 1))
    except OSError as error:
        raise InputError(error.strerror) from None
    return _OpenedFile(path, name, itertools.chain(first, items))


def _refuse_to_merge(paths: Sequence[Path], options: ImportOptions) -> None:
    """Refuse files that name no machine, if two of them would give one machine results of the same benchmark."""
    first_files: dict[tuple[str, str], Path] = {}
    for path in paths:
        for pair in _unnamed_benchmarks(path, options):
            if first_files.setdefault(pair, path) != path:
                raise InputError(
                    f"{first_files[pair]} and {path} name no machine, and would both be stored as {pair[0]}; "
                    f"{_NAME_THEM}. Nothing was imported"
                )


def _refuse_one_name_for_two_cpus(paths: Sequence[Path], options: ImportOptions, machine_from: str) -> None:
    names = {path: folders.machine_path(path, machine_from).name for path in paths}
    files_by_name = Counter(names.values())
    first_cpus: dict[str, tuple[str, Path]] = {}
    for path, name in names.items():
        cpu = _cpu_in(path, options) if files_by_name[name] > 1 else None
        if cpu and (first := first_cpus.setdefault(name, (cpu, path)))[0] != cpu:
            raise InputError(
                f"{first[1]} and {path} are from different CPUs, and --machine-from {machine_from} would name both "
                f"{name}; choose the other, or give --machine if one host did change. Nothing was imported"
            )


def _cpu_in(path: Path, options: ImportOptions) -> str | None:
    with suppress(InputError):
        runs = (item for item in _open(path, options).items if isinstance(item, Incoming))
        return next((machine.hardware.cpu for run in runs for machine in run.machines.values() if machine), None)
    return None


def _unnamed_benchmarks(path: Path, options: ImportOptions) -> Iterator[tuple[str, str]]:
    with suppress(InputError):  # It is reported when the file's turn comes.
        for item in _open(path, options).items:
            if isinstance(item, Incoming):
                if not (item.is_foreign and any(name.startswith(UNNAMED) for name in item.machines)):
                    return
                yield from ((result.machine, result.benchmark) for result in item.results)


class _FileImporter:
    """Stores files one after another, and works out only once what is the same for all of them."""

    def __init__(self, connected: Callable[[], Database]) -> None:
        self._connected = connected
        self._loads = ManyLoads()
        self._foreign_runs: set[int] = set()
        self._commit_times: dict[str, str | None] = {}

    def take(self, file: _OpenedFile) -> ImportedFile | Refused:
        database = self._connected()
        try:
            stored = _put_prices(database, file) if file.format == prices.NAME else self._put_results(database, file)
        except InputError as error:
            return Refused(file.path, f"{error}; nothing of it was imported")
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

    def finish(self) -> None:
        if self._foreign_runs:
            self._loads.finish(self._connected())
            projects.take_over_runs(self._connected(), self._foreign_runs, Path.cwd())

    def _put_results(self, database: Database, file: _OpenedFile) -> Stored:
        items = map(self._with_project, file.items)
        if file.format == own.NAME:
            return put_all(database, items, commit_times=self._times_of)
        stored = put_all(database, items, commit_times=self._times_of, loads=self._loads)
        self._foreign_runs |= stored.runs
        for name in (name for name in stored.machines if name.startswith(UNNAMED) and stored.added):
            if count_runs_of(database, name) > len(stored.runs):
                stored.warnings.append(f"it names no machine, so it joined the earlier results of {name}; {_NAME_THEM}")
        return stored

    def _times_of(self, wanted: Collection[str]) -> dict[str, str]:
        if new := [commit for commit in wanted if commit not in self._commit_times]:
            self._commit_times |= dict.fromkeys(new) | commits.times_from_git(new)
        return {commit: time for commit in wanted if (time := self._commit_times[commit])}

    @functools.cached_property
    def _owner(self) -> dict[str, Any]:
        here = ownership(Path.cwd(), None)
        here["repository"] = here["repository"] or ("" if here["project"] else None)
        here["measures"] = here["measures"] if here["measures"] or here["repository"] else None
        return here

    def _with_project(self, item: Item) -> Item:
        """Give another tool's runs the project of this folder. kernelfleet's own keep theirs, unless one is named."""
        if isinstance(item, Incoming) and (item.is_foreign or projects.chosen_name()):
            changes = self._owner if item.is_foreign else {"project": self._owner["project"], "repository": ""}
            return replace(item, run=cast(RunRecord, {**item.run, **changes}))
        return item


def _put_prices(database: Database, file: _OpenedFile) -> Stored:
    items, before = list(file.items), annotations.read_prices(database)
    listed = {item.fields["name"]: float(item.fields["per_hour"]) for item in items if isinstance(item, Standalone)}
    annotations.set_prices(database, listed)
    warnings = [item.text for item in items if isinstance(item, Notice)]
    if unknown := sorted(listed.keys() - machines.names_for_prices(database)):
        warnings.append(
            f"{count(len(unknown), 'price')} will count once such a machine is measured: {in_a_sentence(unknown)}"
        )
    changed = sum(before.get(name) != price for name, price in listed.items())
    return Stored(machines=set(listed), results=len(listed), added=changed, warnings=warnings)
