"""Copying one database's history into another. Runs are known by their uid, so copying again adds only what is new."""

from typing import Any

import sqlalchemy as sa

from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.curating import present_names
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.upserts import add_new, enrol, ids_for, put_results

_BATCH = 2_000
#: Each column that points at another table, with that table and its natural key. Earlier ones come first.
_REFERENCES = {
    "hardware_class_id": (schema.hardware_classes, "key"),
    "environment_id": (schema.environments, "key"),
    "case_id": (schema.cases, "key"),
    "machine_id": (schema.machines, "name"),
}


def copy_history(source: Database, target: Database) -> list[dict[str, Any]]:
    """Each run is one transaction, and takes the target's next number. Returns a row for each."""
    ids: dict[str, dict[int, int]] = {}

    def translated(row: sa.Row[Any], **changes: Any) -> dict[str, Any]:
        values = {name: value for name, value in row._asdict().items() if name != "id"}
        return values | {name: ids[name][values[name]] for name in ids if values.get(name) is not None} | changes

    report = []
    with source.reading() as old:
        with target.writing() as new:
            renamed = present_names(new)
            for column, (table, key) in _REFERENCES.items():
                rows = old.execute(sa.select(table)).all()
                keys = {row.id: getattr(row, key) for row in rows}
                if table is schema.machines:
                    keys = {number: renamed.get(name, name) for number, name in keys.items()}
                found = ids_for(new, table, key, [translated(row, **{key: keys[row.id]}) for row in rows])
                ids[column] = {number: found[value] for number, value in keys.items()}
            for table in (schema.acknowledgements, schema.former_names):
                add_new(new, table, [row._asdict() for row in old.execute(sa.select(table))])
            machines = schema.machines
            for row in old.execute(sa.select(machines).where(machines.c.last_seen.is_not(None))):
                staler = sa.or_(machines.c.last_seen.is_(None), machines.c.last_seen < row.last_seen)
                new.execute(machines.update().where(machines.c.name == row.name, staler), translated(row))
        for run_id in old.scalars(sa.select(schema.runs.c.id).order_by(schema.runs.c.id)).all():
            run = old.execute(sa.select(schema.runs).where(schema.runs.c.id == run_id)).one()
            with target.writing() as new:
                number = ids_for(new, schema.runs, "uid", [translated(run)])[run.uid]
                staler = schema.runs.c.heartbeat_at < run.heartbeat_at
                progress = {name: value for name, value in translated(run).items() if name != "excluded"}
                new.execute(schema.runs.update().where(schema.runs.c.id == number, staler), progress)
                for link in old.execute(sa.select(schema.run_machines).where(schema.run_machines.c.run_id == run_id)):
                    enrol(new, translated(link, run_id=number))
                kept = sa.select(sa.func.count()).where(schema.results.c.run_id == number)
                before = new.execute(kept).scalar_one()
                query = sa.select(schema.results).where(schema.results.c.run_id == run_id).order_by(schema.results.c.id)
                for batch in old.execute(query.execution_options(yield_per=_BATCH)).partitions():
                    put_results(new, [translated(row, run_id=number) for row in batch])
                series.refresh(new, schema.results.c.run_id == number)
                report.append({"source_run": run_id, "run": number, "added": new.execute(kept).scalar_one() - before})
    return report
