"""The history's queries as pandas DataFrames, with the columns of the commands' JSON.

``db`` is a path or a URL, with the commands' default. Every function takes these filters, each a value or a list:
``machine``, ``hardware_class``, ``benchmark``, ``variant`` and ``k``; and ``params``, ``labels``, ``branch``, ``since``
and ``until``.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from kernelfleet.orchestrator.formats.timestamps import moment_or_age
from kernelfleet.orchestrator.services import compare as comparisons
from kernelfleet.orchestrator.services import regressions as questions
from kernelfleet.orchestrator.store import Database, open_database
from kernelfleet.orchestrator.store.history import read_latest
from kernelfleet.orchestrator.store.scope import Scope

__all__ = ["compare", "history", "latest", "outliers", "regressions"]
Where = str | os.PathLike[str] | None
Names = str | Sequence[str]
_SERIES = ("machine", "benchmark", "params", "variant")


def history(db: Where = None, **filters: Any) -> pd.DataFrame:
    """Every result, series by series, the oldest first."""
    return _frame(db, filters, questions.history_rows, *_SERIES, "run", "status", "median_ns", "measured_at")


def latest(db: Where = None, **filters: Any) -> pd.DataFrame:
    """The newest timed result of each series."""
    return _frame(db, filters, read_latest, *_SERIES, "run", "median_ns", "measured_at")


def regressions(db: Where = None, *, by_class: bool = False, **filters: Any) -> pd.DataFrame:
    """Every change. Those that fail the gate have the ``status`` ``open``."""

    def ask(database: Database, scope: Scope) -> list[dict[str, Any]]:
        return questions.regressions(database, scope, by_class)[0]

    return _frame(db, filters, ask, *_SERIES, "status", "at", "ratio")


def outliers(db: Where = None, **filters: Any) -> pd.DataFrame:
    return _frame(db, filters, lambda *given: questions.outliers(*given)[0], "machine", "trouble", "ratio")


def compare(
    base: str | int, head: str | int, db: Where = None, *, by_class: bool = False, **filters: Any
) -> pd.DataFrame:
    def ask(database: Database, scope: Scope) -> list[dict[str, Any]]:
        first, second = (comparisons.side_of(database, str(side)) for side in (base, head))
        return comparisons.compare(database, first, second, scope, by_class)

    return _frame(db, filters, ask, *_SERIES, "verdict", "ratio")


def _scope(
    machine: Names = (),
    hardware_class: Names = (),
    benchmark: Names = (),
    variant: Names = (),
    k: Names = (),
    params: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
    branch: str | None = None,
    since: Any = None,
    until: Any = None,
) -> Scope:
    m, c, b, v, f = (
        [names] if isinstance(names, str) else list(names) for names in (machine, hardware_class, benchmark, variant, k)
    )
    start, end = (moment_or_age(None if time is None else str(time)) for time in (since, until))
    return Scope(m, c, b, v, f, params or {}, labels or {}, branch, start, end)


def _frame(
    db: Where, filters: dict[str, Any], ask: Callable[..., Iterable[dict[str, Any]]], *least: str
) -> pd.DataFrame:
    with open_database(None if db is None else os.fspath(db)) as database:
        rows = list(ask(database, _scope(**filters)))
    frame = pd.DataFrame(rows, columns=None if rows else least)
    for name in {"measured_at", "at", "recovered_at"} & set(frame):
        frame[name] = pd.to_datetime(frame[name], utc=True, format="ISO8601")
    return frame
