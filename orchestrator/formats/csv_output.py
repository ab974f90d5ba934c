"""Find a tool's CSV in its output. Log lines may come first, and appended outputs may repeat the header."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelfleet.workers.programs.reading.problems import Notice


@dataclass
class CsvTable:
    """What one invocation of a tool wrote."""

    #: The lines between the previous table's last row and this one's header.
    preamble: list[str]
    columns: list[str]
    #: Each row by column, with its line number.
    rows: list[tuple[int, dict[str, str]]] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def tables(text: str, header: re.Pattern[str], row_start: str, last_needed: str | None = None) -> Iterator[CsvTable]:
    """Yield a table for each line that matches ``header``.

    A line with as many cells as the header is a row. A row may lack the columns that come after ``last_needed``. Any
    other line is a log line, unless it matches the pattern ``row_start``: then it is a damaged row, and gets a warning.
    """
    table: CsvTable | None = None
    other_lines: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        cells = _cells(line)
        if header.match(line):
            if table:
                yield table
            table, other_lines = CsvTable(other_lines, cells), []
        elif table and _fewest_cells(table.columns, last_needed) <= len(cells) <= len(table.columns):
            table.rows.append((number, dict(zip(table.columns, cells, strict=False))))
            other_lines = []
        elif table and re.match(row_start, line):
            cause = f"it has {len(cells)} cells, and the header has {len(table.columns)}"
            if len(cells) > len(table.columns):
                cause += ", as when a locale puts commas in numbers (run the tool with LC_ALL=C)"
            table.notices.append(Notice(f"line {number}: {cause}; it was left out"))
        else:
            other_lines.append(line)
    if table:
        yield table


def _fewest_cells(columns: list[str], last_needed: str | None) -> int:
    return columns.index(last_needed) + 1 if last_needed in columns else len(columns)


def _cells(line: str) -> list[str]:
    try:
        return next(csv.reader([line]), [])
    except csv.Error:
        return []


def number_or_none(cell: str | None) -> int | float | None:
    """Return a cell's number, or None if it holds none."""
    for kind in (int, float):
        try:
            return kind(cell or "")
        except ValueError:
            continue
    return None
