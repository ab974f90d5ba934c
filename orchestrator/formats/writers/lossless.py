"""Everything in a database as JSON Lines, which `kernelfleet import` takes back whole."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from kernelfleet.orchestrator.model.transfer import Incoming, Item, Seen
from kernelfleet.workers.model.records import FILE_FORMAT

#: Version 1 is a worker's file of one run.
VERSION = 2


def _line(kind: str, record: dict[str, Any]) -> str:
    return json.dumps({"type": kind} | record, allow_nan=False) + "\n"


def lines(items: Iterable[Item]) -> Iterator[str]:
    yield _line("export", {"format": FILE_FORMAT, "format_version": VERSION})
    for item in items:
        if isinstance(item, Seen):
            yield _line("seen", asdict(item.machine) | {"at": item.at})
        elif not isinstance(item, Incoming):
            yield _line(item.kind, item.row)
        elif not item.results:
            yield _line("run", item.run)
            for name, machine in item.machines.items():
                yield _line("machine", asdict(machine) if machine else {"name": name, "hardware": None})
        else:
            for position, result in enumerate(item.results):
                setting = {"setting": item.settings[position]} if position in item.settings else {}
                yield _line("result", vars(result) | setting)
    yield _line("end", {})
