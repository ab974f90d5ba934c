"""Panels for the findings of ``regressions``: the list of all of them, and one in full."""

import functools
from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.analysis.findings import RegressionRow, by_finding, most_pressing, what_changed
from kernelfleet.orchestrator.analysis.series_changes import IMPROVED
from kernelfleet.orchestrator.formats.finding_text import cells_of, remarks_on, series_title, title_of
from kernelfleet.orchestrator.formats.text import change, in_a_sentence, quantity, with_device
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Column, Notes, Table, View, what_was_judged
from kernelfleet.workers.model.measures import TIME


def view_of(row: RegressionRow) -> View:
    """Return the view of one series with one of its changes."""
    choices = {"benchmark": row["benchmark"], "series": row["id"], "machine": row["machine"]}
    choices |= {} if row["measure"] == TIME else {"measure": row["measure"]}
    return View("history", choices | {"finding": row["finding"]})


def open_findings(outcome: Outcome[RegressionRow]) -> list[list[RegressionRow]]:
    """Return the rows that ``regressions`` prints, finding by finding."""
    return by_finding([row for row in outcome.rows if row["status"] == "open"])


def machines_of(rows: Sequence[RegressionRow]) -> str:
    return in_a_sentence(sorted({row["machine"] for row in rows}), most=3)


def overview(outcome: Outcome[RegressionRow]) -> Iterator[Block]:
    """List every slowdown and failure, the open ones first."""
    changes = [row for row in outcome.rows if row["kind"] not in IMPROVED]
    columns = [
        Column("finding", lambda rows: rows[0]["finding"]),
        Column("status", lambda rows: rows[0]["status"]),
        Column("since", lambda rows: min(row["at"] for row in rows)[:10]),
        Column("largest change", lambda rows: rows[0]["ratio"], change),
        Column("series", len, str),
        Column("on", machines_of),
        Column("largest in", lambda rows: with_device(series_title(rows[0]), rows[0]["device"])),
        Column("what changed", what_changed, is_prose=True),
        Column("bisected to", lambda rows: (rows[0]["culprit"] or "")[:10]),
        Column("note", lambda rows: rows[0]["note"] or rows[0]["reason"], is_prose=True),
    ]
    yield Answer(f"{outcome.headline}.")
    yield Table(
        "findings",
        [most_pressing(finding_rows) for finding_rows in by_finding(changes)],
        columns,
        changes,
        lambda rows: view_of(rows[0]),
    )
    yield what_was_judged("Regressions", outcome)


def in_full(rows: Sequence[RegressionRow]) -> Iterator[Block]:
    """Show one finding as ``regressions`` does, with the day on which it reached each series."""
    deciding, in_unit = most_pressing(rows), functools.partial(quantity, unit=rows[0]["unit"])
    columns = [
        Column("machine", "machine"),
        Column("series", lambda row: cells_of(row).series),
        Column("branch", "branch"),
        Column("since", lambda row: row["at"][:10]),
        Column("before", "before", in_unit),
        Column("after", "after", in_unit),
        Column("change", "ratio", change),
        Column("status", lambda row: cells_of(row).status),
    ]
    yield Notes([title_of(deciding), *remarks_on(deciding)])
    others = [row for row in rows if row["status"] != deciding[0]["status"]]
    yield Table(f"finding {rows[0]['finding']}", deciding + others, columns, view_of=view_of)
