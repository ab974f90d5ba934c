"""``copy``: another database's history into this one."""

from typing import Annotated

from typer import Argument

from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import MOST_LINES, show, the_rest
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.panels.blocks import Line, table


def copy(
    source: Annotated[str, Argument(metavar="SOURCE", help="The database to read: a path or a URL.")],
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Copy another database's results into this one.

    Use it to move from SQLite to PostgreSQL, or to merge two histories. Repeating it adds only what is new.
    """
    from kernelfleet.orchestrator.services import copying
    from kernelfleet.orchestrator.services.database import connect, connect_whole

    with connect_whole(source) as old, connect(db, write=True) as new:
        rows = copying.copy(old, new)
    lines = ([row["source_run"], row["run"], row["added"]] for row in rows[:MOST_LINES])
    total = Line(f"{count(sum(row['added'] for row in rows), 'result')} added, from {count(len(rows), 'run')}")
    show(rows, shown, lambda: [table(lines, "run there", "run here", "results added"), *the_rest(len(rows)), total])
