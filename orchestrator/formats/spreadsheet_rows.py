"""The rows of a CSV as people save it: with any common delimiter, title lines, blank rows and repeated headers."""

import csv
import itertools
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kernelfleet.kernels.errors import InputError

REQUIRED = ("time", "machine", "benchmark", "value", "unit")
_LINES_ABOVE_HEADER = 20
_LONGEST_CELL = 64 << 20
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
#: Our own export puts a quote before text that a spreadsheet would run as a formula.
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+@-])")


class Cells(NamedTuple):
    """One row. A column that the file lacks is empty."""

    time: str
    commit: str
    branch: str
    commit_time: str
    machine: str
    hardware: str
    environment: str
    benchmark: str
    params: str
    variant: str
    device: str
    status: str
    reason: str
    value: str
    unit: str
    measure: str


class Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]

    @property
    def missing(self) -> list[str]:
        return [name for name in REQUIRED if name not in self.columns]


def _column(cell: str) -> str:
    name = "_".join(cell.casefold().split())
    return "hardware" if name == "hardware_class" else name


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def find_header(text: str, required: Collection[str] = REQUIRED) -> Header:
    """Return the line and the delimiter that show the most of the required columns."""
    headers = []
    for number, line in enumerate(itertools.islice(_lines(text[: 1 << 20]), _LINES_ABOVE_HEADER), start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:9999].replace("\r", "")], delimiter=delimiter, skipinitialspace=True), [])
            headers.append(Header(number, delimiter, [_column(cell) for cell in cells]))
    return min(headers, key=lambda header: len(set(required) - set(header.columns)))


def rows(text: str, header: Header) -> Iterator[tuple[int, Cells | InputError]]:
    """Yield each result below the header with its line number, or the error that makes it unreadable."""
    for line, last_line, values in rows_of(text, header, Cells._fields):
        if isinstance(values, InputError):
            yield line, values
            continue
        cells = Cells._make(values)
        if last_line > line and not (cells.unit or cells.status or cells.measure):
            raise InputError(f"line {line}: a quote is opened and not closed, which hides the next rows")
        yield line, cells


def rows_of(text: str, header: Header, names: Sequence[str]) -> Iterator[tuple[int, int, tuple[str, ...] | InputError]]:
    """Yield each row's first and last line, and its cells in some columns. The file must have the first of those."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = itertools.islice(_lines(text), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    width = max(index for index, name in enumerate(header.columns) if name) + 1
    # A column that the file lacks is read from index `width`, where every row is given an empty cell.
    pick = operator.itemgetter(*(header.columns.index(name) if name in header.columns else width for name in names))
    too_wide = f"it has more cells than the header; quote any value that holds {header.delimiter!r}"
    has_guards = "'" in text
    last_line = header.line
    try:
        for written in reader:
            line, last_line = last_line + 1, header.line + reader.line_num
            values = list(map(str.strip, written))
            if has_guards:
                values = [_FORMULA_GUARD.sub("", value) if value[:1] == "'" else value for value in values]
            if any(values[width:]):
                yield line, last_line, InputError(too_wide)
            elif any(values):
                values += [""] * (width + 1 - len(values))
                picked = pick(values)
                if picked[0].casefold() != names[0]:  # Otherwise the header has come again.
                    yield line, last_line, picked
    except csv.Error as error:
        raise InputError(f"line {header.line + reader.line_num}: {error}") from None
