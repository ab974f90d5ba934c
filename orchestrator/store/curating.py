"""Looking after a history: excluding a run, renaming a machine, acknowledging a change. No result is deleted."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.runs import RUNNING, status_of
from kernelfleet.orchestrator.store.upserts import add_new

_machines, _link, _notes, _former = schema.machines, schema.run_machines, schema.acknowledgements, schema.former_names


def exclude(database: Database, run_ids: Sequence[int], reason: str | None) -> None:
    """With no reason, the runs count again."""
    with database.writing() as connection:
        connection.execute(schema.runs.update().where(schema.runs.c.id.in_(run_ids)), {"excluded": reason})
        series.rebuild(connection, sa.select(_link.c.machine_id).where(_link.c.run_id.in_(run_ids)))


def rename(database: Database, old: str, new: str) -> dict[str, str]:
    """Join the history of ``old`` to that of ``new``, with that of its ISA caps. Returns what became what."""
    with database.writing() as connection:
        rows = {row.name: row for row in connection.execute(sa.select(_machines))}
        renamed = {name: new + name[len(old) :] for name in rows if name == old or name.startswith(f"{old}+")}
        if not renamed:
            raise unknown("machine", old, rows)
        if old == new or renamed.keys() & renamed.values():
            raise InputError(f"the new name must differ from {old!r} and from its caps")
        for before, after in renamed.items():
            _refuse_if_measuring(connection, rows[before])
            if after in rows:
                _merge(connection, rows[before], rows[after])
            else:
                connection.execute(_machines.update().where(_machines.c.name == before), {"name": after})
            notes = connection.execute(_notes.delete().where(_notes.c.machine == before).returning(_notes)).all()
            add_new(connection, _notes, [note._asdict() | {"machine": after} for note in notes])
            connection.execute(_former.delete().where(_former.c.name.in_((before, after))))
            connection.execute(_former.update().where(_former.c.machine == before), {"machine": after})
            connection.execute(_former.insert(), {"name": before, "machine": after})
    return renamed


def _refuse_if_measuring(connection: sa.Connection, machine: Any) -> None:
    runs = schema.runs.c
    query = sa.select(runs.id, runs.status, runs.driver, runs.heartbeat_at).join(_link)
    for run in connection.execute(query.where(_link.c.machine_id == machine.id, runs.status == RUNNING)).all():
        if status_of(run) == RUNNING:
            raise InputError(f"run {run.id} is measuring {machine.name}; rename it when that has ended")


def _merge(connection: sa.Connection, old: Any, new: Any) -> None:
    runs_of = [sa.select(_link.c.run_id).where(_link.c.machine_id == machine.id) for machine in (old, new)]
    if (both := connection.scalar(sa.intersect(*runs_of))) is not None:
        raise InputError(f"{old.name} and {new.name} are both in run {both}, so they are not one host")
    for table in (schema.results, _link):
        connection.execute(table.update().where(table.c.machine_id == old.id), {"machine_id": new.id})
    series.rebuild(connection, [old.id, new.id])
    connection.execute(_machines.delete().where(_machines.c.id == old.id))
    if (old.last_seen or "") > (new.last_seen or ""):
        facts = {name: value for name, value in old._asdict().items() if name not in ("id", "name")}
        connection.execute(_machines.update().where(_machines.c.id == new.id), facts)


def present_names(connection: sa.Connection) -> dict[str, str]:
    """By former name, unless a machine has taken that name since."""
    query = sa.select(_former).where(_former.c.name.not_in(sa.select(_machines.c.name)))
    return {row.name: row.machine for row in connection.execute(query)}


def replace_acknowledgements(database: Database, old: Sequence[dict[str, Any]], new: Sequence[dict[str, Any]]) -> None:
    with database.writing() as connection:
        for row in old:
            connection.execute(_notes.delete().where(*(key == row[key.name] for key in _notes.primary_key)))
        add_new(connection, _notes, new)


def acknowledgements(database: Database) -> list[dict[str, Any]]:
    with database.reading() as connection:
        return [row._asdict() for row in connection.execute(sa.select(_notes))]
