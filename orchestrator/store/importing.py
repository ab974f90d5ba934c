"""Storing runs that were made elsewhere. Each is known by its uid, so storing one again adds only what is new."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.curating import present_names
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.scope import among
from kernelfleet.orchestrator.store.upserts import add_new, ids_for, put_results
from kernelfleet.orchestrator.store.writing import result_row
from kernelfleet.workers.records import Machine, Result, digest

Row = dict[str, Any]
RUN_COLUMNS = [name for name in schema.runs.c.keys() if name != "id"]  # noqa: SIM118
#: The tables that belong to no run, by the type of their lines in a file.
LOOSE = {"acknowledgement": schema.acknowledgements, "former_name": schema.former_names}
_BATCH = 5_000


@dataclass
class Incoming:
    """A run, or a stretch of one."""

    #: Columns of ``runs``. Only ``uid`` and ``started_at`` are needed.
    run: Row
    #: None for a machine that was expected, and never joined.
    machines: dict[str, Machine | None] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    #: By position, the class facts and environment of each result that was measured before its machine changed.
    settings: dict[int, tuple[Row, Row]] = field(default_factory=dict)
    #: Its results may be stored under other runs already, as those of a CSV that was exported from here are.
    may_be_stored: bool = False


@dataclass(frozen=True)
class Seen:
    """A machine as it was last."""

    machine: Machine
    at: str


@dataclass(frozen=True)
class Loose:
    kind: str
    row: Row


Item = Incoming | Seen | Loose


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
        batch = self._without_repeats(batch)
        connection, blank = (
            self._connection,
            dict.fromkeys(RUN_COLUMNS) | {"kind": "import", "status": "complete", "labels": {}},
        )
        heads = [
            blank | dict.fromkeys(("heartbeat_at", "finished_at"), one.run["started_at"]) | one.run for one in batch
        ]
        numbers = ids_for(connection, schema.runs, "uid", heads, in_order=True)
        self._amend(heads, numbers)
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

    def _without_repeats(self, batch: Sequence[Incoming]) -> list[Incoming]:
        loose = [result for one in batch if one.may_be_stored for result in one.results]
        if not loose:
            return list(batch)
        table, times = schema.results, [result.measured_at for result in loose]
        query = sa.select(
            table.c.machine_id, schema.cases.c.key, *table.c["variant", "device", "measured_at", "median_ns"]
        )
        query = query.add_columns(schema.runs.c.git_commit).select_from(table.join(schema.cases).join(schema.runs))
        hosts = among(table.c.machine_id, {self._machine_id(result.machine) for result in loose})
        stored = self._connection.execute(query.where(hosts, table.c.measured_at.between(min(times), max(times))))
        commits = defaultdict(list)
        for row in stored:
            commits[row[:-1]].append(row.git_commit)

        def is_new(r: Result, commit: str | None) -> bool:
            key = (self._machine_id(r.machine), r.key[1], r.variant, r.device, r.measured_at, r.median_ns)
            return all(commit and other and commit != other for other in commits.get(key, ()))

        kept = []
        for one in batch:
            new = [r for r in one.results if not one.may_be_stored or is_new(r, one.run.get("git_commit"))]
            self.read += len(one.results) - len(new)
            kept += [replace(one, results=new)] if new or not one.may_be_stored else []
        return kept

    def _amend(self, heads: Sequence[Row], numbers: dict[str, int]) -> None:
        """Importing a run again may add the commit, branch or labels that it lacked, but not change them."""
        table, by_id = schema.runs, {numbers[head["uid"]]: head for head in heads}
        query = sa.select(*table.c["id", "git_commit", "git_branch", "labels"]).where(among(table.c.id, by_id))
        for row in self._connection.execute(query).all():
            old, new = (
                {"commit": r["git_commit"], "branch": r["git_branch"]}
                | {f"label {k}": v for k, v in r["labels"].items()}
                for r in (row._asdict(), by_id[row.id])
            )
            given = {name: value for name, value in new.items() if value is not None and value != old.get(name)}
            for name in (name for name in given if old.get(name) is not None):
                raise InputError(f"it is stored already as run {row.id}, whose {name} is {old[name]!r}")
            if given:
                head = by_id[row.id]
                changes = {name: head[name] or getattr(row, name) for name in ("git_commit", "git_branch")}
                self._connection.execute(
                    table.update().where(table.c.id == row.id), changes | {"labels": row.labels | head["labels"]}
                )
            if "branch" in given:
                link = schema.run_machines.c
                series.rebuild(self._connection, sa.select(link.machine_id).where(link.run_id == row.id))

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
        self.read += len(rows)
        self.added += len(new)
