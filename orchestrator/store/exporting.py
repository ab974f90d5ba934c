"""Everything in a database, as the items that `importing` takes."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import sqlalchemy as sa

from kernelfleet.orchestrator.model.transfer import LOOSE, RUN_COLUMNS, Incoming, Item, Loose, Seen
from kernelfleet.orchestrator.store import reading, schema
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import machines, results, run_machines, runs
from kernelfleet.workers.model.records import Hardware, Machine

_STRETCH = 2_000


def read_all(database: Database, run_id: int | None = None, names: Collection[str] = ()) -> Iterator[Item]:
    """As of one moment. With a run or machines named, only those, and nothing that belongs to no run."""
    chosen = machines.c.name.in_(names) if names else sa.true()
    with database.reading() as connection:
        classes, environments = (
            {row.id: row.facts for row in connection.execute(sa.select(table))}
            for table in (schema.hardware_classes, schema.environments)
        )

        def described(row: sa.Row) -> Machine | None:
            return row.hardware and Machine(row.name, Hardware(**row.hardware), environments[row.environment_id])

        for number in [run_id] if run_id else connection.scalars(sa.select(runs.c.id).order_by(runs.c.id)).all():
            run = connection.execute(sa.select(*runs.c[tuple(RUN_COLUMNS)]).where(runs.c.id == number)).one()
            members = (
                sa.select(run_machines, machines.c.name).join(machines).where(run_machines.c.run_id == number, chosen)
            )
            links = {row.name: row for row in connection.execute(members.order_by(machines.c.name))}
            if names and not links:
                continue
            head = Incoming(run._asdict(), {name: described(link) for name, link in links.items()})
            yield head
            query = reading.select_results().where(results.c.run_id == number, chosen).order_by(results.c.id)
            query = query.add_columns(results.c.hardware_class_id, results.c.environment_id)
            for rows in connection.execute(query.execution_options(yield_per=_STRETCH)).partitions():
                settings = {
                    position: (classes.get(row.hardware_class_id), environments.get(row.environment_id))
                    for position, row in enumerate(rows)
                    if row[-2:] != (links[row.machine].hardware_class_id, links[row.machine].environment_id)
                }
                yield replace(head, results=list(map(reading.result_of, rows)), settings=settings)  # type: ignore[arg-type]
        if run_id is None and not names:
            for row in connection.execute(sa.select(machines).order_by(machines.c.name)).all():
                if machine := described(row):
                    yield Seen(machine, row.last_seen)
            for kind, table in LOOSE.items():
                for row in connection.execute(sa.select(table).order_by(*table.primary_key)).all():
                    yield Loose(kind, row._asdict())
