"""``projects`` and ``projects rename``."""

from typing import Annotated

from typer import Argument, Context, Typer

from kernelfleet.orchestrator.cli.options import Db, Format, Shown, inherited_db
from kernelfleet.orchestrator.cli.output import show
from kernelfleet.orchestrator.formats.text import count, to_the_second
from kernelfleet.orchestrator.panels.blocks import Line, table

app = Typer()


@app.callback(invoke_without_command=True)
def projects(context: Context, db: Db = None, shown: Shown = Format.table) -> None:
    """List the projects that share the database.

    Each git repository is one, with all its clones. The built-in suites, and files outside git, belong to none.
    """
    if context.invoked_subcommand:
        return
    from kernelfleet.orchestrator.services import projects as service
    from kernelfleet.orchestrator.services.database import connect

    with connect(db, project=service.EVERY_PROJECT) as database:
        rows = service.list_projects(database)
    lines = ([row["project"] or "(none)", row["runs"], row["series"], to_the_second(row["last_run"])] for row in rows)
    show(rows, shown, lambda: [table(lines, "project", "runs", "series", "last run", numbers=["runs", "series"])])


@app.command()
def rename(
    context: Context,
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Move a project's history to another name.

    If that name has a history already, the two are joined. The repository's later runs follow.
    """
    from kernelfleet.orchestrator.services import projects as service
    from kernelfleet.orchestrator.services.database import connect

    with connect(inherited_db(context, db), project=service.EVERY_PROJECT) as database:
        runs = service.rename(database, old, new)
    row = {"was": old, "project": new, "runs": runs}
    show([row], shown, lambda: [Line(f"{old} is now {new}, with its {count(runs, 'run')}")])
