"""Storing a run's machines and results."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from typing import Any

import sqlalchemy as sa

from kernelfleet.orchestrator.store import runs, schema
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.upserts import enrol, ids_for, put_results
from kernelfleet.workers.model.records import Key, Machine, Result, case_key, digest, now, slot

#: The fields of a result that are columns of the same name.
COLUMNS = [field.name for field in fields(Result) if field.name in schema.results.c]
_values_of = operator.attrgetter(*COLUMNS)
_SETTING = ("hardware_class_id", "environment_id", "hardware")


class RunWriter:
    """One run's way into the database."""

    def __init__(self, database: Database, run: runs.Run) -> None:
        self._database, self._run = database, run
        rows = [
            {"key": case_key(t.benchmark, t.params), "benchmark": t.benchmark, "params": t.params}
            for t in run.plan.tasks
        ]
        with database.writing() as connection:
            self._cases = ids_for(connection, schema.cases, "key", rows)
            self._machines = self._enrolled(connection)

    @property
    def machines(self) -> list[str]:
        return list(self._machines)

    def _enrolled(self, connection: sa.Connection) -> dict[str, dict[str, Any]]:
        link = schema.run_machines
        query = sa.select(
            schema.machines.c.name, link.c.run_id, link.c.machine_id, link.c.hardware_class_id, link.c.environment_id
        )
        rows = connection.execute(query.select_from(link.join(schema.machines)).where(link.c.run_id == self._run.id))
        return {row.name: {key: value for key, value in row._asdict().items() if key != "name"} for row in rows}

    def enrol(self, present: Sequence[Machine], absent: Iterable[str] = ()) -> None:
        """Add machines to the run. The absent ones are known by name alone."""
        present, absent = sorted(present, key=lambda machine: machine.name), list(absent)
        with self._database.writing() as connection:
            hardware = [{"key": m.hardware.class_key, "facts": m.hardware.stable_facts} for m in present]
            classes = ids_for(connection, schema.hardware_classes, "key", hardware)
            facts = [{"key": digest(machine.environment), "facts": machine.environment} for machine in present]
            environments = ids_for(connection, schema.environments, "key", facts)
            names = [machine.name for machine in present] + absent
            ids = ids_for(connection, schema.machines, "name", [{"name": name} for name in names])
            for name in absent:
                enrol(connection, {"run_id": self._run.id, "machine_id": ids[name]})
            for machine in present:
                values = (
                    classes[machine.hardware.class_key],
                    environments[digest(machine.environment)],
                    asdict(machine.hardware),
                )
                setting = dict(zip(_SETTING, values, strict=True))
                seen = schema.machines.update().where(schema.machines.c.id == ids[machine.name])
                connection.execute(seen, setting | {"last_seen": now()})
                enrol(connection, setting | {"run_id": self._run.id, "machine_id": ids[machine.name]})
            self._machines = self._enrolled(connection)

    def withdraw(self, names: Sequence[str]) -> None:
        """Take machines that never joined out of the run, with their lost results."""
        ids = [self._machines.pop(name)["machine_id"] for name in names]
        with self._database.writing() as connection:
            for table in (schema.results, schema.run_machines):
                never_seen = (table.c.machine_id.in_(ids), table.c.hardware_class_id.is_(None))
                connection.execute(table.delete().where(table.c.run_id == self._run.id, *never_seen))

    def stored(self, *, with_lost: bool = False) -> set[Key]:
        results = schema.results
        query = sa.select(results.c.machine_id, results.c.case_id, results.c.variant, results.c.device).where(
            results.c.run_id == self._run.id
        )
        names = {row["machine_id"]: name for name, row in self._machines.items()}
        cases = {case_id: key for key, case_id in self._cases.items()}
        with self._database.reading() as connection:
            rows = connection.execute(query if with_lost else query.where(results.c.status != "lost"))
            return {(names[machine], cases[case], slot(variant, on)) for machine, case, variant, on in rows}

    def add(self, results: Sequence[Result], status: str = runs.RUNNING) -> None:
        """In one transaction, with the run's status and heartbeat."""
        with self._database.writing() as connection:
            if results:
                put_results(connection, [self._row(result) for result in results])
            runs.set_status(connection, self._run.id, status)

    def close(self, status: str, reason: str) -> None:
        """End the run. Whatever was planned and has no result is lost, for this reason."""
        stored = self.stored(with_lost=True)
        self.add(self._run.plan.lost(self._machines, stored, reason), status)

    def _row(self, result: Result) -> dict[str, Any]:
        return result_row(result, case_id=self._cases[result.key[1]], **self._machines[result.machine])


def result_row(result: Result, **references: int | None) -> dict[str, Any]:
    row = dict(zip(COLUMNS, _values_of(result), strict=True), **references)
    # A reason quotes whatever a variant raised or printed, and PostgreSQL takes only valid text without NUL.
    reason = result.reason and result.reason.replace("\0", r"\0").encode(errors="backslashreplace").decode()
    return row | {"noise": ",".join(result.noise) or None, "reason": reason}


def close_abandoned(database: Database) -> None:
    """Give every planned result of a dead driver's run its status."""
    for run_id in runs.abandoned_runs(database):
        if (run := runs.find_run(database, run_id)) and run.status == runs.ABANDONED:
            RunWriter(database, run).close(runs.ABANDONED, runs.DRIVER_DIED)
