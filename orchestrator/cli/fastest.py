"""``fastest``: the machines side by side."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from kernelfleet.orchestrator.cli.options import Db, Format, Measure, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.cli.scoping import Narrowing, with_narrowing
from kernelfleet.orchestrator.formats.text import amount, percent, quantity, rate, span, times, with_device
from kernelfleet.orchestrator.model.outcome import INCOMPLETE
from kernelfleet.orchestrator.panels.blocks import Block, table
from kernelfleet.workers.model.measures import TIME

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.fastest import Ranked
    from kernelfleet.orchestrator.services.measure_ranking import MeasureRank


@with_narrowing
def fastest(
    narrowing: Narrowing,
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="Give speeds relative to this machine. Default: the fastest one.")
    ] = None,
    by_class: Annotated[
        bool | None,
        Option(
            "--by-class/--by-machine",
            help="Rank kinds of hardware, or every host. Default: kinds for short-lived hosts, such as CI runners.",
        ),
    ] = None,
    measure: Measure = None,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Rank the machines on each case.

    Each machine is represented by its fastest variant, in its latest results.
    """
    from kernelfleet.orchestrator.services import fastest as service
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.measure_ranking import ranked_by

    with connect(db) as database:
        if measure and measure != TIME:
            return _show_by_measure(
                ranked_by(database, narrowing.checked_scope(database), measure, baseline, bool(by_class)), shown
            )
        answer = service.fastest(database, narrowing.checked_scope(database), baseline, by_class)
    show(answer.rows, shown, lambda: _draw(answer.ranked))
    for note in answer.notes:
        say(note)
    if not answer.ranked:
        say("no timed result matches; `kernelfleet run` measures some, and `kernelfleet history` lists them")
        raise Exit(INCOMPLETE)
    if answer.contests:
        say(answer.headline)


def _show_by_measure(rows: Sequence["MeasureRank"], shown: Format) -> None:
    if not rows:
        say("every series of that measure is failing; `kernelfleet regressions` lists them")
        raise Exit(INCOMPLETE)
    has_several, measure = len({row["project"] for row in rows}) > 1, rows[0]["measure"]
    lines = (
        [
            row["project"] if has_several else "",
            row["case"],
            row["rank"],
            row["machine"],
            with_device(row["variant"], row["device"]),
            quantity(row["value"], row["unit"]),
            times(row["ratio"]) if row["ratio"] else "",
        ]
        for row in rows
    )
    headers = ("project", "case", "rank", "machine", "variant", measure, "ratio")
    show(rows, shown, lambda: [table(lines, *headers, numbers=["rank", measure, "ratio"])])


def _draw(rows: Sequence["Ranked"]) -> Iterator[Block]:
    from kernelfleet.orchestrator.services.fastest import remarks_on, unit_bought

    lines = [
        [
            "" if place else case,
            row.machine,
            with_device(row.variant, row.device),
            span(row.compared_ns),
            rate(row.items_per_s, row.item_unit) if row.items_per_s and row.item_unit else "",
            times(row.speed) if row.speed else "",
            f"{percent(row.ceiling_share)} {row.ceiling}" if row.ceiling_share else "",
            amount(row.per_price, unit_bought(row)) if row.per_price else "",
            row.placing.timing.clock,
            row.branch,
            remarks_on(row),
        ]
        for (case, _), ranking in itertools.groupby(rows, lambda row: (row.case, row.ranking))
        for place, row in enumerate(ranking)
    ]
    headers = (
        "case",
        "machine",
        "variant",
        "time",
        "rate",
        "speed",
        "of ceiling",
        "for a price of 1",
        "clock",
        "branch",
        "",
    )
    yield table(lines, *headers, numbers=["time", "rate", "speed", "for a price of 1"])
