"""``ceilings``: each machine's measured limits."""

from rich.table import Table

from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import Row, figure, say, show, table
from kernelfleet.orchestrator.services.ceilings import ceiling_rows


def draw(rows: list[Row]) -> Table:
    cells: dict[tuple[str, str, str], dict[bool, str]] = {}
    for row in rows:
        cells.setdefault((row["machine"], row["ceiling"], row["unit"]), {})[row["threads"] != 1] = figure(row["value"])
    lines = (
        [name, ceiling, values.get(False), values.get(True), unit] for (name, ceiling, unit), values in cells.items()
    )
    return table(lines, "machine", "ceiling", "one core", "all cores", "", right=("one core", "all cores"))


def ceilings(db: Db = None, shown: Shown = Format.table) -> None:
    """Print each machine's measured limits. `run ceilings` measures them, as do quick and full."""
    from kernelfleet.orchestrator.services.results import load_ceilings, load_gpu_ceilings
    from kernelfleet.orchestrator.store import open_database

    with open_database(db) as database:
        rows = ceiling_rows(load_ceilings(database), load_gpu_ceilings(database))
    if not rows:
        say("no ceilings have been measured; `kernelfleet run ceilings` does that")
    show(rows, shown, lambda: [draw(rows)])
