"""Read series through time."""

from collections.abc import Iterator
from dataclasses import replace

from kernelfleet.orchestrator.model.history import CatalogueEntry, Series
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store import Database, history, run_lists


def records(database: Database, scope: Scope) -> Iterator[Record]:
    """Yield every result in a scope, series by series, the oldest first."""
    for series in read_series(database, scope):
        yield from series.records()


def one_variant(database: Database, scope: Scope, entry: CatalogueEntry) -> list[Record]:
    """Return every result that a scope has of one variant of one case."""
    narrowed = replace(scope, benchmarks=[entry["benchmark"]], variants=[entry["variant"]], params=entry["params"])
    return [row for row in records(database, narrowed) if row.id == entry["id"]]


def read_series(database: Database, scope: Scope, by_class: bool = False) -> Iterator[Series]:
    """Yield each series in a scope. ``by_class`` joins the machines of each hardware class."""
    return history.read_series(database, scope, by_class=by_class)


def latest(database: Database, scope: Scope) -> list[Record]:
    """Return the newest timed result of each series in a scope."""
    return history.read_latest(database, scope)


def catalogue(database: Database, failing_too: bool = False, ceilings_too: bool = True) -> list[CatalogueEntry]:
    """Return each variant of each case that has a time on some machine, or with ``failing_too`` a failure."""
    return history.catalogue(database, failing_too, ceilings_too)


def branches(database: Database) -> list[str]:
    """Return the branches of the history, the one with the most runs first."""
    return [name for name in run_lists.branches_by_use(database) if name]
