"""``fastest``: the machines side by side."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.options import ByValue, Cpu, Db, Format, Gpu, MaxPrice, Measure, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.cli.scoping import Narrowing, with_narrowing
from kernelfleet.orchestrator.cli.tally import counting_results
from kernelfleet.orchestrator.formats.text import amount, count, percent, quantity, span, times, with_device
from kernelfleet.orchestrator.model.outcome import INCOMPLETE
from kernelfleet.orchestrator.panels.blocks import Block, Line, Table, table
from kernelfleet.workers.model.measures import TIME

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.fastest import Fastest, Ranked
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
    top: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Show each case's first N machines. Default: 10, or all in JSON and CSV."),
    ] = None,
    by_value: ByValue = False,
    by_model: Annotated[
        bool, Option("--by-model", help="Rank all of a model's files together, such as its quantisations.")
    ] = False,
    cpu: Cpu = None,
    gpu: Gpu = None,
    max_price: MaxPrice = None,
    measure: Measure = None,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Rank the machines on each case.

    Each machine is represented by its fastest variant and settings, in its latest results.
    """
    from kernelfleet.orchestrator.services import fastest as service
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.entrants import MachineFilter
    from kernelfleet.orchestrator.services.measure_ranking import ranked_by

    wanted, most = MachineFilter(cpu, gpu, max_price), top or (service.TOP if shown is Format.table else None)
    is_of_time = measure in (None, TIME)
    if not is_of_time and (by_value or by_model):
        raise InputError("--by-value and --by-model rank times, so they do not go with --measure")
    with connect(db) as database, counting_results(database):
        scope = narrowing.checked_scope(database)
        if is_of_time:
            answer = service.fastest(database, scope, baseline, by_class, wanted, by_model)
        else:
            rows = ranked_by(database, scope, str(measure), baseline, by_class, wanted, most)
    if is_of_time:
        _show(answer, most, by_value, shown)
    else:
        _show_by_measure(rows, shown)


def _show(answer: "Fastest", most: int | None, by_value: bool, shown: Format) -> None:
    from kernelfleet.orchestrator.services.fastest import FASTEST_VIEW, best_value_in_words

    rankings = answer.top(most, by_value)
    if answer.ranked and not rankings:
        raise InputError("none of these machines has a price; `kernelfleet machines price` or `import` gives them one")
    show((FASTEST_VIEW(row) for rows in rankings for row in rows), shown, lambda: _draw(rankings))
    for note in answer.notes:
        say(note)
    if not answer.ranked:
        say("no timed result matches; `kernelfleet run` measures some, and `kernelfleet history` lists them")
        raise Exit(INCOMPLETE)
    if by_value and (unpriced := {row.machine for row in answer.ranked if not row.per_price}):
        say(f"left out {count(len(unpriced), 'machine')} with no price")
    if answer.contests:
        say(answer.headline)
    if by_value and len(answer.rankings) == 1:
        say(best_value_in_words(answer.ranked))


def _show_by_measure(rows: Sequence["MeasureRank"], shown: Format) -> None:
    if not rows:
        say("every series of that measure is failing; `kernelfleet regressions` lists them")
        raise Exit(INCOMPLETE)
    has_several, measure = len({row["project"] for row in rows}) > 1, rows[0]["measure"]
    lines = (
        [
            row["project"] if has_several else "",
            row["case"],
            f"{row['rank']:,} of {row['ranked']:,}",
            row["machine"],
            with_device(row["variant"], row["device"]),
            quantity(row["value"], row["unit"]),
            times(row["ratio"]) if row["ratio"] else "",
        ]
        for row in rows
    )
    headers = ("project", "case", "rank", "machine", "variant", measure, "ratio")
    show(rows, shown, lambda: [table(lines, *headers, numbers=["rank", measure, "ratio"])])


def _draw(rankings: Sequence[Sequence["Ranked"]]) -> Iterator[Block]:
    """Draw a table for each ranking that is cut short or has settings, and one table for all the others."""
    apart = [rows for rows in rankings if len(rows) < rows[0].ranked or rows[0].settings]
    for rows in apart:
        part = f"{len(rows):,} of " if len(rows) < rows[0].ranked else ""
        yield Line(f"{rows[0].case}: {part}{rows[0].ranked:,} ranked", "strong")
        yield _table([rows], with_case=False)
        yield Line()
    if together := [rows for rows in rankings if len(rows) == rows[0].ranked and not rows[0].settings]:
        yield _table(together, with_case=True)


def _table(rankings: Sequence[Sequence["Ranked"]], with_case: bool) -> Table:
    is_mixed = not with_case or any(row.on_gpu and row.device == "cpu" for rows in rankings for row in rows)
    lines = [
        [
            ("" if place else row.case) if with_case else row.placing.rank,
            row.entrant,
            with_device(row.variant, row.device),
            span(row.compared_ns),
            row.pace if row.item_unit else "",
            times(row.speed) if row.speed else "",
            f"{percent(row.ceiling_share)} {row.ceiling}" if row.ceiling_share else "",
            f"{row.price_per_hour:g}" if row.price_per_hour else "",
            amount(row.per_price, row.unit_bought) if row.per_price else "",
            row.runs_on if is_mixed else "",
            row.settings,
            row.placing.timing.clock,
            row.branch,
            row.remarks,
        ]
        for rows in rankings
        for place, row in enumerate(rows)
    ]
    numbers = ("time", "rate", "speed", "price", "for a price of 1")
    headers = ("machine", "variant", *numbers[:3], "of ceiling", *numbers[3:], "runs on", "settings", "clock", "branch")
    return table(lines, "case" if with_case else "rank", *headers, "", numbers=[*numbers, "rank"])
