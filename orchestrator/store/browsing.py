"""Quick answers about what a database holds, for choosing among it."""

from collections import Counter
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from kernelfleet.orchestrator.store import schema
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.reading import Row, result_of, select_results
from kernelfleet.orchestrator.store.scope import among
from kernelfleet.workers.model.records import FAILED, PLANNED_DEVICES, Result, digest

_results, _runs, _machines, _cases = schema.results, schema.runs, schema.machines, schema.cases


def failures_of(database: Database, run_id: int, limit: int) -> list[Result]:
    query = select_results(samples=False).where(_results.c.run_id == run_id, _results.c.status.in_((*FAILED, "lost")))
    with database.reading() as connection:
        rows = connection.execute(query.order_by(_results.c.status == "lost", _results.c.id).limit(limit))
        return list(map(result_of, rows))


def statuses_by_machine(database: Database, run_id: int) -> dict[str, Counter[str]]:
    """Of the planned results that are stored."""
    tally = sa.select(_results.c.machine_id, _results.c.status, sa.func.count())
    tally = tally.where(_results.c.run_id == run_id, _results.c.device.in_(PLANNED_DEVICES))
    members = sa.select(_machines.c.id, _machines.c.name).join(schema.run_machines)
    with database.reading() as connection:
        names = {row.id: row.name for row in connection.execute(members.where(schema.run_machines.c.run_id == run_id))}
        counts: dict[str, Counter[str]] = {name: Counter() for name in sorted(names.values())}
        for machine, status, count in connection.execute(tally.group_by(_results.c.machine_id, _results.c.status)):
            counts[names[machine]][status] = count
    return counts


def stamp(database: Database) -> str:
    """It changes whenever an analysis of the history could, but for results of a run that is still going."""
    ended = sa.select(sa.func.count(), sa.func.max(_runs.c.heartbeat_at)).where(_runs.c.status != "running")
    notes = sa.select(sa.func.count(), sa.func.max(schema.acknowledgements.c.acknowledged_at))
    newest = sa.select(sa.func.max(schema.series.c.result_id))
    lists = (sa.select(_runs.c.id).where(_runs.c.excluded.is_not(None)), sa.select(_machines.c.name))
    with database.reading() as connection:
        return digest([sorted(map(list, connection.execute(query))) for query in (ended, notes, newest, *lists)])


def runs_of(database: Database, machine: str, benchmark: str | None = None) -> list[int]:
    """Those in the history that a machine was in, or in which it timed a benchmark. The newest first."""
    host = sa.select(_machines.c.id).where(_machines.c.name == machine).scalar_subquery()
    chosen = sa.select(schema.run_machines.c.run_id).where(schema.run_machines.c.machine_id == host)
    if benchmark:
        its_cases = _results.c.case_id.in_(sa.select(_cases.c.id).where(_cases.c.benchmark == benchmark))
        chosen = sa.select(_results.c.run_id).where(its_cases, _results.c.machine_id == host, _results.c.median_ns > 0)
    query = sa.select(_runs.c.id).where(_runs.c.id.in_(chosen), schema.IN_HISTORY)
    with database.reading() as connection:
        return list(connection.scalars(query.order_by(_runs.c.started_at.desc(), _runs.c.id.desc())))


def machines_that_timed(database: Database, benchmarks: Sequence[str]) -> list[str]:
    cases = sa.select(_cases.c.id).where(_cases.c.benchmark.in_(benchmarks))
    series = schema.series.c
    timed = _machines.c.id.in_(sa.select(series.machine_id).where(series.case_id.in_(cases), series.timed))
    with database.reading() as connection:
        return sorted(connection.scalars(sa.select(_machines.c.name).where(timed)))


def run_heads(database: Database, limit: int | None = None) -> list[Row]:
    """The newest first."""
    columns = _runs.c["id", "kind", "started_at", "git_commit", "git_branch", "git_dirty", "labels", "excluded"]
    query = sa.select(*columns, schema.IN_HISTORY.label("in_history")).order_by(
        _runs.c.started_at.desc(), _runs.c.id.desc()
    )
    with database.reading() as connection:
        return [row._asdict() for row in connection.execute(query.limit(limit))]


def machines_in_runs(database: Database, run_ids: Collection[int]) -> list[str]:
    members = sa.select(schema.run_machines.c.machine_id).where(among(schema.run_machines.c.run_id, run_ids))
    with database.reading() as connection:
        return list(connection.scalars(sa.select(_machines.c.name).where(_machines.c.id.in_(members))))
