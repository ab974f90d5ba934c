"""The machines: as they were last seen, as they were in a run, and under their former names."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.model.runs import RUNNING
from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.runs import STATUS_COLUMNS, status_of
from kernelfleet.orchestrator.store.schema import acknowledgements, environments, former_names, machines, run_machines
from kernelfleet.orchestrator.store.scope import among, ids_matching, in_project, names_of
from kernelfleet.orchestrator.store.upserts import add_new
from kernelfleet.workers.model.records import Hardware, Machine


class SeenMachine(NamedTuple):
    machine: Machine
    last_seen: str


def list_machines(database: Database) -> list[SeenMachine]:
    """Return each machine that has been seen, as it was last, in order of name."""
    query = sa.select(machines.c.name, machines.c.hardware, environments.c.facts, machines.c.last_seen)
    with database.reading() as connection:
        rows = connection.execute(query.select_from(machines.join(environments))).all()
    return [SeenMachine(Machine(name, Hardware(**hardware), facts), at) for name, hardware, facts, at in sorted(rows)]


def machines_by_name(database: Database) -> dict[str, Machine]:
    return {seen.machine.name: seen.machine for seen in list_machines(database)}


def only_runs(database: Database) -> dict[str, tuple[str | None, str]]:
    """Return the commit and the start of the run of each machine that the history has in just one, by its name."""
    runs = schema.runs
    query = sa.select(machines.c.name, sa.func.min(runs.c.git_commit), sa.func.min(runs.c.started_at))
    query = query.select_from(run_machines.join(machines).join(runs)).where(schema.IN_HISTORY)
    with database.reading() as connection:
        rows = connection.execute(query.group_by(machines.c.name).having(sa.func.count() == 1))
        return {name: (commit, started_at) for name, commit, started_at in rows}


def machines_of(database: Database, run_id: int) -> dict[str, Machine]:
    """Return a run's machines as they were then. One that never joined is left out."""
    joined = run_machines.join(machines).join(environments, run_machines.c.environment_id == environments.c.id)
    query = sa.select(machines.c.name, run_machines.c.hardware, environments.c.facts).select_from(joined)
    with database.reading() as connection:
        rows = connection.execute(query.where(run_machines.c.run_id == run_id))
        return {name: Machine(name, Hardware(**hardware), facts) for name, hardware, facts in rows}


def names_matching(database: Database, patterns: Sequence[str] = ()) -> set[str]:
    """Return the machines that match any of these names or patterns, or with none all of them."""
    with database.reading() as connection:
        names = names_of(connection, machines.c.name)
    return {names[number] for number in (ids_matching("machine", patterns, names) if patterns else names)}


def names_in_runs(database: Database, run_ids: Collection[int]) -> list[str]:
    members = sa.select(run_machines.c.machine_id).where(among(run_machines.c.run_id, run_ids))
    with database.reading() as connection:
        return sorted(connection.scalars(sa.select(machines.c.name).where(machines.c.id.in_(members))))


def names_that_timed(database: Database, benchmarks: Sequence[str], tuned_too: bool = False) -> list[str]:
    """Return the machines that have timed any of some benchmarks in the history, or with ``tuned_too`` in ``tune``."""
    cases = sa.select(schema.cases.c.id).where(schema.cases.c.benchmark.in_(benchmarks))
    its_series = sa.exists().where(schema.series.c.machine_id == machines.c.id, schema.series.c.case_id.in_(cases))
    condition: sa.ColumnElement[bool] = its_series.where(
        schema.series.c.timed, in_project(database, schema.series.c.project)
    )
    if tuned_too:
        tuned = sa.select(schema.results.c.machine_id).join(schema.runs).where(schema.IS_TUNED, in_project(database))
        condition = sa.or_(condition, machines.c.id.in_(tuned.where(schema.results.c.case_id.in_(cases))))
    with database.reading() as connection:
        return sorted(connection.scalars(sa.select(machines.c.name).where(condition)))


def names_that_tried(database: Database, case_key: str, variant: str) -> list[str]:
    """Return the machines that have timed a variant of a case in the history, or failed at it."""
    cases = sa.select(schema.cases.c.id).where(schema.cases.c.key == case_key)
    tried = sa.select(schema.series.c.machine_id).where(schema.series.c.case_id.in_(cases), schema.WAS_TRIED)
    tried = tried.where(schema.series.c.variant == variant, in_project(database, schema.series.c.project))
    with database.reading() as connection:
        return sorted(connection.scalars(sa.select(machines.c.name).where(machines.c.id.in_(tried))))


def names_that_counted(database: Database, item_unit: str) -> set[str]:
    """Return the machines that have a series whose newest result counts its work in some unit."""
    newest = sa.exists().where(
        schema.results.c.id == schema.series.c.result_id, schema.results.c.item_unit == item_unit
    )
    counted = sa.select(schema.series.c.machine_id).where(newest)
    with database.reading() as connection:
        return set(connection.scalars(sa.select(machines.c.name).where(machines.c.id.in_(counted))))


def count_runs_of(database: Database, name: str) -> int:
    query = sa.select(sa.func.count()).select_from(run_machines.join(machines)).where(machines.c.name == name)
    with database.reading() as connection:
        return connection.execute(query).scalar_one()


def facts_by_class(database: Database) -> dict[str, dict[str, Any]]:
    """Return each hardware class's `Hardware.stable_facts`."""
    with database.reading() as connection:
        return {row.key: row.facts for row in connection.execute(sa.select(schema.hardware_classes))}


def environments_by_id(database: Database) -> dict[int, dict[str, str]]:
    with database.reading() as connection:
        return {row.id: row.facts for row in connection.execute(sa.select(environments))}


def present_names(connection: sa.Connection) -> dict[str, str]:
    """Map each former name to the machine's present name, unless another machine has taken the former name since."""
    query = sa.select(former_names).where(former_names.c.name.not_in(sa.select(machines.c.name)))
    return {row.name: row.machine for row in connection.execute(query)}


def rename(database: Database, old: str, new: str) -> dict[str, str]:
    """Rename the machine ``old`` to ``new``, merging their histories if both have one.

    Names with an ISA cap, such as ``old+avx2``, are renamed too. Return a map from each old name to its new one.
    """
    with database.writing() as connection:
        rows = {row.name: row for row in connection.execute(sa.select(machines))}
        renamed = {name: new + name[len(old) :] for name in rows if name == old or name.startswith(f"{old}+")}
        if not renamed:
            raise unknown("machine", old, rows)
        if old == new or renamed.keys() & renamed.values():
            raise InputError(f"the new name must differ from {old!r} and from its --isa names, such as {old}+avx2")
        for before, after in renamed.items():
            _refuse_if_measuring(connection, rows[before])
            if after in rows:
                _merge(connection, rows[before], rows[after])
            else:
                connection.execute(machines.update().where(machines.c.name == before), {"name": after})
            for table in (acknowledgements, schema.notices, schema.series_aliases):
                its_rows = connection.execute(sa.select(table).where(table.c.machine == before)).all()
                connection.execute(table.delete().where(table.c.machine == before))
                add_new(connection, table, [row._asdict() | {"machine": after} for row in its_rows])
            if connection.scalar(sa.select(schema.prices.c.name).where(schema.prices.c.name == after)) is None:
                connection.execute(schema.prices.update().where(schema.prices.c.name == before), {"name": after})
            connection.execute(former_names.delete().where(former_names.c.name.in_((before, after))))
            connection.execute(former_names.update().where(former_names.c.machine == before), {"machine": after})
            connection.execute(former_names.insert(), {"name": before, "machine": after})
    return renamed


def _refuse_if_measuring(connection: sa.Connection, machine: sa.Row[Any]) -> None:
    query = sa.select(*STATUS_COLUMNS).join(run_machines).where(run_machines.c.machine_id == machine.id)
    for run in connection.execute(query.where(schema.runs.c.status == RUNNING)).all():
        if status_of(run) == RUNNING:
            raise InputError(f"run {run.id} is measuring {machine.name}; rename it when that has ended")


def _merge(connection: sa.Connection, old: sa.Row[Any], new: sa.Row[Any]) -> None:
    runs_of_each = [sa.select(run_machines.c.run_id).where(run_machines.c.machine_id == one.id) for one in (old, new)]
    shared_run = connection.scalar(sa.intersect(*runs_of_each))
    if shared_run is not None:
        raise InputError(f"{old.name} and {new.name} are both in run {shared_run}, so they are not one host")
    for table in (schema.results, run_machines):
        connection.execute(table.update().where(table.c.machine_id == old.id), {"machine_id": new.id})
    series.rebuild(connection, [old.id, new.id])
    connection.execute(machines.delete().where(machines.c.id == old.id))
    if (old.last_seen or "") > (new.last_seen or ""):
        facts = {name: value for name, value in old._asdict().items() if name not in ("id", "name")}
        connection.execute(machines.update().where(machines.c.id == new.id), facts)
