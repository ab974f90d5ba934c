"""Read series, one at a time, so that a history of any length fits in memory."""

import itertools
import operator
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.model.history import CatalogueEntry, Extras, Point, Series, parse_timestamp
from kernelfleet.orchestrator.model.results import Record, record_of
from kernelfleet.orchestrator.model.runs import RUNNING
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store import schema
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import (
    BRANCH,
    HISTORY_ORDER,
    IN_HISTORY,
    IS_FAILED,
    results,
    runs,
    series,
)
from kernelfleet.orchestrator.store.scope import Condition, ResolvedScope, in_project, resolve
from kernelfleet.workers.model.records import horizon

_COMPUTED: dict[str, Any] = {
    "branch": BRANCH,
    "run": results.c.run_id.label("run"),
    "commit": runs.c.git_commit.label("commit"),
    "timestamp": sa.cast(results.c.measured_at, sa.Text).label("timestamp"),
    "median_ns": sa.func.coalesce(results.c.median_ns, 0).label("median_ns"),
}
#: All of a point's fields but the last, `Point.extras`.
_POINT = [_COMPUTED[name] if name in _COMPUTED else results.c[name] for name in Point._fields[:-1]]
_SERIES_KEY = [*_POINT[:5], runs.c.project]
_BATCH = 5_000
_EXTRAS = ("measures", "label", "role")
_INTERVALS = ("low_ns", "high_ns", "best_ns")
_WORK = ("flops", "bytes", "items", "footprint_bytes", "written_bytes", "cold", "arithmetic", "cpu_ghz")
_LATEST = [
    *_POINT,
    *results.c[(*_WORK, "role", "backend", "clock", "item_unit", "python_samples_ns", "pruned")],
    *runs.c["committed_at", "project"],
]


def read_series(
    database: Database, scope: Scope, *, by_class: bool = False, intervals: bool = True, extras: bool = False
) -> Iterator[Series]:
    """Yield the series of a scope, in order of case, machine and variant.

    ``by_class`` joins the machines of each hardware class into one series. If ``intervals`` is False, reading is
    quicker, and each point's ``low_ns``, ``high_ns`` and ``best_ns`` are None. With ``extras``, the points
    have their other measures too.
    """
    columns = [sa.null() if not intervals and column.name in _INTERVALS else column for column in _POINT]
    with database.reading() as connection:
        yield from _read(database, connection, resolve(connection, scope), sa.true(), columns, by_class, extras)


def read_series_with_failures(database: Database, scope: Scope) -> Iterator[Series]:
    """Yield at least every series of a scope whose newest result failed, without reading the healthy ones."""
    key = results.c["case_id", "machine_id", "variant"]
    failed_ids = sa.select(results.c.id).where(IS_FAILED).correlate(None)
    failed = sa.select(*key).join(runs).where(results.c.id.in_(failed_ids))
    is_its_series = [series.c[column.name] == column for column in _SERIES_KEY]
    is_later = sa.tuple_(series.c.history_time, series.c.measured_at) > sa.tuple_(*HISTORY_ORDER[:2])
    timed_later = sa.select(series).where(*is_its_series, series.c.timed, is_later).exists()
    with database.reading() as connection:
        # If the scope includes each series' newest result, a failure matters only when no timed result follows it.
        if not _hides_newest(connection, scope):
            failed = failed.where(~timed_later)
        wanted = sa.tuple_(*key).in_(failed.correlate(None))
        yield from _read(database, connection, resolve(connection, scope), wanted, _POINT, by_class=False)


def _rows(database: Database, found: sa.Result[Any]) -> Iterator[sa.Row[Any]]:
    for batch in found.partitions(_BATCH):
        if len(batch) == _BATCH:
            database.on_reading(_BATCH)
        yield from batch


def _read(
    database: Database,
    connection: sa.Connection,
    scope: ResolvedScope,
    wanted: Condition,
    columns: list[Any],
    by_class: bool,
    extras: bool = False,
) -> Iterator[Series]:
    commit_times = _commit_times(connection)
    projects = {
        row.id: row.project
        for row in connection.execute(sa.select(*runs.c["id", "project"]).where(runs.c.project != ""))
    }
    owner = results.c.hardware_class_id if by_class else results.c.machine_id
    owner_names = scope.classes if by_class else scope.machines
    query = sa.select(*columns, *(results.c[_EXTRAS] if extras else [sa.null()])).select_from(results.join(runs))
    query = query.where(IN_HISTORY, wanted, owner.is_not(None), *scope.conditions)
    # This is the order of an index. Sorting each series by commit afterwards is quicker than asking the database to.
    query = query.order_by(results.c.case_id, owner, results.c.variant, results.c.measured_at, results.c.id)
    if connection.dialect.name == "postgresql":  # Otherwise it plans for reading only the first tenth of the rows.
        connection.exec_driver_sql("SET LOCAL cursor_tuple_fraction = 1")
    rows = _rows(database, connection.execute(query.execution_options(yield_per=_BATCH)))
    every_point = map(_point_with_extras if extras else Point._make, rows)
    key_of = operator.attrgetter("case_id", owner.name, "variant")
    for (case, owner_id, variant), group in itertools.groupby(every_point, key_of):
        if not scope.includes(case, variant):
            continue
        stored, points = scope.cases[case], list(group)
        if commit_times:
            points.sort(key=lambda point: commit_times.get(point.run) or point.measured)
        by_line: dict[tuple[str, str, str], list[Point]] = {}
        for point in points:
            by_line.setdefault((projects.get(point.run, ""), point.device, point.branch), []).append(point)
        for (project, device, branch), series_points in sorted(by_line.items()):
            names = (owner_names[owner_id], device, *stored, variant, branch)
            passed_on = _branch_that_passed_since(series_points[-1], points)
            yield Series(*names, series_points, scope.machines, scope.classes, passed_on, project)


def _point_with_extras(row: Sequence[Any]) -> Point:
    *fields, measures, label, role = row
    return Point._make((*fields, Extras(measures or {}, label, role)))


def _branch_that_passed_since(last: Point, of_all_branches: list[Point]) -> str | None:
    """If a series ends in a failure outside git, return a branch that has had a good result since."""
    if last.branch or last.commit or last.status == "ok":
        return None
    good = (point for point in reversed(of_all_branches) if point.status == "ok" and point.device == last.device)
    return next((point.branch for point in good if point.branch and point.measured > last.measured), None)


def _commit_times(connection: sa.Connection) -> dict[int, datetime]:
    rows = connection.execute(sa.select(runs.c.id, runs.c.committed_at).where(runs.c.committed_at.is_not(None)))
    return {run: datetime.fromisoformat(committed_at) for run, committed_at in rows}


def _hides_newest(connection: sa.Connection, scope: Scope) -> bool:
    """Return whether a series' newest result may lie outside a scope that holds older ones."""
    ahead = sa.select(series.c.result_id).where(series.c.measured_at > horizon()).limit(1)
    return bool(scope.labels or scope.until or scope.hardware_classes or connection.scalar(ahead))


def read_latest(database: Database, scope: Scope) -> list[Record]:
    """Return the newest timed result of each series within a scope. A run counts once it has ended."""
    with database.reading() as connection:
        if _hides_newest(connection, scope):
            resolved = resolve(connection, scope)
            place = sa.func.row_number().over(partition_by=_SERIES_KEY, order_by=[c.desc() for c in HISTORY_ORDER])
            counted = (
                IN_HISTORY,
                runs.c.status != RUNNING,
                results.c.median_ns.is_not(None),
                *resolved.conditions,
            )
            ranked = sa.select(results.c.id, place.label("place")).join(runs).where(*counted).subquery()
            query = sa.select(*_LATEST).select_from(results.join(runs))
            query = query.where(results.c.id.in_(sa.select(ranked.c.id).where(ranked.c.place == 1)))
        else:
            resolved = resolve(connection, scope, series)
            query = sa.select(*_LATEST).select_from(series.join(results, results.c.id == series.c.result_id).join(runs))
            query = query.where(series.c.timed, *resolved.conditions)
        return _records(database, connection.execute(query), resolved)


def machines_with_times(database: Database, scope: Scope) -> set[str]:
    """Return the machines that have a timed result in a scope."""
    with database.reading() as connection:
        resolved = resolve(connection, scope)
        query = sa.select(results.c.machine_id, results.c.case_id, results.c.variant).join(runs).distinct()
        found = connection.execute(query.where(IN_HISTORY, results.c.median_ns.is_not(None), *resolved.conditions))
        return {resolved.machines[machine] for machine, case, variant in found if resolved.includes(case, variant)}


def read_tuned(database: Database, scope: Scope) -> list[Record]:
    """Return each case's results from the last run in which ``tune`` timed its winners, on the present hardware."""
    key = [*results.c["machine_id", "case_id"], BRANCH, runs.c.project]
    place = sa.func.dense_rank().over(partition_by=key, order_by=[column.desc() for column in schema.RUN_ORDER])
    its_runs = results.c.run_id.in_(
        sa.select(runs.c.id).where(schema.IS_TUNED, runs.c.status != RUNNING).correlate(None)
    )
    is_present = results.c.hardware_class_id == schema.machines.c.hardware_class_id
    with database.reading() as connection:
        if not connection.execute(sa.select(runs.c.id).where(schema.IS_TUNED).limit(1)).first():
            return []
        resolved = resolve(connection, scope)
        ranked = sa.select(results.c.id, place.label("place")).select_from(results.join(runs).join(schema.machines))
        newest = ranked.where(its_runs, is_present, results.c.status != "lost", *resolved.conditions).subquery()
        query = sa.select(*_LATEST).select_from(results.join(runs))
        query = query.where(results.c.id.in_(sa.select(newest.c.id).where(newest.c.place == 1)))
        return _records(database, connection.execute(query), resolved)


def _records(database: Database, found: sa.Result[Any], resolved: ResolvedScope) -> list[Record]:
    columns, rows = list(map(sys.intern, map(str, found.keys()))), []  # Python finds such attributes faster.
    for point in _rows(database, found):
        row = dict(zip(columns, point, strict=True))
        case = row.pop("case_id")
        if not resolved.includes(case, row["variant"]):
            continue
        _, row["benchmark"], row["params"] = resolved.cases[case]
        row["machine"] = resolved.machines[row.pop("machine_id")]
        row["hardware_class"] = resolved.classes.get(row.pop("hardware_class_id"))
        row["branch"], row["project"] = row["branch"] or None, row["project"] or None
        row["measured_at"] = parse_timestamp(row.pop("timestamp")).isoformat()
        row["history_time"] = row.pop("committed_at") or row["measured_at"]
        row["noise"] = row["noise"].split(",") if row["noise"] else []
        rows.append(record_of(row))
    return rows


def catalogue(database: Database, failing_too: bool = False) -> list[CatalogueEntry]:
    """Return each case and variant that has a time on some machine, or with ``failing_too`` a failure."""
    cases = schema.cases
    wanted = schema.WAS_TRIED if failing_too else series.c.timed
    wanted &= in_project(database, series.c.project)
    timed = sa.select(series.c.case_id, series.c.variant).where(wanted).distinct().subquery()
    query = sa.select(cases.c.benchmark, cases.c.params, timed.c.variant).join(timed, timed.c.case_id == cases.c.id)
    with database.reading() as connection:
        rows = connection.execute(query.order_by(cases.c.id, timed.c.variant))
        return [
            CatalogueEntry(id=f"{case_id(name, params)}/{variant}", benchmark=name, params=params, variant=variant)
            for name, params, variant in rows
        ]
