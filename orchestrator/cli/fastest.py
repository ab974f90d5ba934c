"""``fastest``: the machines side by side."""

from dataclasses import replace
from typing import Annotated

from typer import Exit, Option

from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import figure, say, show, span, table
from kernelfleet.orchestrator.cli.scoping import Narrowing, with_narrowing


@with_narrowing
def fastest(
    narrowing: Narrowing,
    baseline: Annotated[str | None, Option(metavar="NAME", help="Speeds are over it. Default: the fastest.")] = None,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Rank the machines on each case, each by its best variant in its latest results."""
    from kernelfleet.orchestrator.services import fastest as ranking
    from kernelfleet.orchestrator.store import open_database

    if baseline and narrowing.machine:
        narrowing = replace(narrowing, machine=[*narrowing.machine, baseline])
    with open_database(db) as database:
        rows = ranking.fastest(database, narrowing.scope(), baseline)
    lines = (
        [
            *(row["case"] if row["rank"] == 1 else "", row["machine"], row["variant"], span(row["median_ns"])),
            row["speed"] and f"{figure(row['speed'])}×",
            row["ceiling"] and f"{row['ceiling_share']:.0%} {row['ceiling']}",
        ]
        for row in rows
    )
    show(
        rows,
        shown,
        lambda: [table(lines, "case", "machine", "variant", "time", "speed", "of ceiling", right=["time", "speed"])],
    )
    if not rows:
        say("no kernel has a time in that part of the history")
        raise Exit(3)
