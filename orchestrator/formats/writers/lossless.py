"""Everything in a database as JSON Lines, which ``kernelfleet import`` takes back whole."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict

from kernelfleet.orchestrator.model.transfer import Incoming, Item, LastSeen, Standalone
from kernelfleet.workers.model.records import FILE_FORMAT, FILE_VERSION


def lines(items: Iterable[Item]) -> Iterator[str]:
    """Yield the lines of a results file. Each run must first come as an item without results."""
    yield _line("export", {"format": FILE_FORMAT, "format_version": FILE_VERSION})
    for item in items:
        if isinstance(item, Incoming):
            yield from _result_lines(item) if item.results else _run_lines(item)
        elif isinstance(item, LastSeen):
            yield _line("seen", asdict(item.machine) | {"at": item.at})
        elif isinstance(item, Standalone):
            yield _line(item.kind, item.fields)
    yield _line("end", {})


def _run_lines(item: Incoming) -> Iterator[str]:
    yield _line("run", {name: value for name, value in item.run.items() if name != "imported"})
    for name, machine in item.machines.items():
        yield _line("machine", asdict(machine) if machine else {"name": name, "hardware": None})


def _result_lines(item: Incoming) -> Iterator[str]:
    for position, result in enumerate(item.results):
        setting = {"setting": item.settings[position]} if position in item.settings else {}
        yield _line("result", vars(result) | setting)


def _line(kind: str, record: Mapping[str, object]) -> str:
    return json.dumps({"type": kind, **record}, allow_nan=False) + "\n"
