"""Deleting runs and machines, and dropping old samples. Each changes nothing unless it is ``confirmed``."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, TypedDict

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.model.runs import RUNNING
from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.results import result_of, select_results
from kernelfleet.orchestrator.store.runs import STATUS_COLUMNS, status_of
from kernelfleet.orchestrator.store.schema import cases, machines, results, run_machines, runs
from kernelfleet.orchestrator.store.scope import among, in_project
from kernelfleet.workers.model.records import Result

#: Takes the results of one case on one machine and device, and returns what each one's samples show, by variant.
Summarise = Callable[[list[Result]], dict[str, dict[str, Any]]]


class DeletedRun(TypedDict):
    run: int
    started_at: str
    project: str | None
    commit: str | None
    results: int


class DeletedMachine(TypedDict):
    machine: str
    results: int
    #: The runs that it took part in, and how many of those go too because they have no other machine.
    runs: int
    whole_runs: int


class Pruned(TypedDict):
    runs: int
    results: int
    sample_bytes: int


def _transaction(database: Database, confirmed: bool) -> AbstractContextManager[sa.Connection]:
    return database.writing() if confirmed else database.reading()


def _refuse_running(connection: sa.Connection, run_ids: Collection[int]) -> None:
    for run in connection.execute(sa.select(*STATUS_COLUMNS).where(among(runs.c.id, run_ids))).all():
        if status_of(run) == RUNNING:
            raise InputError(f"run {run.id} is still measuring; delete when it has ended")


def delete_runs(database: Database, run_ids: Collection[int], confirmed: bool) -> list[DeletedRun]:
    number = sa.select(sa.func.count()).where(results.c.run_id == runs.c.id).scalar_subquery()
    query = sa.select(*runs.c["id", "started_at", "project", "git_commit"], number).where(among(runs.c.id, run_ids))
    with _transaction(database, confirmed) as connection:
        _refuse_running(connection, run_ids)
        rows = [
            DeletedRun(
                run=row.id,
                started_at=row.started_at,
                project=row.project or None,
                commit=row.git_commit,
                results=row[-1],
            )
            for row in connection.execute(query.order_by(runs.c.id))
        ]
        if confirmed:
            members = sa.select(run_machines.c.machine_id).where(among(run_machines.c.run_id, run_ids))
            machine_ids = list(connection.scalars(members.distinct()))
            _delete_runs(connection, run_ids)
            series.rebuild(connection, machine_ids)
    return rows


def _delete_runs(connection: sa.Connection, run_ids: Collection[int]) -> None:
    for column in (results.c.run_id, run_machines.c.run_id, runs.c.id):
        connection.execute(column.table.delete().where(among(column, run_ids)))


def delete_machine(database: Database, name: str, confirmed: bool) -> DeletedMachine:
    """Delete a machine with its results in every project, and its price, acknowledgements and former names."""
    with _transaction(database, confirmed) as connection:
        number = connection.scalar(sa.select(machines.c.id).where(machines.c.name == name))
        if number is None:
            raise unknown("machine", name, connection.scalars(sa.select(machines.c.name)))
        members = sa.select(run_machines.c.run_id)
        its_runs = set(connection.scalars(members.where(run_machines.c.machine_id == number)))
        shared = members.where(among(run_machines.c.run_id, its_runs), run_machines.c.machine_id != number)
        own_runs = its_runs - set(connection.scalars(shared))
        _refuse_running(connection, its_runs)
        count = connection.execute(sa.select(sa.func.count()).where(results.c.machine_id == number)).scalar_one()
        if confirmed:
            for table in (schema.series, results, run_machines):
                connection.execute(table.delete().where(table.c.machine_id == number))
            _delete_runs(connection, own_runs)
            for table in (schema.acknowledgements, schema.notices, schema.series_aliases, schema.former_names):
                connection.execute(table.delete().where(table.c.machine == name))
            for table in (schema.prices, machines):
                connection.execute(table.delete().where(table.c.name == name))
    return DeletedMachine(machine=name, results=count, runs=len(its_runs), whole_runs=len(own_runs))


def prune(database: Database, before: str, summarise: Summarise, confirmed: bool) -> Pruned:
    """Drop the samples of the history's results from before a time, a run at a time.

    A case keeps its samples on a machine while it holds a series' newest result, since tables are fitted to those.
    """
    newest = sa.select(*results.c["run_id", "machine_id", "case_id"]).correlate(None)
    newest = newest.where(results.c.id.in_(sa.select(schema.series.c.result_id)))
    is_old = (results.c.measured_at < before, results.c.samples_ns.is_not(None))
    size = sa.func.length(results.c.samples_ns) + sa.func.coalesce(sa.func.length(results.c.python_samples_ns), 0)
    total = Pruned(runs=0, results=0, sample_bytes=0)
    with database.reading() as connection:
        kept = set(map(tuple, connection.execute(newest)))
        old_runs = sa.select(runs.c.id).where(runs.c.kind.in_(("measure", "import")), runs.c.status != RUNNING)
        run_ids = connection.scalars(old_runs.where(runs.c.started_at < before, in_project(database))).all()
    for run_id in run_ids:
        with _transaction(database, confirmed) as connection:
            sized = sa.select(*results.c["id", "machine_id", "case_id"], size).where(
                results.c.run_id == run_id, *is_old
            )
            sizes = {row[0]: row[3] for row in connection.execute(sized) if (run_id, *row[1:3]) not in kept}
            if sizes and confirmed:
                _drop_samples(connection, run_id, sizes.keys(), summarise)
        total["runs"] += bool(sizes)
        total["results"] += len(sizes)
        total["sample_bytes"] += sum(sizes.values())
    if confirmed and total["results"]:
        database.give_back_space()
    return total


def _drop_samples(connection: sa.Connection, run_id: int, result_ids: Collection[int], summarise: Summarise) -> None:
    by_case: dict[tuple[str, str, str], dict[int, Result]] = {}
    for row in connection.execute(
        select_results().add_columns(results.c.id, cases.c.key).where(results.c.run_id == run_id)
    ):
        by_case.setdefault((row.machine, row.key, row.device), {})[row.id] = result_of(row)
    changes = []
    for case in (case for case in by_case.values() if any(number in result_ids for number in case)):
        summaries = summarise(list(case.values()))
        changes += [{"its_id": n, "pruned": summaries[one.variant]} for n, one in case.items() if one.samples_ns]
    emptied = results.update().values(samples_ns=sa.null(), python_samples_ns=sa.null())
    connection.execute(emptied.where(results.c.id == sa.bindparam("its_id")), changes)
