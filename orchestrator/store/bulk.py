"""Turning machines, cases and results into rows. Live runs, imports and copies all write through these functions."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import sqlalchemy as sa

from kernelfleet.orchestrator.model.transfer import Setting
from kernelfleet.orchestrator.store import schema
from kernelfleet.orchestrator.store.upserts import ids_for, insert, insert_columns
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Machine, Result, digest

#: The fields of a result that are columns of the same name.
COLUMNS = [field.name for field in fields(Result) if field.name in schema.results.c]
_values_of = operator.itemgetter(*COLUMNS)
_RESULT_COLUMNS = [*COLUMNS, "run_id", "machine_id", "hardware_class_id", "environment_id", "case_id"]
_REPLACED = ", ".join(f"{name} = excluded.{name}" for name in _RESULT_COLUMNS if name not in schema.RESULT_KEY)
_REPLACE_IF_LOST = (
    f"ON CONFLICT ({', '.join(schema.RESULT_KEY)}) DO UPDATE SET {_REPLACED} WHERE results.status = 'lost'"
)
_DESCRIPTION = ("hardware_class_id", "environment_id", "hardware")


class RunMember(NamedTuple):
    """A machine in a run. ``machine`` is None if it is known by name alone."""

    run_id: int
    name: str
    machine: Machine | None


class Origin(NamedTuple):
    """The ids that say where a result was measured."""

    run_id: int
    machine_id: int
    hardware_class_id: int | None
    environment_id: int | None


class Placed(NamedTuple):
    """A result, with the ids of the rows that it points at."""

    result: Result
    origin: Origin
    case_id: int


def put_cases(connection: sa.Connection, cases: Mapping[str, Task | Result]) -> dict[str, int]:
    """Store the cases that are new, and return every case's id. Both mappings are keyed by the case's key."""
    rows = [{"key": key, "benchmark": case.benchmark, "params": case.params} for key, case in cases.items()]
    return ids_for(connection, schema.cases, "key", rows)


def put_machine_names(connection: sa.Connection, names: Iterable[str]) -> dict[str, int]:
    """Store the machine names that are new, and return every name's id."""
    return ids_for(connection, schema.machines, "name", [{"name": name} for name in names])


def put_settings(connection: sa.Connection, settings: Sequence[Setting]) -> list[tuple[int | None, int | None]]:
    """Store the hardware classes and environments that are new, and return the two ids for each machine description."""
    keys = [(digest(hardware)[:10], digest(environment)) for hardware, environment in settings]
    classes, environments = [], []
    for (class_key, environment_key), setting in zip(keys, settings, strict=True):
        if setting.hardware_facts is not None:
            classes.append({"key": class_key, "facts": setting.hardware_facts})
            environments.append({"key": environment_key, "facts": setting.environment})
    class_ids = ids_for(connection, schema.hardware_classes, "key", classes)
    environment_ids = ids_for(connection, schema.environments, "key", environments)
    return [(class_ids.get(class_key), environment_ids.get(environment_key)) for class_key, environment_key in keys]


def _descriptions(connection: sa.Connection, machines: Sequence[Machine | None]) -> list[dict[str, Any]]:
    """Return the columns that describe each machine. Repeated machines, as a file has, are converted only once."""
    distinct = {id(machine): machine for machine in machines if machine}
    settings = [Setting(machine.hardware.stable_facts, machine.environment) for machine in distinct.values()]
    described: dict[int, dict[str, Any]] = {id(None): dict.fromkeys(_DESCRIPTION)}
    for (identity, machine), ids in zip(distinct.items(), put_settings(connection, settings), strict=True):
        described[identity] = dict(zip(_DESCRIPTION, (*ids, asdict(machine.hardware)), strict=True))
    return [described[id(machine)] for machine in machines]


def put_members(connection: sa.Connection, members: Sequence[RunMember], *, redescribe: bool) -> list[Origin]:
    """Add machines to runs, and return the origin of each member's results.

    With ``redescribe``, a machine that is in its run already has its stored hardware and environment replaced.
    """
    descriptions = _descriptions(connection, [member.machine for member in members])
    machine_ids = put_machine_names(connection, {member.name for member in members})
    rows = [
        {"run_id": member.run_id, "machine_id": machine_ids[member.name]} | description
        for member, description in zip(members, descriptions, strict=True)
    ]
    if rows and redescribe:
        statement = insert(connection, schema.run_machines)
        offered = {name: statement.excluded[name] for name in _DESCRIPTION}
        is_described = statement.excluded.hardware_class_id.is_not(None)
        key = ["run_id", "machine_id"]
        connection.execute(statement.on_conflict_do_update(index_elements=key, set_=offered, where=is_described), rows)
    elif rows:
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        insert_columns(connection, schema.run_machines, columns, "ON CONFLICT DO NOTHING")
    return [Origin(row["run_id"], row["machine_id"], row["hardware_class_id"], row["environment_id"]) for row in rows]


def put_last_seen(connection: sa.Connection, sightings: Sequence[tuple[Machine, str]]) -> None:
    """Record what each machine was like at a time, as its latest description. The names must be stored already."""
    ordered = sorted(sightings, key=lambda sighting: sighting[0].name)  # So that two writers cannot deadlock.
    descriptions = _descriptions(connection, [machine for machine, _ in ordered])
    rows = [
        description | {"last_seen": at, "its_name": machine.name}
        for (machine, at), description in zip(ordered, descriptions, strict=True)
    ]
    if rows:
        connection.execute(schema.machines.update().where(schema.machines.c.name == sa.bindparam("its_name")), rows)


def put_results(connection: sa.Connection, results: Sequence[Placed]) -> None:
    """Store results. One that is stored already is replaced only if its stored status is ``lost``."""
    if not results:
        return
    records, origins, case_ids = zip(*_with_compilers(connection, results), strict=True)
    columns: dict[str, Sequence[Any]] = {"case_id": case_ids}
    columns.update(zip(Origin._fields, zip(*origins, strict=True), strict=True))
    columns.update(zip(COLUMNS, zip(*map(_values_of, map(vars, records)), strict=True), strict=True))
    columns["noise"] = [",".join(flags) if flags else None for flags in columns["noise"]]
    for name in ("reason", "compiler"):
        columns[name] = [text and _storable(text) for text in columns[name]]
    insert_columns(connection, schema.results, columns, _REPLACE_IF_LOST)


def _with_compilers(connection: sa.Connection, results: Sequence[Placed]) -> Sequence[Placed]:
    """Add the compiler to the environment of each compiled variant's result. Other results are unchanged."""
    table = schema.environments
    ids: dict[tuple[int | None, str | None], int] = {}
    for environment_id, compiler in {(entry.origin.environment_id, entry.result.compiler) for entry in results}:
        if environment_id is not None and compiler:
            facts = connection.execute(sa.select(table.c.facts).where(table.c.id == environment_id)).scalar_one()
            facts = facts | {"compiler": _storable(compiler)}
            key = digest(facts)
            ids[environment_id, compiler] = ids_for(connection, table, "key", [{"key": key, "facts": facts}])[key]
    if not ids:
        return results

    def placed(entry: Placed) -> Placed:
        with_compiler = ids.get((entry.origin.environment_id, entry.result.compiler), entry.origin.environment_id)
        return entry._replace(origin=entry.origin._replace(environment_id=with_compiler))

    return [placed(entry) for entry in results]


def _storable(reason: str) -> str:
    """Escape what PostgreSQL would refuse in a reason, which quotes whatever a variant raised or printed."""
    return reason.replace("\0", r"\0").encode(errors="backslashreplace").decode()
