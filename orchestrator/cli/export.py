"""``export``: one machine's results in a family's fixed layout."""

import sys
from typing import Annotated

from typer import Exit, Option

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.cli.options import Db, RunName
from kernelfleet.orchestrator.cli.output import reader_may_leave, say
from kernelfleet.orchestrator.exports.layouts import LAYOUTS


def export(
    layout: Annotated[str, Option("--format", metavar="LAYOUT", help=f"One of {', '.join(LAYOUTS)}.")],
    run: RunName = None,
    machine: Annotated[str | None, Option(metavar="NAME", help="Needed if the run has several.")] = None,
    db: Db = None,
) -> None:
    """Print results in a family's layout, from the newest run that has them."""
    from kernelfleet.orchestrator.report import Report
    from kernelfleet.orchestrator.store import open_database, reading
    from kernelfleet.orchestrator.store.runs import find_run

    if layout not in LAYOUTS:
        raise unknown("format", layout, LAYOUTS)
    write, suite = LAYOUTS[layout]
    with open_database(db) as database:
        if machine and machine not in (names := [found.name for found, _ in reading.list_machines(database)]):
            raise unknown("machine", machine, names)
        for candidate in [run] if run else reading.runs_that_timed(database, suite, machine):
            found = find_run(database, candidate)
            assert found is not None
            by_machine = Report.load(database, found).by_machine()
            texts = {name: write(results) for name, results in by_machine.items() if machine in (None, name)}
            texts = {name: lines for name, lines in texts.items() if lines}
            if len(texts) > 1:
                raise InputError(f"{layout} holds one machine; choose with --machine from {', '.join(texts)}")
            for lines in texts.values():
                with reader_may_leave(sys.stdout):
                    return print(*lines, sep="\n")
    say(f"nothing to export as {layout}; `kernelfleet run {suite}` measures it")
    raise Exit(3)
