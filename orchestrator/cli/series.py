"""``series rename``."""

from typing import Annotated

from typer import Argument, Typer

from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import show
from kernelfleet.orchestrator.panels.blocks import table

app = Typer(help="Look after the series of a history.", no_args_is_help=True)


@app.command()
def rename(
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Move a history to another name.

    It can be that of a benchmark, a case or a variant. Give NAME, NAME[n=8], NAME/VARIANT or NAME[n=8]/VARIANT. If the
    new name has a history already, the two are joined.
    """
    from kernelfleet.orchestrator.services import series
    from kernelfleet.orchestrator.services.database import connect

    with connect(db) as database:
        rows = series.rename(database, old, new)
    show(rows, shown, lambda: [table((list(row.values()) for row in rows), "was", "is now", "results")])
