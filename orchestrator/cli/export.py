"""``export``: the history in our own format or flat, or one machine's run in another program's layout."""

from typing import Annotated

from typer import Exit, Option

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.cli.options import Db, Format, Output, Project
from kernelfleet.orchestrator.cli.output import as_text, say, show, write_out
from kernelfleet.orchestrator.formats.writers.layouts import LAYOUTS
from kernelfleet.orchestrator.panels.blocks import table
from kernelfleet.workers.model.measures import TIME

_OWN = "kernelfleet"
_FORMATS = (_OWN, *Format, "google-benchmark", *LAYOUTS)


def export(
    layout: Annotated[
        str | None,
        Option("--format", metavar="LAYOUT", help=f"{', '.join(_FORMATS)}. Default: csv for -o FILE.csv, else {_OWN}."),
    ] = None,
    run: Annotated[
        str | None,
        Option("--run", metavar="RUN", help="Only this run. A format that holds one run defaults to the newest."),
    ] = None,
    machine: Annotated[str | None, Option(metavar="NAME", help="Only this machine.")] = None,
    measure: Annotated[str, Option(metavar="NAME", help="The measure that flat rows hold: csv, json or table.")] = TIME,
    db: Db = None,
    project: Project = None,
    output: Output = None,
) -> None:
    """Write results to a file.

    The default format loses nothing, of any project unless one is named, and `kernelfleet import` reads it back.
    """
    from kernelfleet.orchestrator.services import exporting
    from kernelfleet.orchestrator.services.database import connect_whole

    if not layout:
        layout = Format.csv if output and output.suffix.lower() == ".csv" else _OWN
    if layout not in _FORMATS:
        raise unknown("format", layout, _FORMATS)
    if layout == Format.table and output:
        raise InputError("a table is for the terminal; give --format csv with -o")
    with connect_whole(db) as database:
        if layout == _OWN:
            write_out(output, exporting.everything(database, run, machine))
        elif layout in (Format.csv, Format.json):
            write_out(output, as_text(map(dict, exporting.flat_results(database, run, machine, measure)), layout))
        elif layout == Format.table:
            rows = [dict(row) for row in exporting.flat_results(database, run, machine, measure)]
            headers = list(rows[0]) if rows else []
            show(rows, Format.table, lambda: [table((list(row.values()) for row in rows), *headers)])
        elif text := exporting.in_layout(database, layout, run, machine):
            write_out(output, [text])
        else:
            suite = LAYOUTS[layout].suite if layout in LAYOUTS else "quick"
            say(f"nothing to export as {layout}; `kernelfleet run {suite}` measures it")
            raise Exit(3)
