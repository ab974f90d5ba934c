"""``ceilings``: each machine's measured limits."""

from collections.abc import Mapping

from rich.table import Table

from kernelfleet.orchestrator.analysis.ceilings import Ceilings
from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import Row, figure, say, show, table


def ceiling_rows(machines: Mapping[str, dict[bool, Ceilings]]) -> list[Row]:
    rows = []
    for name, by_cores in sorted(machines.items()):
        for _, limits in sorted(by_cores.items()):
            values = [("clock", limits.ghz, "GHz")]
            values += [
                (f"{kind} peak", rate * limits.ghz, "GOP/s") for kind, rate in sorted(limits.ops_per_cycle.items())
            ]
            values += [(f"{level} {kind}", rate, "GB/s") for (kind, level), rate in sorted(limits.bytes_per_ns.items())]
            rows += [
                {"machine": name, "threads": limits.threads, "ceiling": c, "value": v, "unit": u} for c, v, u in values
            ]
    return rows


def draw(rows: list[Row]) -> Table:
    cells: dict[tuple[str, str, str], dict[bool, str]] = {}
    for row in rows:
        cells.setdefault((row["machine"], row["ceiling"], row["unit"]), {})[row["threads"] > 1] = figure(row["value"])
    lines = (
        [name, ceiling, values.get(False), values.get(True), unit] for (name, ceiling, unit), values in cells.items()
    )
    return table(lines, "machine", "ceiling", "one core", "all cores", "", right=("one core", "all cores"))


def ceilings(db: Db = None, shown: Shown = Format.table) -> None:
    """Print each machine's measured limits. `run ceilings` measures them, as do quick and full."""
    from kernelfleet.orchestrator.report import load_ceilings
    from kernelfleet.orchestrator.store import open_database

    with open_database(db) as database:
        rows = ceiling_rows(load_ceilings(database))
    if not rows:
        say("no ceilings have been measured; `kernelfleet run ceilings` does that")
    show(rows, shown, lambda: [draw(rows)])
