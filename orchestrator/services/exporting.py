"""Exporting the history in our own format or as flat rows, or one machine's run in another program's layout."""

from collections.abc import Iterator, Sequence

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.formats.writers import flat, google_benchmark, lossless
from kernelfleet.orchestrator.formats.writers.flat import FlatResult
from kernelfleet.orchestrator.formats.writers.layouts import LAYOUTS
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.store import Database, machines, run_lists
from kernelfleet.orchestrator.store.exporting import read_all
from kernelfleet.orchestrator.store.runs import find_run
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.records import Machine, Result


def everything(database: Database, run: str | None = None, machine: str | None = None) -> Iterator[str]:
    """Return the lines of a results file, which loses nothing."""
    return lossless.lines(_items(database, run, machine))


def flat_results(
    database: Database, run: str | None = None, machine: str | None = None, measure: str = TIME
) -> Iterator[FlatResult]:
    """Return a row for each result of the history, or for each result of one run."""
    return flat.rows(_items(database, run, machine), bool(run), measure)


def in_layout(database: Database, layout: str, run: str | None = None, machine: str | None = None) -> str | None:
    """Return one machine's results in another program's layout, or None if no run has what the layout needs.

    ``layout`` is ``google-benchmark`` or one of `LAYOUTS`. Without ``run``, the newest run that can fill it is used.
    """
    _check_machine(database, machine)
    suite = LAYOUTS[layout].suite if layout in LAYOUTS else ""
    for candidate in [run] if run else run_lists.runs_that_timed(database, suite, machine):
        report = run_report(database, candidate)
        texts = {}
        for name, results in report.by_machine().items():
            is_chosen = machine in (None, name) and name in report.machines
            if is_chosen and (text := _text_of(layout, report.machines[name], results)):
                texts[name] = text
        if len(texts) > 1:
            raise InputError(f"{layout} holds one machine; choose with --machine from {', '.join(texts)}")
        if texts:
            return next(iter(texts.values()))
    return None


def _text_of(layout: str, machine: Machine, results: Sequence[Result]) -> str:
    if layout in LAYOUTS:
        return "".join(f"{line}\n" for line in LAYOUTS[layout].lines(results))
    return google_benchmark.document(machine, results)


def _items(database: Database, run: str | None, machine: str | None) -> Iterator[Item]:
    _check_machine(database, machine)
    found = find_run(database, run) if run else None
    return read_all(database, found.id if found else None, [machine] if machine else [])


def _check_machine(database: Database, machine: str | None) -> None:
    if machine:
        names = machines.names_matching(database)
        if machine not in names:
            raise unknown("machine", machine, names)
