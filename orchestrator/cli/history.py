"""``history``: series through time."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import say, show, span, table
from kernelfleet.orchestrator.cli.scoping import ByClass, Narrowing, with_narrowing

if TYPE_CHECKING:
    from kernelfleet.orchestrator.store.history import Series

_BARS, _WIDTH = "▁▂▃▄▅▆▇█", 30
#: The bars span at least this share of the time, so that a quiet series looks flat.
_LEAST_RANGE = 0.1


@with_narrowing
def history(
    narrowing: Narrowing,
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]...", help="The same as -k.")] = None,
    latest: Annotated[bool, Option("--latest", help="Only the newest timed result of each series.")] = False,
    by_class: ByClass = False,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Print series through time: a line for each in the table, and a row for each result in JSON and CSV."""
    from kernelfleet.orchestrator.store import open_database
    from kernelfleet.orchestrator.store.history import read_latest, read_series

    scope = replace(narrowing, filters=[*(narrowing.filters or []), *(words or [])]).scope()
    with open_database(db) as database:
        if latest:
            rows = read_latest(database, scope)
            lines = (
                [r["machine"], r["id"], r["branch"], span(r["median_ns"]), r["measured_at"][:19] + "Z"] for r in rows
            )
            return show(rows, shown, lambda: [table(lines, "machine", "id", "branch", "time", "at", right=["time"])])
        every = read_series(database, scope, timed=shown is Format.table, by_class=by_class)
        show((row for series in every for row in series.rows()), shown, lambda: _draw(every))


def _draw(every: Iterable["Series"]) -> list[Any]:
    from kernelfleet.orchestrator.store.history import iso

    lines = []
    for series in every:
        times = [point.median_ns for point in series.points]
        head = [series.machine, series.id + f" on {series.device}" * (series.device != "cpu"), series.branch]
        ends = [len(times), span(min(times)), span(max(times)), span(times[-1]), iso(series.points[-1].moment)[:10]]
        lines.append([*head, sparkline(times), *ends])
    if not lines:
        say("no timed result is in that part of the history")
    numbers = ("results", "least", "most", "latest")
    return [table(lines, "machine", "series", "branch", "", *numbers, "on", right=numbers)] if lines else []


def sparkline(times: Sequence[float]) -> str:
    """Taller is slower. A long series is shown by the medians of its stretches."""
    width = min(_WIDTH, len(times))
    bars = [statistics.median(times[len(times) * i // width : len(times) * (i + 1) // width]) for i in range(width)]
    low, extent = min(bars), max(max(bars) - min(bars), _LEAST_RANGE * min(bars))
    return "".join(_BARS[round((bar - low) / extent * (len(_BARS) - 1))] for bar in bars)
