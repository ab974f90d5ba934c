"""Values as text, for a terminal, a page or a file. Users' text never becomes a control code or a formula."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

Row = dict[str, Any]


def plain(value: Any) -> str:
    """One line, with control characters spelt out so that they cannot drive the terminal."""
    if isinstance(value, dict):
        return " ".join(f"{plain(key)}={plain(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(map(plain, value))
    return "" if value is None else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def as_text(rows: Iterable[Row], shown: str) -> Iterator[str]:
    """JSON or CSV, a row at a time. Nothing comes before the first row has, so an error leaves no half of an array."""
    line, count = io.StringIO(), 0
    columns: list[str] = []
    writer = csv.writer(line, lineterminator="\n")
    for count, row in enumerate(rows, start=1):
        if shown == "json":
            yield ("[" if count == 1 else ",\n ") + json.dumps(row, allow_nan=False)
        else:
            line.truncate(line.seek(0))
            columns = list(row) if count == 1 else columns
            writer.writerows([*([columns] if count == 1 else []), [_cell(row[name]) for name in columns]])
            yield line.getvalue()
    if shown == "json":
        yield "]\n" if count else "[]\n"


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run it as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.{_decimals(value)}f}"


def _decimals(value: float) -> int:
    return max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0


def _unit(ns: float) -> tuple[float, str]:
    return next(((s, u) for s, u in ((1e9, "s "), (1e6, "ms"), (1e3, "µs")) if ns >= s), (1, "ns"))


def span(ns: float) -> str:
    scale, unit = _unit(ns)
    return f"{figure(ns / scale)} {unit}"


def duration(ns: float, spread_ns: float) -> str:
    """``37.8 ± 0.2 µs``. The spread is rounded up, so that it never reads as zero."""
    scale, unit = _unit(ns)
    decimals = _decimals(ns / scale)
    spread = max(1, math.ceil(spread_ns / scale * 10**decimals)) / 10**decimals
    return f"{ns / scale:.{decimals}f} ± {spread:.{decimals}f} {unit}"
