"""``ceilings``: each machine's measured limits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.formats.text import figure
from kernelfleet.orchestrator.panels.blocks import Table, table

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.ceilings import CeilingRow


def ceilings(db: Db = None, project: Project = None, shown: Shown = Format.table) -> None:
    """Show each machine's peak arithmetic and bandwidth.

    `kernelfleet run ceilings` measures these limits, and so do the quick and full suites.
    """
    from kernelfleet.orchestrator.services.ceilings import list_ceilings
    from kernelfleet.orchestrator.services.database import connect

    with connect(db) as database:
        rows = list_ceilings(database)
    if not rows:
        say("no ceilings have been measured; `kernelfleet run ceilings` does that")
    show(rows, shown, lambda: [draw(rows)])


def draw(rows: Sequence["CeilingRow"]) -> Table:
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for row in rows:
        column = "one core" if row["threads"] == 1 else "all cores"
        cells.setdefault((row["machine"], row["ceiling"], row["unit"]), {})[column] = figure(row["value"])
    columns = ("one core", "all cores")
    lines = ([name, ceiling, *map(values.get, columns), unit] for (name, ceiling, unit), values in cells.items())
    return table(lines, "machine", "ceiling", *columns, "", numbers=columns)
