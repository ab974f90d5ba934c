"""``runs``, ``runs exclude``, ``runs include`` and ``runs delete``."""

from typing import Annotated

from typer import Argument, Context, Option, Typer

from kernelfleet.orchestrator.cli.care import Yes, conclude
from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown, inherited_db
from kernelfleet.orchestrator.cli.output import show
from kernelfleet.orchestrator.formats.text import count, to_the_second
from kernelfleet.orchestrator.model.runs import RunRow
from kernelfleet.orchestrator.panels.blocks import Line, table
from kernelfleet.workers.model.records import STATUSES

app = Typer()
Runs = Annotated[list[str], Argument(metavar="RUN")]


@app.callback(invoke_without_command=True)
def runs(
    context: Context,
    limit: Annotated[int | None, Option(min=1, max=2**31, help="List only this many of the newest runs.")] = None,
    steps: Annotated[bool, Option("--steps", help="List each step of a bisect, which is a run of its own.")] = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """List the runs, newest first, or exclude or delete some."""
    if context.invoked_subcommand:
        return
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.runs import list_runs

    with connect(db) as database:
        rows = list_runs(database, limit, steps)
    headers = ("run", "status", "started", "machines", "results", "commit", "labels", "excluded")
    has_several = len({row["project"] for row in rows}) > 1
    lines = ([*_line(row), row["project"] if has_several else None] for row in rows)
    show(rows, shown, lambda: [table(lines, *headers, "project")])


def _line(row: RunRow) -> list[object]:
    status = row["status"] if row["kind"] == "measure" else f"{row['status']} ({row['kind']})"
    machines = row["machines"] if len(row["machines"]) <= 3 else f"{len(row['machines'])} machines"
    counts = ", ".join(f"{number} {name}" for name, number in row.items() if name in STATUSES and number)
    commit = row["commit"] and f"{row['commit'][:8]}{'*' if row['dirty'] else ''} {row['branch'] or ''}"
    started = to_the_second(row["started_at"])
    return [row["run"], status, started, machines, counts, commit, row["labels"], row["excluded"]]


@app.command()
def exclude(
    context: Context,
    names: Runs,
    reason: Annotated[
        str, Option("--reason", "--note", metavar="TEXT", help="Why they are excluded. `runs` shows it.")
    ] = "no reason was given",
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Leave bad runs out of every analysis.

    Their results stay, and `results --run` still shows them.
    """
    _mark(inherited_db(context, db), names, reason, shown)


@app.command()
def include(context: Context, names: Runs, db: Db = None, project: Project = None, shown: Shown = Format.table) -> None:
    """Let excluded runs count again."""
    _mark(inherited_db(context, db), names, None, shown)


@app.command()
def delete(
    context: Context, names: Runs, yes: Yes = False, db: Db = None, project: Project = None, shown: Shown = Format.table
) -> None:
    """Delete runs and their results.

    `runs exclude` keeps a bad run out of every analysis, and can be undone.
    """
    from kernelfleet.orchestrator.services import care
    from kernelfleet.orchestrator.services.database import connect

    with connect(inherited_db(context, db)) as database:
        rows = care.delete_runs(database, names, yes)
    lines = (
        [row["run"], to_the_second(row["started_at"]), row["project"], (row["commit"] or "")[:8], row["results"]]
        for row in rows
    )
    show(rows, shown, lambda: [table(lines, "run", "started", "project", "commit", "results")])
    conclude(f"{count(len(rows), 'run')} with {count(sum(row['results'] for row in rows), 'result')}", yes)


def _mark(db: str | None, names: list[str], reason: str | None, shown: Format) -> None:
    from kernelfleet.orchestrator.services import runs as service
    from kernelfleet.orchestrator.services.database import connect

    with connect(db) as database:
        rows = service.exclude(database, names, reason)
    show(rows, shown, lambda: [Line(f"run {row['run']} {'is excluded' if reason else 'counts again'}") for row in rows])
