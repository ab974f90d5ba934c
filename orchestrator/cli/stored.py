"""``results``, ``runs`` and ``machines``: what the database holds."""

from typing import Annotated

from typer import Argument, Context, Option

from kernelfleet.orchestrator.cli.inventory import machine_row
from kernelfleet.orchestrator.cli.options import Db, Filters, Format, RunName, Shown
from kernelfleet.orchestrator.cli.output import say, show, table
from kernelfleet.workers.model.records import STATUSES
from kernelfleet.workers.planning.id_filter import matching


def results(
    run: RunName = None,
    filters: Filters = None,
    samples: Annotated[bool, Option("--samples", help="Add the raw samples to JSON and CSV.")] = False,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Print the results of one run."""
    from kernelfleet.kernels.errors import InputError
    from kernelfleet.orchestrator.cli import case_tables
    from kernelfleet.orchestrator.services.results import Report
    from kernelfleet.orchestrator.store import open_database
    from kernelfleet.orchestrator.store.runs import find_run

    with open_database(db) as database:
        found = find_run(database, run)
        if found is None:
            say(f"{database.name} holds no run yet; `kernelfleet run` makes one")
            return show([], shown, list)
        report = Report.load(database, found)
    rows = report.rows(samples)
    if filters:
        kept = matching({row["id"] for row in rows}, filters)
        if not kept:
            raise InputError(f"no result of run {found.id} matches {' or '.join(map(repr, filters))}")
        rows = [row for row in rows if row["id"] in kept]
    show(rows, shown, lambda: case_tables.draw(report, rows))


def runs(
    limit: Annotated[int | None, Option(min=1, max=2**31, help="Only the newest so many.")] = None,
    db: Db = None,
    shown: Shown = Format.table,
    context: Context = None,  # type: ignore[assignment]
) -> None:
    """List the runs, the newest first; or exclude one."""
    if context and context.invoked_subcommand:
        return
    from kernelfleet.orchestrator.store import open_database, reading

    with open_database(db) as database:
        rows = reading.list_runs(database, limit)
    lines = (
        [
            row["run"],
            row["status"] + f" ({row['kind']})" * (row["kind"] != "measure"),
            row["started_at"][:19] + "Z",
            row["machines"] if len(row["machines"]) <= 3 else f"{len(row['machines'])} machines",
            ", ".join(f"{row[status]} {status}" for status in STATUSES if row[status]),
            row["commit"] and f"{row['commit'][:8]}{'*' * bool(row['dirty'])} {row['branch'] or ''}",
            row["labels"],
            row["excluded"],
        ]
        for row in rows
    )
    show(
        rows,
        shown,
        lambda: [table(lines, "run", "status", "started", "machines", "results", "commit", "labels", "excluded")],
    )


def machines(db: Db = None, shown: Shown = Format.table, context: Context = None) -> None:  # type: ignore[assignment]
    """List the machines that have been measured, each as it was last seen; or rename one."""
    if context and context.invoked_subcommand:
        return
    from kernelfleet.orchestrator.store import open_database, reading

    with open_database(db) as database:
        found = reading.list_machines(database)
    lines = ([m.name, m.hardware.class_key, m.hardware.summary, seen[:19] + "Z"] for m, seen in found)
    rows = [machine_row(machine) | {"last_seen": seen} for machine, seen in found]
    show(rows, shown, lambda: [table(lines, "machine", "class", "hardware", "last seen")])


def copy(
    source: Annotated[str, Argument(metavar="SOURCE", help="The database to read: a path or a URL.")],
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Copy another database's history into this one, as from SQLite to PostgreSQL. Safe to repeat."""
    from kernelfleet.orchestrator.services import copying
    from kernelfleet.orchestrator.store import open_database

    with open_database(source) as old, open_database(db, write=True) as new:
        rows = [dict(row) for row in copying.copy(old, new)]
    show(rows, shown, lambda: [table((list(row.values()) for row in rows), "run there", "run here", "results added")])
