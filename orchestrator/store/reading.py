"""Runs, machines and results, read back whole."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kernelfleet.orchestrator.store import schema
from kernelfleet.orchestrator.store.bulk import COLUMNS
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.runs import status_of
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import PLANNED_DEVICES, STATUSES, Hardware, Machine, Result

Row = dict[str, Any]
_results, _runs, _machines, _cases = schema.results, schema.runs, schema.machines, schema.cases


def select_results(samples: bool = True) -> sa.Select[Any]:
    columns = (
        _machines.c.name.label("machine"),
        _cases.c.benchmark,
        _cases.c.params,
        *(_results.c[n] for n in COLUMNS if samples or "samples" not in n),
    )
    return sa.select(*columns).select_from(_results.join(_machines).join(_cases))


def result_of(row: sa.Row[Any]) -> Result:
    values = {name: value for name, value in row._asdict().items() if not name.endswith("_id")}
    values["noise"] = row.noise.split(",") if row.noise else []
    return Result(**values)


def results_of(
    database: Database, run_id: int, machine: str | None = None, benchmarks: Sequence[str] = ()
) -> list[Result]:
    query = select_results().where(_results.c.run_id == run_id)
    query = query.where(_machines.c.name == machine) if machine else query
    query = query.where(_cases.c.benchmark.in_(benchmarks)) if benchmarks else query
    with database.reading() as connection:
        return list(map(result_of, connection.execute(query)))


def runs_that_timed(database: Database, benchmark: str, machine: str | None) -> list[int]:
    """The newest first. ``benchmark`` is the start of a name."""
    query = (
        sa.select(_results.c.run_id).select_from(_results.join(_machines).join(_cases)).where(_results.c.median_ns > 0)
    )
    query = query.where(_cases.c.benchmark.startswith(benchmark, autoescape=True))
    query = query.where(_results.c.run_id.in_(sa.select(_runs.c.id).where(schema.IN_HISTORY)))
    query = query.where(_machines.c.name == machine) if machine else query
    with database.reading() as connection:
        return list(connection.scalars(query.distinct().order_by(_results.c.run_id.desc())))


def recent_results(
    database: Database,
    run_id: int | None,
    benchmarks: Sequence[str],
    runs: int,
    machines: Sequence[str] | None = None,
    in_full: bool = False,
) -> list[Result]:
    """Timed results of some benchmarks from a few runs of each machine, on the hardware that it had then.

    For a run, these are its machines, and the runs are the nearest up to it, or else after it. With no run, they are
    every machine's newest. ``in_full`` adds the samples, and what was wrong, under ``--check`` too.
    """
    link = schema.run_machines
    hosts = sa.select(link.c.machine_id, link.c.hardware_class_id).where(link.c.run_id == run_id)
    hosts = hosts if run_id else sa.select(_machines.c.id, _machines.c.hardware_class_id)
    named = sa.select(_machines.c.id).where(_machines.c.name.in_(machines or []))
    timed = _results.c.run_id.in_(sa.select(_runs.c.id).where(schema.IN_HISTORY)) & (_results.c.median_ns > 0)
    counted = sa.select(_runs.c.id).where(_runs.c.excluded.is_(None), _runs.c.kind != "ab")
    wrong = _results.c.run_id.in_(counted) & (_results.c.status == "wrong")
    chosen = sa.and_(
        sa.true() if machines is None else _results.c.machine_id.in_(named),
        _results.c.case_id.in_(sa.select(_cases.c.id).where(_cases.c.benchmark.in_(benchmarks))),
        sa.tuple_(_results.c.machine_id, _results.c.hardware_class_id).in_(hosts),
        sa.or_(timed, wrong) if in_full else timed,
    )
    later = _results.c.run_id > run_id if run_id else _results.c.run_id < 0
    nearest = (later, sa.case((later, _results.c.run_id), else_=-_results.c.run_id))
    each = tuple(_results.c["machine_id", "case_id", "variant", "device"])
    rank = sa.func.dense_rank().over(partition_by=each, order_by=nearest)
    first = sa.func.min(_results.c.run_id).over(partition_by=each)
    ranked = sa.select(
        _results.c.id, rank.label("rank"), later.label("later"), (first == _results.c.run_id).label("first")
    )
    near = ranked.where(chosen).subquery()
    kept = sa.select(near.c.id).where(near.c.rank <= runs, sa.or_(sa.not_(near.c.later), near.c.first))
    with database.reading() as connection:
        return list(map(result_of, connection.execute(select_results(in_full).where(_results.c.id.in_(kept)))))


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
    planned = _results.c.device.in_(PLANNED_DEVICES)
    query = sa.select(_machines.c.name, sa.select(sa.func.count()).where(kept, planned).scalar_subquery())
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
        for row in (row for row in rows if status_of(row) != row.status):  # Abandoned, and not yet stored as such.
            plan = Plan.from_json(connection.scalar(sa.select(_runs.c.plan).where(_runs.c.id == row.id)) or {})
            counts[row.id]["lost"] += max(0, plan.size * len(names[row.id]) - counts[row.id].total())
    return [
        {"run": row.id, "status": status_of(row), "kind": row.kind, "started_at": row.started_at}
        | {"finished_at": row.finished_at, "machines": sorted(names[row.id]), "labels": row.labels}
        | {"commit": row.git_commit, "branch": row.git_branch, "dirty": row.git_dirty, "version": row.version}
        | {"excluded": row.excluded}
        | {status: counts[row.id][status] for status in STATUSES}
        for row in rows
    ]
