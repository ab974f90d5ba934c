"""Our own JSON Lines, as ``kernelfleet export`` and ``python -m kernelfleet.workers`` write them."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

from pydantic import ValidationError

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.line_models import (
    STANDALONE_LINES,
    MachineLine,
    ResultLine,
    RunLine,
    SeenLine,
    WorkerRunLine,
)
from kernelfleet.orchestrator.formats.old_lines import OldFile
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.model.transfer import Incoming, Item, LastSeen, RunRecord, Standalone
from kernelfleet.workers.model.records import FILE_FORMAT, FILE_VERSION, PLANNED_DEVICES, digest
from kernelfleet.workers.programs.reading.names import short_name
from kernelfleet.workers.programs.reading.problems import Notice, at

NAME = "kernelfleet's own"
_RESULTS_PER_ITEM = 2_000


def recognises(head: str) -> bool:
    return bool(re.match(rf'\s*\{{[^\n]*"format"\s*:\s*"{FILE_FORMAT}"', head))


def read(lines: Callable[[], Iterable[tuple[int, str]]], options: ImportOptions) -> Iterator[Item]:
    """Yield the items of a file, whose numbered lines each call of ``lines`` yields.

    Files of any version may follow one another, as after ``cat``.
    """
    old_file = functools.cache(lambda: OldFile(text for _, text in lines()))
    reader = _Reader(options)
    # A line that is not JSON is an error, unless it is the partly written last line of a worker's file.
    unreadable: InputError | None = None
    for number, text in lines():
        if unreadable:
            raise unreadable
        try:
            line = _decoded(text, number)
        except InputError as error:
            unreadable = error
            continue
        with at(f"line {number}"):
            is_old = "format" not in line and reader.version < FILE_VERSION
            try:
                items = [
                    item for one in (old_file().upgraded(line) if is_old else [line]) for item in reader.take(dict(one))
                ]
            except ValidationError as error:
                raise _first_fault(error) from None
        yield from items
    if unreadable and not reader.worker_run:
        raise unreadable
    if reader.in_export:
        raise InputError("it has been cut short: its last line is missing; export it again")
    yield from reader.end_run(torn=unreadable is not None)


def _first_fault(error: ValidationError) -> InputError:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    return InputError(f"{'.'.join(map(str, first['loc']))}: {message}" if first["loc"] else message)


def _decoded(text: str, number: int) -> Any:
    with at(f"line {number}"):
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            cut = "" if text.endswith("\n") else "; the file may have been cut short"
            raise InputError(f"column {error.pos + 1}: {error.msg}{cut}") from None


class _Reader:
    """Turns lines into items. An export's results are handed on in parts, and a worker's when its run ends."""

    def __init__(self, options: ImportOptions) -> None:
        self.in_export = False
        #: The first line of the worker's file that is being read.
        self.worker_run: WorkerRunLine | None = None
        self._options = options
        self.version = FILE_VERSION
        self._incoming: Incoming | None = None
        self._renamed_host: str | None = None

    def take(self, line: dict[str, Any]) -> list[Item]:
        """Read one line, and return the items that it completes."""
        kind = line.pop("type")
        if line.pop("format", None):
            return self._start_file(kind, line)
        if kind == "result" and self._incoming:
            return self._add_result(self._incoming, ResultLine(**line))
        if kind == "machine" and self._incoming:
            described = MachineLine(**line)
            name = self._name(described.name)
            self._incoming.machines[name] = described.machine(name)
            return []
        if kind == "end":
            self.in_export = False
            return self.end_run(has_end_line=True)
        if kind == "run":
            items = self.end_run()
            self._start_run(cast(RunRecord, RunLine(**line).model_dump()))
            return items
        if kind == "seen":
            seen = SeenLine(**line)
            machine = seen.machine(self._name(seen.name))
            return [*self.end_run(), LastSeen(machine, seen.at)] if machine else []
        if kind in STANDALONE_LINES:
            return [Standalone(kind, STANDALONE_LINES[kind](**line).model_dump())]
        raise InputError(f"a line of type {kind!r} does not belong here")

    def _start_file(self, kind: str, line: dict[str, Any]) -> list[Item]:
        version = line.pop("format_version", None)
        if version not in range(1, FILE_VERSION + 1):
            readable = f"this kernelfleet reads 1 to {FILE_VERSION}"
            raise InputError(f"it is of format version {version!r}, and {readable}; upgrade kernelfleet")
        if self.in_export:
            raise InputError("the export before this line has been cut short")
        items = self.end_run()
        self.version = version
        if kind == "export":
            self.in_export = True
        else:
            self.worker_run = WorkerRunLine(**line)
            self._start_run(_record_of(self.worker_run))
        return items

    def _start_run(self, run: RunRecord) -> None:
        run = self._options.applied_to(run)
        if self._options.machine:
            run["uid"] = digest([run["uid"], self._options.machine])
        self._incoming = Incoming(run)

    def _add_result(self, incoming: Incoming, line: ResultLine) -> list[Item]:
        result = line.result(self._name(line.machine))
        if result.machine not in incoming.machines:
            raise InputError(f"no earlier line describes the machine {result.machine!r}")
        if line.setting:
            incoming.settings[len(incoming.results)] = line.setting
        incoming.results.append(result)
        if self.worker_run or len(incoming.results) < _RESULTS_PER_ITEM:
            return []
        self._incoming = replace(incoming, results=[], settings={})
        return [incoming]

    def end_run(self, has_end_line: bool = False, torn: bool = False) -> list[Item]:
        """Return what is left of the run that is being read, with a warning if a worker's run is incomplete.

        ``has_end_line`` says that the file's ``end`` line was read, and ``torn`` that its last line was only partly
        written.
        """
        incoming, worker_run = self._incoming, self.worker_run
        self._incoming = self.worker_run = None
        if incoming is None:
            return []
        if worker_run is None:
            return [incoming]
        last_time = max([incoming.run["started_at"], *(result.measured_at for result in incoming.results)])
        incoming.run["heartbeat_at"] = incoming.run["finished_at"] = last_time
        causes = _missing_results(incoming, worker_run.planned)
        if torn:
            causes.insert(0, "its last line was cut short")
        elif self.version > 1 and not has_end_line:  # Version 1 has no end line.
            causes.insert(0, "it has no end line, so it was cut short")
        if not causes:
            return [incoming]
        incoming.run["status"] = "incomplete"
        return [incoming, Notice(f"the run in it is incomplete: {'; '.join(causes)}")]

    def _name(self, name: str) -> str:
        """Return the name to store a machine under. ``--machine`` replaces the host, and keeps a ``+cap`` suffix."""
        if not self._options.machine:
            return name
        host, plus, cap = name.partition("+")
        if self._renamed_host not in (None, host):
            raise InputError(
                f"it holds both {self._renamed_host} and {host}, so --machine would mix them; leave --machine out"
            )
        self._renamed_host = host
        return short_name("machine", self._options.machine) + plus + cap


def _missing_results(incoming: Incoming, planned: int) -> list[str]:
    """Describe the results that a worker planned and did not measure."""
    measured = Counter(r.machine for r in incoming.results if r.status != "lost" and r.device in PLANNED_DEVICES)
    causes = [
        f"{name} has {measured[name]:,} of {planned:,} planned results"
        for name in incoming.machines
        if measured[name] < planned
    ]
    if any(result.status == "lost" for result in incoming.results):
        causes.append("some results were lost")
    return causes


def _record_of(line: WorkerRunLine) -> RunRecord:
    return RunRecord(
        uid=line.uid,
        kind="check" if line.check else "measure",
        status="complete",
        started_at=line.started_at,
        labels=line.labels,
        git_commit=line.commit,
        git_branch=line.branch,
        git_dirty=line.dirty,
        committed_at=line.committed_at,
        version=line.version,
        code_hash=line.code_hash,
        project=line.project,
        repository=line.repository,
        measures=line.measures,
    )
