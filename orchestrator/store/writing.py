"""Storing the machines and results of a run while it is being measured."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from kernelfleet.orchestrator.model.runs import ABANDONED, DRIVER_DIED, RUNNING, Run
from kernelfleet.orchestrator.store import bulk, runs, schema
from kernelfleet.orchestrator.store.bulk import Origin, Placed, RunMember
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.workers.model.records import Key, Machine, Result, case_key, now, slot


class RunWriter:
    """Writes one run to the database. Each method is one transaction, and may be tried again if it fails."""

    def __init__(self, database: Database, run: Run) -> None:
        self._database = database
        self._run = run
        cases = {case_key(task.benchmark, task.params): task for task in run.plan.tasks}
        with database.writing() as connection:
            self._case_ids = bulk.put_cases(connection, cases)
            self._origins = self._enrolled(connection)

    @property
    def machines(self) -> list[str]:
        return list(self._origins)

    def _enrolled(self, connection: sa.Connection) -> dict[str, Origin]:
        members = schema.run_machines
        query = sa.select(schema.machines.c.name, *members.c[Origin._fields]).select_from(members.join(schema.machines))
        rows = connection.execute(query.where(members.c.run_id == self._run.id))
        return {name: Origin(*ids) for name, *ids in rows}

    def enrol(self, present: Sequence[Machine], absent: Iterable[str] = ()) -> None:
        """Add machines to the run. The absent ones are known by name alone."""
        machines: dict[str, Machine | None] = dict.fromkeys(absent)
        machines.update({machine.name: machine for machine in present})
        members = [RunMember(self._run.id, name, machines[name]) for name in sorted(machines)]
        with self._database.writing() as connection:
            bulk.put_members(connection, members, redescribe=True)
            bulk.put_last_seen(connection, [(machine, now()) for machine in present])
            self._origins = self._enrolled(connection)

    def withdraw(self, names: Sequence[str]) -> None:
        """Take machines that never joined out of the run, with their lost results."""
        ids = [self._origins.pop(name).machine_id for name in names]
        with self._database.writing() as connection:
            for table in (schema.results, schema.run_machines):
                never_seen = (table.c.machine_id.in_(ids), table.c.hardware_class_id.is_(None))
                connection.execute(table.delete().where(table.c.run_id == self._run.id, *never_seen))

    def stored(self, *, with_lost: bool = False) -> set[Key]:
        """Return the keys of the results that the run has."""
        results = schema.results
        query = sa.select(results.c.machine_id, schema.cases.c.key, results.c.variant, results.c.device)
        query = query.join(schema.cases).where(results.c.run_id == self._run.id)
        if not with_lost:
            query = query.where(results.c.status != "lost")
        names = {origin.machine_id: name for name, origin in self._origins.items()}
        with self._database.reading() as connection:
            rows = connection.execute(query)
            return {(names[machine], case, slot(variant, device)) for machine, case, variant, device in rows}

    def add(self, results: Sequence[Result], status: str = RUNNING) -> None:
        """Store results, with the run's status and heartbeat."""
        # The plan does not know what a program will report.
        unplanned = {result.key[1]: result for result in results if result.key[1] not in self._case_ids}
        if unplanned:
            with self._database.writing() as connection:
                found = bulk.put_cases(connection, unplanned)
            self._case_ids |= found
        placed = [Placed(result, self._origins[result.machine], self._case_ids[result.key[1]]) for result in results]
        with self._database.writing() as connection:
            bulk.put_results(connection, placed)
            runs.set_status(connection, self._run.id, status)

    def close(self, status: str, reason: str) -> None:
        """End the run with ``status``. Each planned result that is missing is stored as lost, with ``reason``."""
        stored = self.stored(with_lost=True)
        self.add(self._run.plan.lost(self._origins, stored, reason), status)


def close_abandoned(database: Database) -> None:
    """Close each run whose driver died, so that every result that it planned has a status."""
    for run_id in runs.abandoned_runs(database):
        run = runs.find_run(database, run_id)
        if run and run.status == ABANDONED:
            RunWriter(database, run).close(ABANDONED, DRIVER_DIED)
