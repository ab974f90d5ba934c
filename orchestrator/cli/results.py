"""``results``: what one run measured."""

from typing import Annotated

from typer import Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.options import Db, Filters, Format, Project, RunName, Shown
from kernelfleet.orchestrator.cli.output import say, show


def results(
    run: RunName = None,
    filters: Filters = None,
    samples: Annotated[bool, Option("--samples", help="Add the raw samples to JSON and CSV.")] = False,
    summary: Annotated[bool, Option("--summary", help="Print only each case's winner, as `run` does.")] = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Show every result of one run."""
    from kernelfleet.orchestrator.cli import case_tables, run_summary
    from kernelfleet.orchestrator.services.database import connect, name_to_show
    from kernelfleet.orchestrator.services.results import last_report, run_report

    if summary and filters:
        raise InputError("--summary covers the whole run, so it does not go with -k")
    with connect(db) as database:
        report = last_report(database) if run is None else run_report(database, run)
    if report is None:
        say(f"{database.name} holds no run yet; `kernelfleet run` makes one")
        return show([], shown, list)
    rows = report.rows(samples, filters or [])
    if summary:
        show(rows, shown, lambda: run_summary.draw(report, name_to_show(db)))
    else:
        show(rows, shown, lambda: case_tables.draw(report, report.records(filters or [])))
