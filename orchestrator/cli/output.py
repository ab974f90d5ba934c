"""Printing. Rows go to standard output and everything else to standard error; users' text is never markup."""

import csv
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelfleet.orchestrator.cli.options import Format

Row = dict[str, Any]


def plain(value: Any) -> str:
    """One line, with control characters spelt out so that they cannot drive the terminal."""
    if isinstance(value, dict):
        return " ".join(f"{plain(key)}={plain(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(map(plain, value))
    return "" if value is None else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


@contextmanager
def reader_may_leave(stream: TextIO) -> Iterator[None]:
    """Piped to ``head``, a command still does its work and exits with its own code."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(message: str) -> None:
    with reader_may_leave(sys.stderr):
        print(plain(message), file=sys.stderr)


def table(rows: Iterable[Sequence[Any]], *headers: str, right: Sequence[str] = ()) -> Table:
    """Columns that are empty in every row are left out."""
    cells = [[cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row] for row in rows]
    used = [index for index in range(len(headers)) if any(row[index].plain for row in cells)]
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for header in (headers[index] for index in used):
        made.add_column(
            header, justify="right" if header in right else "left", no_wrap=header in right, overflow="fold"
        )
    for row in cells:
        made.add_row(*(row[index] for index in used))
    return made


def show(rows: list[Row], shown: Format, draw: Callable[[], Iterable[Any]]) -> None:
    """``draw`` yields the lines and tables of the table format."""
    with reader_may_leave(sys.stdout):
        if shown is Format.json:
            print("[" + ",\n ".join(json.dumps(row, allow_nan=False) for row in rows) + "]")
        elif shown is Format.csv:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerows([list(rows[0]), *(map(_cell, row.values()) for row in rows)] if rows else [])
        else:
            console = Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 240)
            for item in draw():
                with console.capture() as captured:
                    console.print(item, soft_wrap=isinstance(item, str))
                print("\n".join(line.rstrip() for line in captured.get().splitlines()))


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


def duration(ns: float, spread_ns: float) -> str:
    """``37.8 ± 0.2 µs``. The spread is rounded up, so that it never reads as zero."""
    scale, unit = next(((s, u) for s, u in ((1e9, "s "), (1e6, "ms"), (1e3, "µs")) if ns >= s), (1, "ns"))
    decimals = _decimals(ns / scale)
    spread = max(1, math.ceil(spread_ns / scale * 10**decimals)) / 10**decimals
    return f"{ns / scale:.{decimals}f} ± {spread:.{decimals}f} {unit}"
