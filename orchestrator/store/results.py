"""Queries that return whole `Result` records, for a run or for a machine's recent runs."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import (
    IN_HISTORY,
    IS_CEILING,
    IS_PAST,
    IS_TUNED,
    RUN_ORDER,
    cases,
    machines,
    results,
    run_machines,
    runs,
    series,
)
from kernelfleet.orchestrator.store.scope import in_project
from kernelfleet.workers.model.records import FAILED, Result

_COLUMNS = [results.c[field.name] for field in fields(Result) if field.name in results.c]
#: Maps a column's name to the very string that `Result` has for it. Python binds those as keywords much faster.
_KEYWORDS = {field.name: field.name for field in fields(Result)}


def select_results(samples: bool = True) -> sa.Select[Any]:
    """Return the query whose rows `result_of` takes."""
    columns = [column for column in _COLUMNS if samples or "samples" not in column.name]
    query = sa.select(machines.c.name.label("machine"), cases.c.benchmark, cases.c.params, *columns)
    return query.select_from(results.join(machines).join(cases))


def result_of(row: sa.Row[Any]) -> Result:
    values = {_KEYWORDS[name]: value for name, value in zip(row._fields, row, strict=True) if name in _KEYWORDS}
    values["noise"] = values["noise"].split(",") if values["noise"] else []
    return Result(**values)


def results_of(
    database: Database, run_id: int, machine: str | None = None, benchmarks: Sequence[str] = ()
) -> list[Result]:
    """Return a run's results, or only those of one machine or of some benchmarks."""
    query = select_results().where(results.c.run_id == run_id)
    if machine:
        query = query.where(machines.c.name == machine)
    if benchmarks:
        query = query.where(cases.c.benchmark.in_(benchmarks))
    with database.reading() as connection:
        return [result_of(row) for row in connection.execute(query.order_by(results.c.id))]


def failures_of(database: Database, run_id: int, limit: int) -> list[Result]:
    """Return a run's failed results, and after them its lost ones."""
    query = select_results(samples=False).where(results.c.run_id == run_id, results.c.status.in_((*FAILED, "lost")))
    with database.reading() as connection:
        rows = connection.execute(query.order_by(results.c.status == "lost", results.c.id).limit(limit))
        return [result_of(row) for row in rows]


def recent_results(
    database: Database,
    run_id: int | None,
    benchmarks: Sequence[str],
    run_count: int,
    machine_names: Sequence[str] | None = None,
    in_full: bool = False,
    of_ceilings: bool = False,
) -> list[Result]:
    """Return the timed results of some benchmarks from a few runs of each machine, the oldest first.

    Without ``run_id``, they come from each machine's newest ``run_count`` runs on its present hardware. With it, they
    come from the last ``run_count`` runs up to that one, on that run's machines and hardware; a series with no result
    by then gets its first later one. ``in_full`` adds the samples, and the failed results, including those of
    ``--check`` runs. ``of_ceilings`` chooses the built-in ceilings, in place of users' benchmarks of the same names.
    """
    if run_id:
        hosts = sa.select(*run_machines.c["machine_id", "hardware_class_id"]).where(run_machines.c.run_id == run_id)
    else:
        hosts = sa.select(machines.c.id, machines.c.hardware_class_id)
    is_check = runs.c.excluded.is_(None) & (runs.c.kind == "check")
    is_timed = IN_HISTORY & (results.c.median_ns > 0)
    is_failed = (IN_HISTORY | is_check) & results.c.status.in_(FAILED)
    conditions = [
        is_timed | is_failed if in_full else is_timed,
        IS_CEILING if of_ceilings else ~IS_CEILING & in_project(database),  # Ceilings are shared.
        IS_PAST,
        results.c.case_id.in_(sa.select(cases.c.id).where(cases.c.benchmark.in_(benchmarks))),
        sa.tuple_(results.c.machine_id, results.c.hardware_class_id).in_(hosts),
    ]
    if machine_names is not None:
        conditions.append(results.c.machine_id.in_(sa.select(machines.c.id).where(machines.c.name.in_(machine_names))))
    each_series = tuple(results.c["machine_id", "case_id", "variant", "device"])

    def nearest(side: sa.ColumnElement[bool], order: Sequence[Any]) -> sa.Subquery:
        place = sa.func.dense_rank().over(partition_by=each_series, order_by=order).label("place")
        return sa.select(results.c.id, *each_series, place).join(runs).where(*conditions, side).subquery()

    up_to_run: sa.ColumnElement[bool] = sa.true()
    if run_id:
        its_place = sa.select(*RUN_ORDER).where(runs.c.id == run_id).correlate(None).scalar_subquery()
        up_to_run = sa.tuple_(*RUN_ORDER) <= its_place
    before = nearest(up_to_run, [column.desc() for column in RUN_ORDER])
    chosen = [results.c.id.in_(sa.select(before.c.id).where(before.c.place <= run_count))]
    if run_id:  # A series that had no result by then is represented by its first one.
        after = nearest(~up_to_run, RUN_ORDER)
        is_new = sa.tuple_(*list(after.c)[1:-1]).not_in(sa.select(*list(before.c)[1:-1]))
        chosen.append(results.c.id.in_(sa.select(after.c.id).where(after.c.place == 1, is_new)))
    query = select_results(in_full).join(runs).where(sa.or_(*chosen)).order_by(*RUN_ORDER, results.c.id)
    with database.reading() as connection:
        if not of_ceilings:
            _refuse_several_projects(connection, benchmarks)
        return [result_of(row) for row in connection.execute(query)]


def _refuse_several_projects(connection: sa.Connection, benchmarks: Sequence[str]) -> None:
    query = sa.select(cases.c.benchmark, series.c.project).join(series, series.c.case_id == cases.c.id).distinct()
    query = query.where(
        cases.c.benchmark.in_(benchmarks), series.c.project != "", in_project(connection, series.c.project)
    )
    owners: dict[str, str] = {}
    for benchmark, project in connection.execute(query.order_by(series.c.project)):
        if owners.setdefault(benchmark, project) != project:
            raise InputError(f"{owners[benchmark]} and {project} each have a {benchmark}; choose one with --project")


def tuned_results(database: Database, benchmark: str, machine_names: Sequence[str]) -> list[Result]:
    """Return each case's results from the last run that compared ``tune``'s winners, on the present hardware."""
    newest = sa.func.dense_rank().over(
        partition_by=tuple(results.c["machine_id", "case_id"]), order_by=[column.desc() for column in RUN_ORDER]
    )
    ranked = sa.select(results.c.id, newest.label("place")).select_from(results.join(runs).join(machines).join(cases))
    ranked = ranked.where(
        IS_TUNED, in_project(database), cases.c.benchmark == benchmark, machines.c.name.in_(machine_names)
    )
    near = ranked.where(
        results.c.hardware_class_id == machines.c.hardware_class_id, results.c.status != "lost"
    ).subquery()
    query = select_results().where(results.c.id.in_(sa.select(near.c.id).where(near.c.place == 1)))
    with database.reading() as connection:
        return [result_of(row) for row in connection.execute(query.order_by(results.c.id))]
