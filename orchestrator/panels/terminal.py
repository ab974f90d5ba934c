"""Write blocks as text for a terminal. Users' text is never markup, and charts are left out."""

import sys
from collections.abc import Iterable, Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from kernelfleet.orchestrator.formats.text import plain
from kernelfleet.orchestrator.panels.blocks import (
    Answer,
    Block,
    Command,
    Folded,
    Heading,
    Hint,
    Line,
    Links,
    Log,
    Notes,
    Table,
    Tone,
)

_STYLES: dict[Tone, str] = {
    "plain": "",
    "strong": "bold",
    "faint": "dim",
    "good": "green",
    "warning": "yellow",
    "bad": "red",
}
#: The width of output that goes to a file or a pipe.
_WIDTH = 240
#: rich takes milliseconds to lay out a row, so a longer table is only aligned, with no folding and no colours.
_MOST_FOLDED_ROWS = 1_000


def lines(blocks: Iterable[Block]) -> Iterator[str]:
    """Yield the lines of some blocks, with colours if standard output is a terminal."""
    console = Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else _WIDTH)
    for block in blocks:
        if isinstance(block, Table) and len(block.rows) > _MOST_FOLDED_ROWS:
            yield from _long_table(block)
            continue
        with console.capture() as captured:
            for part in _parts(block):
                console.print(part, soft_wrap=isinstance(part, Text))
        yield from (line.rstrip() for line in captured.get().splitlines())


def _parts(block: Block) -> list[Text | RichTable]:
    match block:
        case Line():
            return [_text(block)]
        case Heading(text):
            return [Text(), _text(Line(text, "strong"))]
        case Answer(text):
            return [_text(text)]
        case Notes(notes):
            return [_text(Line(note, "faint")) for note in notes]
        case Folded(summary, details):
            return list(map(_text, [*details, summary]))
        case Hint(lacking, command):
            return [_text(Line(f"{lacking} `kernelfleet {command}` fills this in.", "faint"))]
        case Command(text):
            return list(map(_text, text.splitlines()))
        case Log(summary, text):
            return [_text(summary), *(_text(f"    {line}") for line in text.splitlines())]
        case Links(title, links):
            return [_text(title), *(_text(f"  {link.label}: {link.text}") for link in links)]
        case Table():
            return [_table(block)]
    return []


def _text(value: object) -> Text:
    return Text(plain(value), _STYLES[value.tone] if isinstance(value, Line) else "")


def _table(table: Table) -> RichTable:
    made = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    columns = []
    for column, values in table.cells():
        form = column.form
        made.add_column(
            Text(plain(column.title)), justify="right" if form else "left", no_wrap=bool(form), overflow="fold"
        )
        columns.append([_text(form(value) if form and value is not None else value) for value in values])
    for cells in zip(*columns, strict=True):
        made.add_row(*cells)
    return made


def _long_table(table: Table) -> Iterator[str]:
    columns = []
    for column, values in table.cells():
        form = column.form
        texts = [
            plain(column.title),
            *(plain(form(value) if form and value is not None else value) for value in values),
        ]
        sizes = [len(text) if text.isascii() else cell_len(text) for text in texts]
        width, align = max(sizes), str.rjust if form else str.ljust
        columns.append([align(text, width + len(text) - size) for text, size in zip(texts, sizes, strict=True)])
    header, *rows = map("  ".join, zip(*columns, strict=True))
    yield from map(str.rstrip, [header, "─" * cell_len(header), *rows])
