"""The outcome of ``compare`` or ``ab``: a headline, and a table of verdicts."""

from collections.abc import Iterator

from kernelfleet.orchestrator.formats.text import span
from kernelfleet.orchestrator.formats.verdicts import cells_of
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.model.verdicts import VerdictRow
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Column, Line, Table, Tone, what_was_judged
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.system.process import without_log

_TONES: dict[str, Tone] = {
    "slower": "bad",
    "worse": "bad",
    "faster": "good",
    "better": "good",
    "inconclusive": "warning",
    "same": "faint",
}
_MOST_LOGS = 3


def verdicts(outcome: Outcome[VerdictRow]) -> Iterator[Block]:
    yield Answer(f"{outcome.headline}.")
    yield from verdict_table(outcome)
    yield what_was_judged("Comparison", outcome)


def verdict_table(outcome: Outcome[VerdictRow]) -> Iterator[Block]:
    """Yield the rows, the most urgent first, and then the logs of the first few failures."""
    are_times = all(row["measure"] == TIME for row in outcome.rows)
    columns = [
        Column("machine", "machine"),
        Column("case", lambda row: cells_of(row).case),
        Column("base", "base_ns", span) if are_times else Column("base", lambda row: cells_of(row).base, str),
        Column("head", "head_ns", span) if are_times else Column("head", lambda row: cells_of(row).head, str),
        Column("ratio", "ratio", "{:.3f}".format),
        Column("95% interval", lambda row: cells_of(row).interval, str),
        Column("verdict", lambda row: Line(row["verdict"], _TONES[row["verdict"]])),
        Column("note", lambda row: without_log(row["reason"] or ""), is_prose=True),
    ]
    yield Table("comparison", outcome.rows, columns)
    yield Line()
    # A log is unreadable in a cell, and a failed build gives every row the same one.
    reasons = dict.fromkeys(row["reason"] or "" for row in outcome.rows)
    for reason in [reason for reason in reasons if reason != without_log(reason)][:_MOST_LOGS]:
        yield from map(Line, [*reason.splitlines(), ""])
