"""Read series through time."""

from collections.abc import Iterator

from kernelfleet.orchestrator.model.history import CatalogueEntry, HistoryRow, LatestRow, Series
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store import Database, history


def history_rows(database: Database, scope: Scope) -> Iterator[HistoryRow]:
    """Yield every result in a scope, series by series, the oldest first."""
    for series in read_series(database, scope):
        yield from series.rows()


def read_series(database: Database, scope: Scope, by_class: bool = False) -> Iterator[Series]:
    """Yield each series in a scope. ``by_class`` joins the machines of each hardware class."""
    return history.read_series(database, scope, by_class=by_class)


def latest(database: Database, scope: Scope) -> list[LatestRow]:
    """Return the newest timed result of each series in a scope."""
    return history.read_latest(database, scope)


def catalogue(database: Database) -> list[CatalogueEntry]:
    """Return each variant of each case that has a time on some machine."""
    return history.catalogue(database)
