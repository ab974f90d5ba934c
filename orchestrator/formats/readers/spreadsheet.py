"""CSV, as people save it. Rows with one time and commit are a run, and rows that repeat a result are its samples."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.formats import cells, foreign
from kernelfleet.orchestrator.formats.source import Source, at
from kernelfleet.orchestrator.formats.timestamps import moment, order_shown
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.workers.model.records import STATUSES, Machine, Result, case_key

NAME = "CSV"
REQUIRED = ("time", "machine", "benchmark", "value", "unit")
OPTIONAL = ("variant", "params", "device", "commit", "branch", "hardware", "environment", "status", "reason")
Row = dict[str, str]
_LINES_ABOVE_HEADER = 20


def recognises(source: Source) -> bool:
    return not source.looks_like_json


def _column(cell: str) -> str:
    name = " ".join(cell.casefold().split())
    return "hardware" if name in ("hardware_class", "hardware class") else name


def _header(source: Source) -> tuple[int, str, list[str]]:
    """The line, and the delimiter, that show the most of the columns."""
    lines = enumerate(itertools.islice(io.StringIO(source.text), _LINES_ABOVE_HEADER))
    options = [
        (n, mark, list(map(_column, next(csv.reader([line[:9999]], delimiter=mark, skipinitialspace=True), []))))
        for n, line in lines
        for mark in ",;\t|"
    ]
    index, delimiter, columns = max(options, key=lambda option: len(set(REQUIRED) & set(option[2])))
    missing = [name for name in REQUIRED if name not in columns and not (name == "machine" and source.options.machine)]
    if len(missing) > 3:
        raise InputError(f"it is not JSON, nor CSV with the columns {', '.join(REQUIRED)}")
    if missing:
        raise InputError(f"line {index + 1}: the header lacks {' and '.join(missing)}")
    if twice := [name for name in REQUIRED + OPTIONAL if columns.count(name) > 1]:
        raise InputError(f"line {index + 1}: the header has {twice[0]} twice")
    return index, delimiter, columns


def _rows(source: Source) -> tuple[str, list[tuple[str, Row]]]:
    above, delimiter, columns = _header(source)
    lines = itertools.islice(io.StringIO(source.text), above + 1, None)
    reader, rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), []
    named = max(index for index, name in enumerate(columns) if name) + 1
    try:
        for raw in reader:
            # Our own export puts a quote before text that a spreadsheet would run.
            line, values = (
                f"line {above + 1 + reader.line_num}",
                [re.sub(r"^'(?=\s*[=+@-])", "", v.strip()) for v in raw],
            )
            if any(values[named:]):
                raise InputError(f"{line}: it has more cells than the header; quote any value that holds {delimiter!r}")
            if any(values) and list(map(_column, values)) != columns:
                rows.append((line, dict(itertools.zip_longest(columns, values, fillvalue=""))))
    except csv.Error as error:
        raise InputError(f"line {above + 1 + reader.line_num}: {error}") from None
    return delimiter, rows


def read(source: Source) -> Iterator[Incoming]:
    delimiter, rows = _rows(source)
    order = source.options.dates or cells.date_order({row["time"] for _, row in rows})
    decimal = source.options.decimal or cells.decimal_mark(row["value"] for _, row in rows)
    if source.options.machine and len(names := {row.get("machine") for _, row in rows} - {"", None}) > 1:
        raise InputError(f"it holds {len(names)} machines, so --machine would mix them")
    machines: dict[tuple[str, ...], Machine] = {}
    runs: dict[tuple[str, ...], tuple[dict[str, Machine], dict[tuple[str, ...], tuple[Any, list[float]]]]] = {}
    commit_times: dict[str, str] = {}
    for line, row in rows:
        with at(line):
            if order is None and order_shown(row["time"]) == "?":
                raise InputError(f"the date {row['time']!r} is ambiguous; give --dates dmy or --dates mdy")
            when, host = (
                moment(row["time"], order),
                tuple(row.get(name, "") for name in ("machine", "hardware", "environment")),
            )
            if host not in machines:
                name = foreign.name_of("machine", source.options.machine or host[0])
                machines[host] = foreign.machine_of(source, name, _object("environment", host[2]), cpu=host[1])
            code = [row.get(name) and foreign.name_of(name, row[name]) for name in ("commit", "branch")]
            if code[0] and row.get("commit_time"):
                commit_times[code[0]] = moment(row["commit_time"], order)
            members, results = runs.setdefault(
                (when, source.options.commit or code[0] or "", source.options.branch or code[1] or ""), ({}, {})
            )
            facts = _facts(row, machines[host].name)
            members[facts["machine"]] = machines[host]
            key = (facts["machine"], case_key(facts["benchmark"], facts["params"]), facts["variant"], facts["device"])
            first, samples = results.setdefault(key, (facts, []))
            if first["status"] != facts["status"]:
                raise InputError(f"an earlier row of the same result and time is {first['status']}")
            if facts["status"] == "ok":
                samples.append(
                    foreign.time_ns(cells.number(row["value"], decimal, delimiter), foreign.unit_ns(row["unit"]))
                )
    for (when, commit, branch), (members, results) in sorted(runs.items()):
        made = [
            Result(**facts, measured_at=when, **(foreign.from_samples(s) if s else {})) for facts, s in results.values()
        ]
        run = foreign.run_of(
            source,
            NAME,
            when,
            members.values(),
            made,
            [commit, branch, source.options.labels],
            commit,
            branch,
            None,
            commit_times.get(commit),
        )
        yield replace(run, may_be_stored=True)


def _facts(row: Row, machine: str) -> dict[str, Any]:
    status = row.get("status", "").casefold() or "ok"
    if status not in STATUSES:
        raise unknown("status", status, STATUSES)
    return {
        "machine": machine,
        "benchmark": foreign.name_of("benchmark", row["benchmark"]),
        "params": _object("params", row.get("params", "")),
        "variant": foreign.name_of("variant", row.get("variant") or foreign.DEFAULT),
        "device": foreign.name_of("device", row.get("device") or "cpu"),
        "status": status,
        "reason": None if status == "ok" else row.get("reason") or "no reason was given",
    }


def _object(column: str, text: str) -> dict[str, Any]:
    """A JSON object, or ``a=1, b=two``."""

    def value(word: str) -> Any:
        return json.loads(word) if re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?", word) else word

    if text.startswith("{"):
        found = json.loads(text)
    else:
        pairs = [part.split("=", 1) for part in re.split(r"[,;\s]+(?=[^\s,;=]+\s*=)", text) if part]
        found = {pair[0].strip(): value(pair[1].strip()) if len(pair) == 2 else None for pair in pairs}
    if not all(isinstance(v, str | int) or (isinstance(v, float) and abs(v) < 1e308) for v in found.values()):
        raise InputError(f"{column} must be a=1, b=two or a flat JSON object, not {text[:60]!r}")
    return {
        foreign.name_of(column, k): foreign.name_of(column, v) if isinstance(v, str) and v else v
        for k, v in found.items()
    }
