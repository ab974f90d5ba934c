"""Reading everything in a database, as the items that `importing.put_all` takes."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, cast

import sqlalchemy as sa

from kernelfleet.orchestrator.model.transfer import Incoming, Item, LastSeen, RunRecord, Setting, Standalone
from kernelfleet.orchestrator.store import schema
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.importing import STANDALONE_TABLES
from kernelfleet.orchestrator.store.results import result_of, select_results
from kernelfleet.orchestrator.store.schema import machines, results, run_machines, runs
from kernelfleet.workers.model.records import Hardware, Machine

_RESULTS_PER_ITEM = 2_000


def read_all(database: Database, run_id: int | None = None, names: Collection[str] = ()) -> Iterator[Item]:
    """Yield a database's contents as of one moment, or only those of one run or of some machines."""
    with database.reading() as connection:
        snapshot = Snapshot(connection)
        for number in [run_id] if run_id else snapshot.run_ids():
            yield from snapshot.run(number, names)
        if not (run_id or names):
            yield from snapshot.outside_runs()


class Snapshot:
    """Reads items within one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._classes = {row.id: row.facts for row in connection.execute(sa.select(schema.hardware_classes))}
        self._environments = {row.id: row.facts for row in connection.execute(sa.select(schema.environments))}

    def run_ids(self) -> list[int]:
        return list(self._connection.scalars(sa.select(runs.c.id).order_by(runs.c.id)))

    def run(self, run_id: int, names: Collection[str] = ()) -> Iterator[Incoming]:
        """Yield a run without results, and then its results in parts. With ``names``, only those machines count."""
        is_chosen = machines.c.name.in_(names) if names else sa.true()
        query = sa.select(run_machines, machines.c.name).join(machines).where(run_machines.c.run_id == run_id)
        members = {row.name: row for row in self._connection.execute(query.where(is_chosen).order_by(machines.c.name))}
        if names and not members:
            return
        record = self._connection.execute(sa.select(runs).where(runs.c.id == run_id)).one()._asdict()
        del record["id"]
        head = Incoming(cast(RunRecord, record), {name: self._machine(row) for name, row in members.items()})
        yield head

        query = select_results().where(results.c.run_id == run_id, is_chosen).order_by(results.c.id)
        query = query.add_columns(results.c.hardware_class_id, results.c.environment_id)
        for rows in self._connection.execute(query.execution_options(yield_per=_RESULTS_PER_ITEM)).partitions():
            settings = {
                position: Setting(self._classes.get(row.hardware_class_id), self._environments.get(row.environment_id))
                for position, row in enumerate(rows)
                if _setting_ids(row) != _setting_ids(members[row.machine])
            }
            yield replace(head, results=[result_of(row) for row in rows], settings=settings)

    def outside_runs(self) -> Iterator[LastSeen | Standalone]:
        """Yield everything that belongs to no run."""
        for row in self._connection.execute(sa.select(machines).order_by(machines.c.name)).all():
            if machine := self._machine(row):
                yield LastSeen(machine, row.last_seen)
        for kind, table in STANDALONE_TABLES.items():
            for row in self._connection.execute(sa.select(table).order_by(*table.primary_key)).all():
                yield Standalone(kind, row._asdict())

    def _machine(self, row: sa.Row[Any]) -> Machine | None:
        if not row.hardware:
            return None
        return Machine(row.name, Hardware(**row.hardware), self._environments[row.environment_id])


def _setting_ids(row: sa.Row[Any]) -> tuple[int | None, int | None]:
    return row.hardware_class_id, row.environment_id
