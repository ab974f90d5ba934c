"""Google Benchmark's CSV. Its context is the text above the header, which names no host."""

import re
from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.formats import csv_output
from kernelfleet.orchestrator.formats.csv_output import number_or_none
from kernelfleet.orchestrator.formats.readers import google_benchmark
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.programs.reading.google_benchmark import Entry, entry_of
from kernelfleet.workers.programs.reading.json_output import JsonObject, Output
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, left_out

NAME = "Google Benchmark CSV"
_HEADER = re.compile(r"^name,iterations,real_time,cpu_time,", re.MULTILINE)


def recognises(source: Source) -> bool:
    return _HEADER.search(source.text) is not None


def read(source: Source) -> Iterator[Item]:
    # The row of a benchmark that failed has no cells for counters.
    for table in csv_output.tables(source.text, _HEADER, row_start=r'"[^"]*",', last_needed="error_message"):
        output = Output[Entry]({"context": _context(table.preamble)}, [], table.notices, not table.notices)
        for (line, row), family in zip(
            table.rows, _family_indexes([row["name"] for _, row in table.rows]), strict=True
        ):
            try:
                if entry := _as_json(row):
                    output.records.append(entry_of(entry | {"family_index": family}, source.options.metric))
            except DATA_ERRORS as error:
                output.notices.append(left_out(f"line {line}", error))
        yield from google_benchmark.items_of(source, output, NAME)


def _family_indexes(names: Sequence[str]) -> Iterator[int]:
    """Yield a family index for each row, which the CSV lacks.

    Repetitions are always followed by aggregates. So rows that share a name and have no aggregates are different
    benchmarks.
    """
    repeated = {name.removesuffix("_stddev") for name in names if name.endswith("_stddev")}
    index, previous = 0, None
    for name in names:
        is_aggregate = name.rpartition("_")[0] in repeated
        if not is_aggregate and not (name in repeated and name == previous):
            index += 1
        previous = name
        yield index


def _as_json(row: dict[str, str]) -> JsonObject | None:
    """Return a row as the tool's JSON would have it, or None for a complexity fit."""
    if row["name"].endswith(("_BigO", "_RMS")) and not row["iterations"]:
        return None
    entry: JsonObject = {name: number_or_none(row[name]) for name in ("iterations", "real_time", "cpu_time")}
    entry |= {"name": row["name"], "time_unit": row.get("time_unit") or "ns"}
    counters = {name: number_or_none(cell) for name, cell in row.items() if cell and not name.startswith("error_")}
    entry = {name: value for name, value in counters.items() if value is not None} | entry | {"label": row.get("label")}
    message = row.get("error_message", "")
    if row.get("error_occurred") == "true":
        entry |= {"error_occurred": True, "error_message": message}
    elif row.get("error_occurred") == "false":
        entry |= {"skipped": True, "skip_message": message}
    return entry


def _context(preamble: Sequence[str]) -> JsonObject:
    context: JsonObject = {"caches": []}
    for line in preamble:
        if re.fullmatch(r"\d[\d/.-]{7,9}[T ]\d\d:\d\d:\d\d\S*", line.strip()):
            context["date"] = line.strip()
        elif found := re.fullmatch(r"Running (.+)", line):
            context["executable"] = found[1]
        elif found := re.match(r"Run on \((\d{1,6}) X ", line):
            context["num_cpus"] = int(found[1])
        elif found := re.fullmatch(r" +L(\d) (\w+) (\d{1,9}) KiB \(x([1-9]\d{0,5})\)", line):
            sharing = context.get("num_cpus", 0) // int(found[4])
            cache = {"type": found[2], "level": int(found[1]), "size": int(found[3]) * 1024, "num_sharing": sharing}
            context["caches"].append(cache)
    return context
