"""``history``: series through time."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from kernelfleet.orchestrator.cli.options import Db, Format, Measure, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.cli.scoping import ByClass, Narrowing, with_narrowing
from kernelfleet.orchestrator.cli.tally import Tally, counting_results
from kernelfleet.orchestrator.formats.text import quantity, to_the_second, with_device
from kernelfleet.orchestrator.model.history import Series, timed, trailing_failures
from kernelfleet.orchestrator.model.results import HISTORY_VIEW, LATEST_VIEW, Record
from kernelfleet.orchestrator.panels.blocks import Block, table
from kernelfleet.workers.model.measures import TIME

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 30
#: The bars' scale spans at least this fraction of the shortest time, so that a steady series looks flat.
_LEAST_RANGE = 0.1


@with_narrowing
def history(
    narrowing: Narrowing,
    words: Annotated[list[str] | None, Argument(metavar="TEXT", help="The same as -k.")] = None,
    latest: Annotated[bool, Option("--latest", help="Only the newest timed result of each series.")] = False,
    by_class: ByClass = False,
    measure: Measure = None,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Show how each time, or other measure, has changed.

    The table has a line for each series, which is one variant of one case on one machine and branch. JSON and CSV have
    a row for each result.
    """
    from kernelfleet.orchestrator.services import history as service
    from kernelfleet.orchestrator.services.database import connect

    with connect(db) as database, counting_results(database) as tally:
        scope = replace(narrowing, filters=[*(narrowing.filters or []), *(words or [])]).checked_scope(database)
        if latest:
            rows = service.latest(database, scope, measure or TIME)
            tally.clear()
            show(map(LATEST_VIEW, rows), shown, lambda: _draw_latest(rows))
        else:
            every = service.read_series(database, scope, by_class, measure or TIME)
            records = (HISTORY_VIEW(one) for series in every for one in series.records())
            show(records, shown, lambda: _draw(every, tally))


def _draw_latest(rows: Sequence[Record]) -> Iterator[Block]:
    lines = [
        [
            row.project,
            row.machine,
            row.id,
            row.branch,
            quantity(row.value or 0, row.unit),
            to_the_second(row.measured_at),
        ]
        for row in rows
    ]
    measure = rows[0].measure if rows else TIME
    yield table(
        _with_projects_if_several(lines), "project", "machine", "id", "branch", measure, "at", numbers=[measure]
    )


def _with_projects_if_several(lines: Sequence[Sequence[object]]) -> Sequence[Sequence[object]]:
    return lines if len({line[0] for line in lines}) > 1 else [["", *line[1:]] for line in lines]


def _draw(every: Iterable[Series], tally: Tally) -> Iterator[Block]:
    lines = []
    for series in every:
        points, failures = timed(series.points), trailing_failures(series.points)
        if not points:
            continue
        times = [point.value for point in points]
        unit = points[-1].reading["unit"] if points[-1].reading else "ns"
        name = [series.project, series.machine, with_device(series.id, series.device), series.branch]
        figures = [str(len(times)), *(quantity(value, unit) for value in (min(times), max(times), times[-1]))]
        failing = f"{failures[-1].status} since {failures[0].measured_at[:10]}" if failures else ""
        lines.append([*name, sparkline(times), *figures, points[-1].measured_at[:10], failing])
    tally.clear()
    if not lines:
        say("no timed result matches; `kernelfleet run` measures some, and `kernelfleet runs` lists the runs")
        return
    numbers = ("results", "least", "most", "latest")
    yield table(
        _with_projects_if_several(lines),
        "project",
        "machine",
        "series",
        "branch",
        "",
        *numbers,
        "on",
        "now",
        numbers=numbers,
    )


def sparkline(times: Sequence[float]) -> str:
    """Draw values as bars. A long series is shown by the medians of its stretches."""
    width = min(_WIDTH, len(times))
    bars = [statistics.median(times[len(times) * i // width : len(times) * (i + 1) // width]) for i in range(width)]
    low, extent = min(bars), max(max(bars) - min(bars), _LEAST_RANGE * abs(min(bars))) or 1
    return "".join(_BARS[round((bar - low) / extent * (len(_BARS) - 1))] for bar in bars)
