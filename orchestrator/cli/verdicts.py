"""Print the outcome of ``compare`` or ``ab``, in any format."""

from collections.abc import Iterator
from typing import NoReturn

from rich.console import RenderableType
from rich.text import Text

from kernelfleet.orchestrator.cli.gating import finish
from kernelfleet.orchestrator.cli.options import Format, GateFormat
from kernelfleet.orchestrator.cli.output import show, table, write_out
from kernelfleet.orchestrator.formats.text import plain
from kernelfleet.orchestrator.formats.verdicts import HEADERS, as_markdown, cells_of
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.model.verdicts import VerdictRow
from kernelfleet.workers.system.process import without_log

_STYLES = {"slower": "bold red", "faster": "green", "inconclusive": "yellow", "same": "dim"}
_MOST_LOGS = 3


def present(outcome: Outcome[VerdictRow], shown: GateFormat) -> NoReturn:
    """Print the rows and what was judged, and exit with the gate's code."""
    if shown is GateFormat.markdown:
        write_out(None, [as_markdown(outcome)])
    else:
        show(outcome.rows, Format(shown.value), lambda: _draw(outcome))
    finish(outcome)


def _draw(outcome: Outcome[VerdictRow]) -> Iterator[RenderableType]:
    every = [cells_of(row) for row in outcome.rows]
    lines = ([*cells[:-2], Text(cells.verdict, _STYLES[cells.verdict]), without_log(cells.note)] for cells in every)
    yield table(lines, *HEADERS, right=HEADERS[2:6])
    yield ""
    # A log is unreadable in a cell, and a failed build gives every row the same one.
    with_logs = dict.fromkeys(cells.note for cells in every if cells.note != without_log(cells.note))
    for note in list(with_logs)[:_MOST_LOGS]:
        yield from (Text(plain(line)) for line in note.splitlines())
        yield ""
    yield plain(outcome.headline)
