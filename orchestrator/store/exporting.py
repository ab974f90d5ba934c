"""Reading everything in a database, as the items that `importing.put_all` takes."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import sqlalchemy as sa

from kernelfleet.orchestrator.model.transfer import Incoming, Item, LastSeen, RunRecord, Setting, Standalone
from kernelfleet.orchestrator.store import schema
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.importing import STANDALONE_TABLES
from kernelfleet.orchestrator.store.results import result_of, select_results
from kernelfleet.orchestrator.store.schema import machines, results, run_machines, runs
from kernelfleet.orchestrator.store.scope import among, in_project
from kernelfleet.workers.model.records import Hardware, Machine

_RESULTS_PER_ITEM = 2_000
#: Runs are read together until they reach this weight. A result weighs 1.
_BATCH_WEIGHT, _RUN_WEIGHT = 50_000, 50


def read_all(database: Database, run_id: int | None = None, names: Collection[str] = ()) -> Iterator[Item]:
    """Yield a database's contents as of one moment, or only those of one run or of some machines."""
    with database.reading() as connection:
        snapshot = Snapshot(connection)
        for numbers in [[run_id]] if run_id else snapshot.batches_of_runs():
            yield from (item for _, item in snapshot.runs(numbers, names))
        if not (run_id or names):
            yield from snapshot.outside_runs()


class Snapshot:
    """Reads items within one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._classes = {row.id: row.facts for row in connection.execute(sa.select(schema.hardware_classes))}
        self._environments = {row.id: row.facts for row in connection.execute(sa.select(schema.environments))}
        self._last_machines: dict[str, tuple[object, Machine]] = {}

    def batches_of_runs(self) -> Iterator[list[int]]:
        """Yield the ids of all the runs in order, some at a time."""
        size = sa.select(sa.func.count()).where(results.c.run_id == runs.c.id).scalar_subquery()
        query = sa.select(runs.c.id, size).where(in_project(self._connection)).order_by(runs.c.id)
        batch, weight = [], 0
        for run_id, count in self._connection.execute(query).all():
            batch.append(run_id)
            if (weight := weight + _RUN_WEIGHT + count) >= _BATCH_WEIGHT:
                yield batch
                batch, weight = [], 0
        if batch:
            yield batch

    def runs(self, run_ids: Sequence[int], names: Collection[str] = ()) -> Iterator[tuple[int, Incoming]]:
        """Yield each run without results, and then its results in parts. With ``names``, only those machines count."""
        is_chosen = machines.c.name.in_(names) if names else sa.true()
        query = sa.select(run_machines, machines.c.name).join(machines).where(among(run_machines.c.run_id, run_ids))
        members: defaultdict[int, dict[str, sa.Row[Any]]] = defaultdict(dict)
        for row in self._connection.execute(query.where(is_chosen).order_by(machines.c.name)):
            members[row.run_id][row.name] = row
        records = self._connection.execute(sa.select(runs).where(among(runs.c.id, run_ids)).order_by(runs.c.id)).all()
        query = select_results().where(among(results.c.run_id, run_ids), is_chosen)
        query = query.add_columns(*results.c["run_id", "hardware_class_id", "environment_id"])
        query = query.order_by(results.c.run_id, results.c.id).execution_options(yield_per=_RESULTS_PER_ITEM)
        by_run = itertools.groupby(self._connection.execute(query), lambda row: row.run_id)
        next_id, its_rows = next(by_run, (None, iter(())))
        for record in (row._asdict() for row in records if members[row.id] or not names):
            run_id = record.pop("id")
            head = Incoming(
                cast(RunRecord, record), {name: self._machine(row) for name, row in members[run_id].items()}
            )
            yield run_id, head
            if next_id == run_id:
                while rows := list(itertools.islice(its_rows, _RESULTS_PER_ITEM)):
                    yield run_id, self._part(head, rows, members[run_id])
                next_id, its_rows = next(by_run, (None, iter(())))

    def _part(self, head: Incoming, rows: Sequence[sa.Row[Any]], members: dict[str, sa.Row[Any]]) -> Incoming:
        settings = {
            position: Setting(self._classes.get(row.hardware_class_id), self._environments.get(row.environment_id))
            for position, row in enumerate(rows)
            if _setting_ids(row) != _setting_ids(members[row.machine])
        }
        return replace(head, results=[result_of(row) for row in rows], settings=settings)

    def outside_runs(self) -> Iterator[LastSeen | Standalone]:
        """Yield everything that belongs to no run."""
        for row in self._connection.execute(sa.select(machines).order_by(machines.c.name)).all():
            if machine := self._machine(row):
                yield LastSeen(machine, row.last_seen)
        for kind, table in STANDALONE_TABLES.items():
            is_wanted = in_project(self._connection, table.c.project) if "project" in table.c else sa.true()
            for row in self._connection.execute(sa.select(table).where(is_wanted).order_by(*table.primary_key)).all():
                yield Standalone(kind, row._asdict())

    def _machine(self, row: sa.Row[Any]) -> Machine | None:
        if not row.hardware:
            return None
        # Whoever stores these describes each object only once, so a machine that has not changed stays one object.
        facts, known = (row.hardware, row.environment_id), self._last_machines.get(row.name)
        if not known or known[0] != facts:
            machine = Machine(row.name, Hardware(**row.hardware), self._environments[row.environment_id])
            known = self._last_machines[row.name] = facts, machine
        return known[1]


def _setting_ids(row: sa.Row[Any]) -> tuple[int | None, int | None]:
    return row.hardware_class_id, row.environment_id
