"""The blocks that every answer is shown in. `terminal`, `html` and the dashboard's ``drawing`` each draw them.

Their text may come from a user, so whatever draws them must escape it.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from kernelfleet.orchestrator.model.outcome import Outcome

#: A Vega-Lite specification, or a part of one.
Spec = dict[str, Any]
#: One mark of a chart. Its fields are whatever the specification names.
Mark = dict[str, Any]


#: How text stands out.
Tone = Literal["plain", "strong", "faint", "good", "warning", "bad"]


@dataclass(frozen=True)
class Line:
    """A line of text, or a table's cell, that is shown as it is."""

    text: str = ""
    tone: Tone = "plain"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Answer:
    """The sentence that answers a page's or a section's question."""

    text: str


@dataclass(frozen=True)
class Notes:
    """The caveats that come with an answer."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Folded:
    """Details that show when their summary is clicked."""

    summary: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Hint:
    """Says what has not been measured, and which command measures it. ``command`` omits the leading "kernelfleet"."""

    lacking: str
    command: str


@dataclass(frozen=True)
class Command:
    text: str


@dataclass(frozen=True)
class Log:
    """A program's output, line by line, under a summary."""

    summary: str
    text: str


@dataclass(frozen=True)
class View:
    """The target of a link: a page of the dashboard, and values for its widgets by their names in the URL's query."""

    page: str
    choices: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Link:
    label: str
    text: str
    view: View


@dataclass(frozen=True)
class Links:
    title: str
    links: Sequence[Link]


@dataclass(frozen=True)
class Chart:
    marks: Sequence[Mapping[str, object]]
    spec: Spec
    #: In pixels, and of the plot area alone, so that no legend or label can squeeze it.
    height: int
    title: str = ""
    caption: str = ""


@dataclass(frozen=True)
class SideBySide:
    """Charts of one width, as many in a row as fit."""

    charts: Sequence[Chart]
    caption: str = ""


@dataclass(frozen=True)
class Column:
    title: str
    #: A key of a row that is a mapping, an attribute such as ``standing.rank`` of any other, or a function of the row.
    value: str | Callable[[Any], object]
    #: How to write a number. A column that has this is sorted by its numbers, and not by their text.
    form: Callable[[Any], str] | None = None
    #: Whether it holds sentences, such as reasons, which must be readable however narrow the window is.
    is_prose: bool = False

    def of(self, row: Any) -> Any:
        if not isinstance(self.value, str):
            return self.value(row)
        return row[self.value] if isinstance(row, Mapping) else operator.attrgetter(self.value)(row)


@dataclass(frozen=True)
class Table:
    #: The file name of its download, without the extension.
    name: str
    rows: Sequence[Any]
    columns: Sequence[Column]
    #: What the download holds, if that is not the rows.
    download: Sequence[Mapping[str, object]] | None = None
    #: Given a row, returns the dashboard page that the row links to.
    view_of: Callable[[Any], View] | None = None

    def to_download(self) -> Sequence[Mapping[str, object]]:
        """Return ``download``, or else each row: whole if it is a mapping, and otherwise the columns that are shown."""
        return self.download or [
            row if isinstance(row, Mapping) else {column.title: column.of(row) for column in self.columns}
            for row in self.rows
        ]

    def cells(self, most: int | None = None) -> list[tuple[Column, list[Any]]]:
        """Return the first rows' values, column by column. Columns that are empty in all of them are left out."""
        every = [(column, [column.of(row) for row in self.rows[:most]]) for column in self.columns]
        return [
            (column, values) for column, values in every if any(v not in (None, "", [], {}, Line()) for v in values)
        ]


def table(rows: Iterable[Sequence[object]], *titles: str, numbers: Sequence[str] = ()) -> Table:
    """Make a table of cells that are already written out. ``numbers`` are the titles of columns of figures."""
    columns = [
        Column(title, operator.itemgetter(at), str if title in numbers else None) for at, title in enumerate(titles)
    ]
    return Table("table", list(rows), columns)


def what_was_judged(subject: str, outcome: Outcome[Any]) -> "Block":
    """Return a gate's closing lines, folded under a summary that says whether the gate is incomplete."""
    summary = f"{subject}: {outcome.summary}{'; incomplete' if outcome.incomplete_because else ''}"
    details = outcome.closing_lines[:-1]
    return Folded(summary, details) if details else Notes([summary])


Block = Line | Heading | Answer | Notes | Folded | Hint | Command | Log | Links | Chart | SideBySide | Table
