"""``export``: a run in a family's fixed layout, or as plain rows."""

from typing import Annotated

from typer import Exit, Option

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.cli.options import Db, Format, RunName
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.exports.layouts import LAYOUTS

_ROWS = ("json", "csv")


def export(
    layout: Annotated[str, Option("--format", help=f"One of {', '.join([*_ROWS, *LAYOUTS])}.")] = "json",
    run: RunName = None,
    machine: Annotated[str | None, Option(metavar="NAME", help="Needed for a layout if the run has several.")] = None,
    db: Db = None,
) -> None:
    """Print one run with its raw samples, or in a family's layout. The default is the newest run that suits."""
    from kernelfleet.orchestrator.report import Report
    from kernelfleet.orchestrator.store import open_database, reading
    from kernelfleet.orchestrator.store.runs import find_run

    if layout not in (*_ROWS, *LAYOUTS):
        raise unknown("format", layout, [*_ROWS, *LAYOUTS])
    with open_database(db) as database:
        if machine and machine not in (names := [found.name for found, _ in reading.list_machines(database)]):
            raise unknown("machine", machine, names)
        benchmark = LAYOUTS[layout][1] if layout in LAYOUTS else None
        for candidate in [run] if run else reading.runs_that_timed(database, benchmark, machine):
            found = find_run(database, candidate)
            assert found is not None
            report = Report.load(database, found)
            if layout in _ROWS:
                rows = [row for row in report.rows(samples=True) if machine in (None, row["machine"])]
                return show(rows, Format(layout), list)
            texts = {name: LAYOUTS[layout][0](results) for name, results in report.by_machine().items()}
            texts = {name: lines for name, lines in texts.items() if lines and machine in (None, name)}
            if len(texts) > 1:
                raise InputError(f"{layout} holds one machine; choose with --machine from {', '.join(texts)}")
            for lines in texts.values():
                return print(*lines, sep="\n")
    say(f"nothing to export as {layout}; `kernelfleet run {benchmark or ''}".rstrip() + "` measures it")
    raise Exit(3)
