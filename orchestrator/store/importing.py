"""Storing runs that were made elsewhere. Each is known by its uid, so storing one again adds only what is new."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.model.transfer import LOOSE, RUN_COLUMNS, Incoming, Item, Row, Seen
from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.curating import present_names
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.reimporting import amend, without_repeats
from kernelfleet.orchestrator.store.scope import among
from kernelfleet.orchestrator.store.upserts import add_new, ids_for, put_results
from kernelfleet.orchestrator.store.writing import result_row
from kernelfleet.workers.model.records import Machine, Result, digest

_BATCH = 5_000


def put_all(database: Database, items: Iterable[Item]) -> Row:
    """In one transaction, so that an error halfway through the items leaves nothing. Returns the counts."""
    with database.writing() as connection:
        loader, waiting, weight = _Loader(connection), [], 0
        for item in items:
            if isinstance(item, Incoming):
                waiting.append(item)
                weight += 1 + len(item.results)
            elif isinstance(item, Seen):
                loader.see(item.machine, item.at, in_full=True)
            else:
                add_new(connection, LOOSE[item.kind], [item.row])
            if weight >= _BATCH:
                loader.put(waiting)
                waiting, weight = [], 0
        loader.put(waiting)
        return {
            "runs": sorted(loader.runs),
            "machines": sorted(loader.machines),
            "results": loader.read,
            "added": loader.added,
        }


class _Loader:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._renamed = connection, present_names(connection)
        self._ids: dict[tuple[str, str], int] = {}
        self.runs: set[int] = set()
        self.machines: set[str] = set()
        self.read = self.added = 0

    def _id(self, table: sa.Table, key: str, row: Row) -> int:
        if (table.name, row[key]) not in self._ids:
            self._ids[table.name, row[key]] = ids_for(self._connection, table, key, [row])[row[key]]
        return self._ids[table.name, row[key]]

    def _machine_id(self, name: str) -> int:
        self.machines.add(name := self._renamed.get(name, name))
        return self._id(schema.machines, "name", {"name": name})

    def _setting(self, hardware: Row | None, environment: Row | None) -> Row:
        if hardware is None:
            return {"hardware_class_id": None, "environment_id": None}
        return {
            "hardware_class_id": self._id(
                schema.hardware_classes, "key", {"key": digest(hardware)[:10], "facts": hardware}
            ),
            "environment_id": self._id(schema.environments, "key", {"key": digest(environment), "facts": environment}),
        }

    def _describe(self, machine: Machine | None) -> Row:
        setting = self._setting(machine and machine.hardware.stable_facts, machine and machine.environment)  # type: ignore[arg-type]
        return setting | {"hardware": machine and asdict(machine.hardware)}

    def see(self, machine: Machine, at: str, in_full: bool) -> None:
        """Another tool's few facts never replace what kernelfleet detected."""
        table = schema.machines
        row = self._connection.execute(sa.select(table).where(table.c.id == self._machine_id(machine.name))).one()
        if row.last_seen is None or (row.last_seen < at and (in_full or not row.hardware["memory_bytes"])):
            self._connection.execute(
                table.update().where(table.c.id == row.id), self._describe(machine) | {"last_seen": at}
            )

    def put(self, batch: Sequence[Incoming]) -> None:
        self.read += sum(len(one.results) for one in batch)
        batch = without_repeats(self._connection, batch, self._machine_id)
        connection, blank = (
            self._connection,
            dict.fromkeys(RUN_COLUMNS) | {"kind": "import", "status": "complete", "labels": {}},
        )
        heads = [
            blank | dict.fromkeys(("heartbeat_at", "finished_at"), one.run["started_at"]) | one.run for one in batch
        ]
        numbers = ids_for(connection, schema.runs, "uid", heads, in_order=True)
        amend(connection, heads, numbers)
        named = ({"key": r.key[1], "benchmark": r.benchmark, "params": r.params} for one in batch for r in one.results)
        cases = ids_for(connection, schema.cases, "key", list(named))
        links, rows, described = [], [], {}
        newest: dict[str, tuple[Machine, str]] = {}
        for one in batch:
            references = {}
            for name, machine in one.machines.items():
                if id(machine) not in described:
                    described[id(machine)] = self._describe(machine)
                link = {"run_id": numbers[one.run["uid"]], "machine_id": self._machine_id(name)} | described[
                    id(machine)
                ]
                links.append(link)
                references[name] = {key: value for key, value in link.items() if key != "hardware"}
                if machine and one.run["started_at"] >= newest.get(name, (None, ""))[1]:
                    newest[name] = (machine, one.run["started_at"])
            for position, result in enumerate(one.results):
                own = self._setting(*one.settings[position]) if position in one.settings else {}
                rows.append(
                    (result, result_row(result, case_id=cases[result.key[1]], **references[result.machine] | own))
                )
        add_new(connection, schema.run_machines, links)
        for machine, at in newest.values():
            self.see(machine, at, in_full=bool(machine.hardware.memory_bytes))
        self._put_new(rows, set(numbers.values()))

    def _put_new(self, rows: list[tuple[Result, Row]], numbers: set[int]) -> None:
        table = schema.results
        query = sa.select(*table.c[schema.RESULT_KEY], table.c.status, table.c.median_ns)
        here = [among(table.c.run_id, numbers), among(table.c.machine_id, {row["machine_id"] for _, row in rows})]
        stored = {row[:-2]: row[-2:] for row in self._connection.execute(query.where(*here))}
        new = []
        for result, row in rows:
            key = tuple(row[name] for name in schema.RESULT_KEY)
            status, median = stored.get(key, (None, None))
            if status is None or (status == "lost" and result.status != "lost"):
                stored[key] = (result.status, result.median_ns)
                new.append(row)
            elif median and result.median_ns and abs(median / result.median_ns - 1) > 1e-6:
                raise InputError(
                    f"{result.benchmark} on {result.machine} at {result.measured_at} is stored already, as "
                    f"{median:g} ns and not {result.median_ns:g}; a new measurement needs its own time or commit"
                )
        if new:
            put_results(self._connection, new)
            series.refresh(self._connection, sa.and_(*here))
        self.runs |= numbers
        self.added += len(new)
