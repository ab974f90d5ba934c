"""``export``: the history in our own format or flat, or one machine's run in another program's layout."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.cli.options import Db, Format, Output
from kernelfleet.orchestrator.cli.output import as_text, say, show, table, write_out
from kernelfleet.orchestrator.formats.writers.layouts import LAYOUTS

if TYPE_CHECKING:
    from kernelfleet.orchestrator.store import Database

_OWN, _GOOGLE = "kernelfleet", "google-benchmark"
_FORMATS = (_OWN, *Format, _GOOGLE, *LAYOUTS)


def export(
    layout: Annotated[
        str | None,
        Option("--format", metavar="LAYOUT", help=f"{', '.join(_FORMATS)}. Default: csv for -o FILE.csv, else {_OWN}."),
    ] = None,
    run: Annotated[str | None, Option("--run", metavar="RUN", help="Default: all, or for a layout the newest.")] = None,
    machine: Annotated[str | None, Option(metavar="NAME", help="A layout needs it if the run has several.")] = None,
    db: Db = None,
    output: Output = None,
) -> None:
    """Write results out. The default format loses nothing, and `import` takes it back."""
    from kernelfleet.orchestrator.formats.writers import flat, lossless
    from kernelfleet.orchestrator.store import history, open_database
    from kernelfleet.orchestrator.store.exporting import read_all
    from kernelfleet.orchestrator.store.runs import find_run
    from kernelfleet.orchestrator.store.scope import Scope

    layout = layout or ("csv" if output and output.suffix.lower() == ".csv" else _OWN)
    if layout not in _FORMATS:
        raise unknown("format", layout, _FORMATS)
    with open_database(db) as database:
        if machine and machine not in (names := history.machines_in(database, Scope())):
            raise unknown("machine", machine, names)
        if layout == _GOOGLE or layout in LAYOUTS:
            return write_out(output, _of_one_machine(database, layout, run, machine))
        found = find_run(database, run) if run else None
        items = read_all(database, found.id if found else None, [machine] if machine else [])
        if layout == _OWN:
            return write_out(output, lossless.lines(items))
        rows = flat.rows(items, every_run=bool(run))
        if layout != Format.table:
            return write_out(output, as_text(rows, Format(layout)))
        if output:
            raise InputError("a table is for the terminal; give --format csv with -o")
        every = list(rows)
        show(every, Format.table, lambda: [table((list(row.values()) for row in every), *(every[0] if every else ()))])


def _of_one_machine(database: "Database", layout: str, run: str | None, machine: str | None) -> Iterable[str]:
    """From the newest run that has what the layout needs."""
    from kernelfleet.orchestrator.formats.writers import google_benchmark
    from kernelfleet.orchestrator.services.results import Report
    from kernelfleet.orchestrator.store import reading
    from kernelfleet.orchestrator.store.runs import find_run

    write, suite = LAYOUTS.get(layout, (None, ""))
    for candidate in [run] if run else reading.runs_that_timed(database, suite, machine):
        found = find_run(database, candidate)
        assert found is not None
        report = Report.load(database, found)
        texts = {
            name: [f"{line}\n" for line in write(results)]
            if write
            else [google_benchmark.document(report.machines[name], results)]
            for name, results in report.by_machine().items()
            if machine in (None, name) and name in report.machines
        }
        texts = {name: lines for name, lines in texts.items() if lines}
        if len(texts) > 1:
            raise InputError(f"{layout} holds one machine; choose with --machine from {', '.join(texts)}")
        for lines in texts.values():
            return lines
    say(f"nothing to export as {layout}; `kernelfleet run {suite or 'quick'}` measures it")
    raise Exit(3)
