"""Queries on what is stored."""

from collections import Counter, defaultdict
from typing import Any

import sqlalchemy as sa

from kernelfleet.orchestrator.store import schema
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.runs import status_of
from kernelfleet.orchestrator.store.writing import COLUMNS
from kernelfleet.workers.records import STATUSES, Hardware, Machine, Result

Row = dict[str, Any]
_results, _runs, _machines, _cases = schema.results, schema.runs, schema.machines, schema.cases


def _select_results() -> sa.Select[Any]:
    columns = (
        _machines.c.name.label("machine"),
        _cases.c.benchmark,
        _cases.c.params,
        *(_results.c[n] for n in COLUMNS),
    )
    return sa.select(*columns).select_from(_results.join(_machines).join(_cases))


def _result(row: sa.Row[Any]) -> Result:
    values = row._asdict()
    values["noise"] = row.noise.split(",") if row.noise else []
    return Result(**values)


def results_of(database: Database, run_id: int) -> list[Result]:
    with database.reading() as connection:
        return list(map(_result, connection.execute(_select_results().where(_results.c.run_id == run_id))))


def machines_of(database: Database, run_id: int) -> dict[str, Machine]:
    """As they were in that run. One that never joined is left out."""
    link = schema.run_machines
    query = (
        sa.select(_machines.c.name, link.c.hardware, schema.environments.c.facts)
        .select_from(link.join(_machines).join(schema.environments, link.c.environment_id == schema.environments.c.id))
        .where(link.c.run_id == run_id)
    )
    with database.reading() as connection:
        return {name: Machine(name, Hardware(**hardware), facts) for name, hardware, facts in connection.execute(query)}


def counts_by_machine(database: Database, run_id: int) -> dict[str, int]:
    """Each machine of a run, with how many of its results are stored and not lost."""
    link = schema.run_machines
    kept = (_results.c.run_id == run_id) & (_results.c.machine_id == link.c.machine_id) & (_results.c.status != "lost")
    query = sa.select(_machines.c.name, sa.select(sa.func.count()).where(kept).scalar_subquery())
    with database.reading() as connection:
        rows = connection.execute(query.select_from(link.join(_machines)).where(link.c.run_id == run_id))
        return {row[0]: row[1] for row in rows}


def list_machines(database: Database) -> list[tuple[Machine, str]]:
    """Each machine that has been seen, as it was last, and when that was."""
    query = sa.select(_machines.c.name, _machines.c.hardware, schema.environments.c.facts, _machines.c.last_seen)
    with database.reading() as connection:
        rows = connection.execute(query.select_from(_machines.join(schema.environments))).all()
    return [(Machine(name, Hardware(**hardware), facts), seen) for name, hardware, facts, seen in sorted(rows)]


def list_runs(database: Database, limit: int | None = None) -> list[Row]:
    """The newest first, each with its machines and its count of results by status."""
    columns = [column for column in _runs.c if column.name not in ("plan", "hosts")]
    counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
    names = defaultdict(list)
    with database.reading() as connection:
        newest = sa.select(*columns).order_by(_runs.c.started_at.desc(), _runs.c.id.desc()).limit(limit)
        rows = connection.execute(newest).all()
        shown = newest.with_only_columns(_runs.c.id)
        tally = sa.select(_results.c.run_id, _results.c.status, sa.func.count()).where(_results.c.run_id.in_(shown))
        for run_id, status, count in connection.execute(tally.group_by(_results.c.run_id, _results.c.status)):
            counts[run_id][status] = count
        link = schema.run_machines
        members = sa.select(link.c.run_id, _machines.c.name).join(_machines).where(link.c.run_id.in_(shown))
        for run_id, name in connection.execute(members):
            names[run_id].append(name)
    return [
        {"run": row.id, "status": status_of(row), "kind": row.kind, "started_at": row.started_at}
        | {"finished_at": row.finished_at, "machines": sorted(names[row.id]), "labels": row.labels}
        | {"commit": row.git_commit, "branch": row.git_branch, "dirty": row.git_dirty, "version": row.version}
        | {status: counts[row.id][status] for status in STATUSES}
        for row in rows
    ]
