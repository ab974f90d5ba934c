"""A run's progress and failures, and the list of runs."""

from collections.abc import Iterable, Iterator, Sequence

from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.runs import RunHead
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import (
    Answer,
    Block,
    Chart,
    Column,
    Command,
    Heading,
    Log,
    Mark,
    Notes,
    Table,
    View,
)
from kernelfleet.orchestrator.services.runs import Progress
from kernelfleet.workers.model.records import FAILED, STATUSES
from kernelfleet.workers.system.process import without_log

_MOST_BARS, _MOST_LOGS = 20, 10


def progress(found: Progress) -> Iterator[Block]:
    run = found.run
    rows: list[Mark] = [{name.replace("_", " "): value for name, value in row.items()} for row in found.machines]
    rows.sort(key=lambda row: -sum(row[name] for name in (*FAILED, "lost", "to come")))
    totals = {name: total for name in (*STATUSES, "to come") if (total := sum(row[name] for row in rows))}
    counted = ", ".join(f"{total:,} {name}" for name, total in totals.items()) or "no results"
    yield Answer(f"Run {run.id} is {run.status} on {count(len(rows), 'machine')}: {counted}.")
    if run.excluded:
        yield Answer(f"It is excluded from every analysis: {run.excluded}.")
    if found.resume_command:
        yield Notes(["This measures what is missing. Add --address if the run was on a cluster."])
        yield Command(found.resume_command)
    if totals:
        yield _bars(rows, list(totals))
    if len(rows) > 1:
        yield Table("progress", rows, [Column("machine", "machine"), *(Column(name, name, str) for name in totals)])
    if found.failures:
        yield Heading("Failures")
        columns = [Column("machine", "machine"), Column("result", "id"), Column("status", "status")]
        reason = Column("reason", lambda row: without_log(row["reason"] or ""), is_prose=True)
        yield Table("failures", found.failures, [*columns, reason])
        logged = [row for row in found.failures if "\n" in (row["reason"] or "")][:_MOST_LOGS]
        yield from reasons((f"The log of {row['id']} on {row['machine']}", str(row["reason"])) for row in logged)


def reasons(subjects: Iterable[tuple[str, str]]) -> Iterator[Block]:
    """Give each subject its reason. The log that a reason may end with is folded under it."""
    for subject, reason in subjects:
        first_line, _, log = reason.partition("\n")
        yield Log(f"{subject}: {first_line}", log) if log else Notes([f"{subject}: {reason}"])


def _bars(rows: Sequence[Mark], statuses: Sequence[str]) -> Chart:
    colours = {name: encodings.STATUS_COLOURS.get(name, encodings.SAND) for name in statuses}
    shown = rows[:_MOST_BARS]
    bars = [
        {"machine": row["machine"], "status": name, "results": row[name], "order": place}
        for row in shown
        for place, name in enumerate(statuses)
    ]
    encoding = {
        "x": encodings.amount("results", "results", zero=True, format="d", tickMinStep=1),
        "y": encodings.category("machine", (row["machine"] for row in shown)),
        "order": {"field": "order"},
    }
    encoding |= encodings.coloured("status", colours) | encodings.tips("machine", "status", "results")
    caption = f"The {len(shown)} machines with the most failed or still to come." if len(rows) > len(shown) else ""
    return Chart(bars, {"mark": "bar", "encoding": encoding}, 24 * len(shown), caption=caption)


def listing(heads: Sequence[RunHead]) -> Table:
    columns = [
        Column("run", "id", str),
        Column("status", lambda row: f"{row['status']}, excluded" if row["excluded"] else row["status"]),
        Column("started (UTC)", lambda row: row["started_at"][:19].replace("T", " ")),
        Column("kind", "kind"),
        Column("commit", lambda row: (row["git_commit"] or "")[:10]),
        Column("branch", "git_branch"),
        Column("labels", "labels"),
        Column("excluded", "excluded"),
    ]
    return Table("runs", heads, columns, view_of=lambda row: View("runs", {"run": row["id"]}))
