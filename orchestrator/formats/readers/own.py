"""Our own JSON Lines: version 1 from ``python -m kernelfleet.workers``, and version 2 from ``kernelfleet export``."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.checking import checked_record, checked_row
from kernelfleet.orchestrator.formats.source import MAX_OWN_BYTES, Source, at, parse_json
from kernelfleet.orchestrator.formats.writers.lossless import VERSION
from kernelfleet.orchestrator.model.transfer import LOOSE, Incoming, Item, Loose, Seen
from kernelfleet.orchestrator.store import schema
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import FILE_FORMAT, Hardware, Machine, Result, digest

NAME = "kernelfleet's own"
Row = dict[str, Any]
_STRETCH, _LONGEST_LINE = 2_000, 256 << 20


def recognises(source: Source) -> bool:
    return bool(re.match(rf'\s*\{{[^\n]*"format"\s*:\s*"{FILE_FORMAT}"', source.head))


def _lines(source: Source) -> Iterator[tuple[str, Any]]:
    source.refuse_above(MAX_OWN_BYTES)
    with source.path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), start=1):
            with at(f"line {number}"):
                text = line.decode("utf-8-sig")
            if text.strip():
                yield f"line {number}", parse_json(text, number)


def read(source: Source) -> Iterator[Item]:
    """Files of either version may follow one another, as after ``cat``."""
    reader = _Reader(source)
    for place, line in _lines(source):
        with at(place):
            items = reader.take(dict(line))
        yield from items
    if reader.awaits_end:
        raise InputError("it has been cut short: its last line is missing")
    yield from reader.flush()


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source, self.awaits_end = source, False
        self._run: Incoming | None = None
        self._host: str | None = None

    def flush(self) -> list[Item]:
        done, self._run = self._run, self._run and replace(self._run, results=[], settings={})
        return [done] if done else []

    def take(self, line: Row) -> list[Item]:
        kind, version = line.pop("type"), line.pop("format_version", None)
        if line.pop("format", None) and version not in (1, VERSION):
            raise InputError(f"it is of format version {version!r}, and this kernelfleet reads 1 and {VERSION}")
        if kind in ("export", "end"):
            self.awaits_end = kind == "export"
        elif kind == "run":
            done, self._run = self.flush(), Incoming(self._head(_from_worker(line) if version == 1 else line))
            return done
        elif kind == "seen":
            return [
                *self.flush(),
                Seen(
                    self._machine(line),
                    checked_row(schema.machines, {"name": "", "last_seen": line["at"]})["last_seen"],
                ),
            ]
        elif kind in LOOSE:
            return [Loose(kind, checked_row(LOOSE[kind], line))]
        elif self._run is None or kind not in ("machine", "result"):
            raise InputError(f"a line of type {kind!r} does not belong here")
        elif kind == "machine":
            self._run.machines[self._name(line["name"])] = line["hardware"] and self._machine(line)
        else:
            return self._add_result(self._run, line)
        return []

    def _add_result(self, run: Incoming, line: Row) -> list[Item]:
        if setting := line.pop("setting", None):
            run.settings[len(run.results)] = tuple(facts and dict(facts) for facts in setting)  # type: ignore[assignment]
        result = checked_record(Result, line | {"machine": self._name(line["machine"])})
        if result.machine not in run.machines:
            raise InputError(f"no earlier line describes the machine {result.machine!r}")
        run.results.append(result)
        return self.flush() if len(run.results) >= _STRETCH else []

    def _head(self, run: Row) -> Row:
        source = self._source
        given = {
            "git_commit": source.commit,
            "git_branch": source.branch,
            "labels": dict(run["labels"]) | source.labels,
        }
        head = checked_row(schema.runs, run | {name: value for name, value in given.items() if value})
        if head.get("plan"):
            Plan.from_json(head["plan"])
        return head | ({"uid": digest([head["uid"], source.machine])} if source.machine else {})

    def _name(self, name: str) -> str:
        """``--machine`` renames the host, and keeps its ISA caps apart."""
        if not self._source.machine:
            return name
        host, plus, cap = name.partition("+")
        if (self._host or host) != host:
            raise InputError(f"it holds both {self._host} and {host}, so --machine would mix them")
        self._host = host
        return foreign.name_of("machine", self._source.machine) + plus + cap

    def _machine(self, line: Row) -> Machine:
        hardware = checked_record(Hardware, line["hardware"])
        _ = hardware.summary, [gpu["problem"] for gpu in hardware.gpus]  # Finds out now if its facts make no sense.
        return checked_record(
            Machine, {"name": self._name(line["name"]), "hardware": hardware, "environment": line["environment"]}
        )


def _from_worker(line: Row) -> Row:
    run = {name: line[name] for name in ("uid", "started_at", "labels", "version", "code_hash")}
    run |= {f"git_{name}": line[name] for name in ("commit", "branch", "dirty")}
    return run | {
        "kind": "check" if line["check"] else "measure",
        "status": "complete",
        "heartbeat_at": line["started_at"],
    }
