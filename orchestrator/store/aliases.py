"""Series under other names: renaming them, and leading imported results to a series' present name."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.model.runs import RUNNING
from kernelfleet.orchestrator.model.transfer import Incoming, SeriesAlias, alias_key
from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.runs import STATUS_COLUMNS, status_of
from kernelfleet.orchestrator.store.schema import cases, results, runs, series_aliases
from kernelfleet.orchestrator.store.scope import among, in_project
from kernelfleet.orchestrator.store.upserts import add_new, ids_for
from kernelfleet.workers.model.records import Result, case_key, now


class VariantOfCase(NamedTuple):
    """What a series is named by, on every machine and branch."""

    benchmark: str
    params: Params
    variant: str

    @property
    def case_key(self) -> str:
        return case_key(self.benchmark, self.params)

    def __str__(self) -> str:
        return f"{case_id(self.benchmark, self.params)}/{self.variant}"


def stored_names(database: Database) -> list[VariantOfCase]:
    """Return each variant of each case that has a result in any run."""
    named = sa.select(results.c.case_id, results.c.variant).join(runs).where(in_project(database)).distinct().subquery()
    query = sa.select(cases.c.benchmark, cases.c.params, named.c.variant).join(named, named.c.case_id == cases.c.id)
    with database.reading() as connection:
        return [VariantOfCase(*row) for row in connection.execute(query.order_by(cases.c.id, named.c.variant))]


def rename(database: Database, changes: Sequence[tuple[VariantOfCase, VariantOfCase]]) -> list[int]:
    """Move the results of each old name to its new one, all or none. Return how many each had."""
    with database.writing() as connection:
        for run in connection.execute(sa.select(*STATUS_COLUMNS).where(runs.c.status == RUNNING)).all():
            if status_of(run) == RUNNING:
                raise InputError(f"run {run.id} is measuring; rename series when it has ended")
        names = [name for change in changes for name in change]
        rows = [{"key": name.case_key, "benchmark": name.benchmark, "params": name.params} for name in names]
        ids = ids_for(connection, cases, "key", rows)
        moved = [_move(connection, old, new, ids) for old, new in changes]
        connection.execute(schema.series.delete().where(among(schema.series.c.case_id, ids.values())))
        series.refresh(connection, among(results.c.case_id, ids.values()))
        is_used = sa.exists().where(results.c.case_id == cases.c.id)
        connection.execute(cases.delete().where(among(cases.c.id, ids.values()), ~is_used))
    return moved


def _move(connection: sa.Connection, old: VariantOfCase, new: VariantOfCase, case_ids: Mapping[str, int]) -> int:
    is_old, is_new = (
        (results.c.case_id == case_ids[one.case_key]) & (results.c.variant == one.variant) for one in (old, new)
    )
    in_runs = results.c.run_id.in_(sa.select(runs.c.id).where(in_project(connection)))
    is_old, is_new = is_old & in_runs, is_new & in_runs
    places = sa.select(*results.c["run_id", "machine_id", "device"])
    if shared_run := connection.scalar(sa.intersect(places.where(is_old), places.where(is_new))):
        raise InputError(f"{old} and {new} are both in run {shared_run}, so they are not one series")
    moved = connection.execute(
        results.update().where(is_old), {"case_id": case_ids[new.case_key], "variant": new.variant}
    )
    for table in (schema.acknowledgements, schema.notices, series_aliases):
        is_its = [table.c.case_key == old.case_key, table.c.variant == old.variant]
        is_its += [in_project(connection, table.c.project)] if "project" in table.c else []
        its_rows = connection.execute(sa.select(table).where(*is_its)).all()
        connection.execute(table.delete().where(*is_its))
        add_new(
            connection, table, [row._asdict() | {"case_key": new.case_key, "variant": new.variant} for row in its_rows]
        )
    # An alias holds for every project's imports, so there is none while another project keeps the old name.
    if (
        connection.scalar(
            sa.select(results.c.id)
            .where(results.c.case_id == case_ids[old.case_key], results.c.variant == old.variant)
            .limit(1)
        )
        is None
    ):
        alias = SeriesAlias(alias_key(old.case_key, old.variant), "", now(), new.case_key, new.variant)
        add_new(connection, series_aliases, [alias._asdict()])
    return moved.rowcount


def applied_to(
    connection: sa.Connection, batch: Sequence[Incoming], machine_names: Mapping[str, str]
) -> list[Incoming]:
    """Give imported results the names that aliases lead to. ``machine_names`` has each machine's name here."""
    by_name: dict[str, list[sa.Row[Any]]] = defaultdict(list)
    query = sa.select(series_aliases, cases.c.benchmark, cases.c.params).join(
        cases, cases.c.key == series_aliases.c.case_key
    )
    # One machine's alias goes before one for all, and an earlier renaming before a later one.
    for alias in connection.execute(query.order_by(series_aliases.c.machine.desc(), series_aliases.c.until)):
        by_name[alias.name].append(alias)
    if not by_name:
        return list(batch)

    def renamed(result: Result, is_foreign: bool) -> Result:
        for alias in by_name.get(alias_key(result.key[1], result.variant), ()):
            is_in_time = result.measured_at <= alias.until if alias.until else is_foreign
            if is_in_time and alias.machine in ("", machine_names[result.machine]):
                return replace(result, benchmark=alias.benchmark, params=alias.params, variant=alias.variant)
        return result

    return [replace(one, results=[renamed(result, one.is_foreign) for result in one.results]) for one in batch]
