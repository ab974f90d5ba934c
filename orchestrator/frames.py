"""The history's queries as pandas DataFrames, with the columns of the commands' JSON.

``db`` is a path or a URL, with the same default as ``--db``. Every function takes the commands' filters as keywords.
``machine``, ``hardware_class``, ``benchmark``, ``variant`` and ``k`` (for ``-k``) each take a value or a list.
``params`` and ``labels`` take a dict, and ``branch``, ``since`` and ``until`` one value. ``project`` is as
``--project``, and ``measure``, which all but `outliers` take, as ``--measure``.

The gates (`regressions`, `outliers` and `compare`) also take ``threshold``, as a fraction such as 0.05, and ``strict``.
A gate's frame has three ``attrs``: the command's ``exit_code``, its ``summary``, and ``incomplete``, which lists the
reasons why the newest results could not be fully judged.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pandas as pd

from kernelfleet.kernels.api import Params
from kernelfleet.orchestrator.formats.timestamps import parse_timestamp_or_age
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome
from kernelfleet.orchestrator.model.results import HISTORY_VIEW, LATEST_VIEW
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import compare as compare_service
from kernelfleet.orchestrator.services import history as history_service
from kernelfleet.orchestrator.services import outliers as outliers_service
from kernelfleet.orchestrator.services import regressions as regressions_service
from kernelfleet.orchestrator.services.database import Database, connect
from kernelfleet.workers.model.measures import TIME

__all__ = ["compare", "history", "latest", "outliers", "regressions"]
Where = str | os.PathLike[str] | None
Names = str | Sequence[str]
_SERIES = ("machine", "benchmark", "params", "variant")


def history(db: Where = None, *, project: str | None = None, measure: str = TIME, **filters: Any) -> pd.DataFrame:
    """Return every result, series by series, the oldest first."""
    with _connect(db, project) as database:
        rows = map(HISTORY_VIEW, history_service.records(database, _scope(**filters), measure))
        return _frame(rows, *_SERIES, "run", "status", "median_ns", "measured_at")


def latest(db: Where = None, *, project: str | None = None, measure: str = TIME, **filters: Any) -> pd.DataFrame:
    """Return the newest timed result of each series."""
    with _connect(db, project) as database:
        rows = map(LATEST_VIEW, history_service.latest(database, _scope(**filters), measure))
        return _frame(rows, *_SERIES, "run", "median_ns", "measured_at")


def regressions(
    db: Where = None,
    *,
    by_class: bool = False,
    project: str | None = None,
    measure: str | None = None,
    threshold: float | None = None,
    strict: bool = False,
    **filters: Any,
) -> pd.DataFrame:
    """Return every change, and every series that is failing. Those that fail the gate have the ``status`` ``open``."""
    with _connect(db, project, True) as database:
        outcome = regressions_service.regressions(
            database, _scope(**filters), by_class, GateOptions(threshold, strict, measure)
        )
    return _gate_frame(outcome, *_SERIES, "status", "at", "ratio")


def outliers(
    db: Where = None,
    *,
    project: str | None = None,
    threshold: float = outliers_service.DEFAULTS.threshold,
    assume_twins: bool = False,
    strict: bool = False,
    **filters: Any,
) -> pd.DataFrame:
    """Return the hosts that are slower than their twins, or on which a variant is failing."""
    with _connect(db, project) as database:
        outcome = outliers_service.outliers(database, _scope(**filters), GateOptions(threshold, strict), assume_twins)
    return _gate_frame(outcome, "machine", "trouble", "ratio")


def compare(
    base: str | int,
    head: str | int,
    db: Where = None,
    *,
    by_class: bool = False,
    project: str | None = None,
    measure: str | None = None,
    threshold: float | None = None,
    strict: bool = False,
    allow_missing: bool = False,
    **filters: Any,
) -> pd.DataFrame:
    """Return a verdict for each variant of each case on each machine, the most urgent first."""
    scope, options = _scope(**filters), GateOptions(threshold, strict, measure)
    with _connect(db, project, True) as database:
        outcome = compare_service.compare(database, str(base), str(head), scope, by_class, options, allow_missing)
    return _gate_frame(outcome, *_SERIES, "verdict", "ratio")


def _connect(db: Where, project: str | None, for_gate: bool = False) -> AbstractContextManager[Database]:
    return connect(None if db is None else os.fspath(db), project=project, for_gate=for_gate)


def _scope(
    machine: Names = (),
    hardware_class: Names = (),
    benchmark: Names = (),
    variant: Names = (),
    k: Names = (),
    params: Params | None = None,
    labels: Mapping[str, str] | None = None,
    branch: str | None = None,
    since: object = None,
    until: object = None,
) -> Scope:
    def as_list(names: Names) -> list[str]:
        return [names] if isinstance(names, str) else list(names)

    return Scope(
        machines=as_list(machine),
        hardware_classes=as_list(hardware_class),
        benchmarks=as_list(benchmark),
        variants=as_list(variant),
        filters=as_list(k),
        params=params or {},
        labels=labels or {},
        branch=branch,
        since=None if since is None else parse_timestamp_or_age(str(since)),
        until=None if until is None else parse_timestamp_or_age(str(until)),
    )


def _frame(rows: Iterable[Mapping[str, object]], *columns_if_empty: str) -> pd.DataFrame:
    listed = list(rows)
    frame = pd.DataFrame(listed, columns=None if listed else columns_if_empty)
    for name in {"measured_at", "history_time", "at", "recovered_at"} & set(frame):
        frame[name] = pd.to_datetime(frame[name], utc=True, format="ISO8601")
    return frame


def _gate_frame(outcome: Outcome[Any], *columns_if_empty: str) -> pd.DataFrame:
    frame = _frame(outcome.rows, *columns_if_empty)
    frame.attrs = {"exit_code": outcome.exit_code, "summary": outcome.summary, "incomplete": outcome.incomplete_because}
    return frame
