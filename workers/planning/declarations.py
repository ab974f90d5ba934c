"""The parts of a ``kernelfleet.toml`` that every command heeds: the project's name, and its ``[measures]``."""

import re
from typing import Any, Literal

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.workers.model.measures import TIME, MeasureDeclaration
from kernelfleet.workers.programs.reading.names import short_name

#: As the name of a project to read, this stands for all of them.
EVERY_PROJECT = "*"


_SWITCHES: tuple[Literal["judge", "exact"], ...] = ("judge", "exact")


def project_name(text: Any) -> str:
    name = short_name("project", text)
    if name == EVERY_PROJECT:
        raise InputError(f"{EVERY_PROJECT!r} stands for every project, so results cannot be stored under it")
    return name


def declarations_of(table: Any) -> dict[str, MeasureDeclaration]:
    if not isinstance(table, dict) or not all(isinstance(entry, dict) for entry in table.values()):
        raise InputError("each measure needs a table of its own, which starts with a line such as [measures.ratio]")
    declared = {}
    for name, entry in table.items():
        try:
            declared[short_name("measure", name)] = _declaration(name, entry)
        except InputError as error:
            raise InputError(f"measures.{name}: {error}") from None
    return declared


def _declaration(name: str, entry: dict[str, Any]) -> MeasureDeclaration:
    keys = ["threshold"] if name == TIME else list(MeasureDeclaration.__annotations__)
    for key in entry.keys() - keys:
        raise unknown("key", key, keys)
    declaration = MeasureDeclaration()
    if "better" in entry:
        if entry["better"] not in ("lower", "higher"):
            raise InputError(f'better must be "lower" or "higher", not {entry["better"]!r}')
        declaration["better"] = entry["better"]
    if "threshold" in entry:
        found = re.fullmatch(r"\s*(\d{1,6}(?:\.\d*)?|\.\d+)\s*%\s*", str(entry["threshold"]))
        if not found or (name == TIME and not float(found[1])):
            raise InputError(f'threshold must be a percentage in quotes, such as "5%", not {entry["threshold"]!r}')
        declaration["threshold"] = float(found[1]) / 100
    for key in _SWITCHES:
        if key in entry:
            if type(entry[key]) is not bool:
                raise InputError(f"{key} must be true or false, not {entry[key]!r}")
            declaration[key] = entry[key]
    return declaration
