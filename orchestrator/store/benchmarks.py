"""Which benchmarks the database has, and on which machines."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.api import Params
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import IS_CEILING, IS_SHOWN, IS_TUNED, cases, machines, results, runs, series
from kernelfleet.orchestrator.store.scope import in_project
from kernelfleet.workers.model.records import CPU


def _newest(database: Database) -> sa.Subquery:
    """Select the newest result of each series, and the results of the runs that timed ``tune``'s winners."""
    columns: list[Any] = [
        *results.c["case_id", "machine_id", "variant", "device", "status"],
        IS_CEILING.label("is_ceiling"),
    ]
    columns.append(results.c.median_ns.is_not(None).label("timed"))
    of_series = sa.select(*columns).join(series, series.c.result_id == results.c.id)
    tuning = sa.select(runs.c.id).where(IS_TUNED, in_project(database))
    return sa.union_all(
        of_series.where(IS_SHOWN, in_project(database, series.c.project)),
        sa.select(*columns).where(results.c.run_id.in_(tuning)),
    ).subquery()


def by_size(database: Database) -> list[str]:
    """Return the timed benchmarks other than ceilings, starting with the one that has the most series."""
    timed = sa.select(series.c.case_id, sa.func.min(series.c.result_id).label("one"), sa.func.count().label("series"))
    of_case = timed.where(series.c.timed, in_project(database, series.c.project)).group_by(series.c.case_id).subquery()
    query = sa.select(cases.c.benchmark).select_from(of_case).join(cases, cases.c.id == of_case.c.case_id)
    query = query.join(results, results.c.id == of_case.c.one).where(~IS_CEILING).group_by(cases.c.benchmark)
    tuning = sa.select(runs.c.id).where(IS_TUNED, in_project(database))
    tuned = sa.select(cases.c.benchmark).join(results).where(results.c.run_id.in_(tuning)).distinct()
    with database.reading() as connection:
        names = list(connection.scalars(query.order_by(sa.func.sum(of_case.c.series).desc(), cases.c.benchmark)))
        return list(dict.fromkeys([*names, *connection.scalars(tuned)]))


def seen(database: Database) -> dict[str, bool]:
    """Return whether each benchmark has a time, for every one that has a result."""
    newest = _newest(database)
    query = sa.select(cases.c.benchmark, newest.c.timed).join(newest, newest.c.case_id == cases.c.id).distinct()
    with database.reading() as connection:
        return {name: bool(timed) for name, timed in sorted(connection.execute(query))}


def machines_of(database: Database, benchmark: str) -> list[str]:
    """Return the machines that have a result of a benchmark. Those that only skipped it come last."""
    newest = _newest(database)
    query = sa.select(machines.c.name, newest.c.status == "skipped").join(newest, newest.c.machine_id == machines.c.id)
    query = query.where(newest.c.case_id.in_(sa.select(cases.c.id).where(cases.c.benchmark == benchmark))).distinct()
    with database.reading() as connection:
        rows = sorted((is_skipped, name) for name, is_skipped in connection.execute(query))
    return list(dict.fromkeys(name for _, name in rows))


def with_choices(database: Database, fewest_cases: int) -> dict[str, list[str]]:
    """Return the machines whose CPU has timed several variants of a benchmark, on enough cases, by the benchmark."""
    newest = _newest(database)
    query = sa.select(cases.c.benchmark, machines.c.name).select_from(newest)
    query = query.join(cases, cases.c.id == newest.c.case_id).join(machines, machines.c.id == newest.c.machine_id)
    query = query.where(newest.c.timed, ~newest.c.is_ceiling, newest.c.device == CPU)
    query = query.group_by(cases.c.benchmark, machines.c.name).having(
        sa.func.count(newest.c.case_id.distinct()) >= fewest_cases, sa.func.count(newest.c.variant.distinct()) > 1
    )
    found = defaultdict(list)
    with database.reading() as connection:
        for benchmark, machine in sorted(connection.execute(query)):
            found[benchmark].append(machine)
    return dict(found)


def cases_named_like(database: Database, patterns: Sequence[str]) -> list[tuple[str, Params]]:
    query = sa.select(cases.c.benchmark, cases.c.params).where(sa.or_(*map(cases.c.benchmark.like, patterns)))
    with database.reading() as connection:
        return [(benchmark, params) for benchmark, params in connection.execute(query)]
