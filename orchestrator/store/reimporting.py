"""When what is imported is partly here already."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.model.transfer import Incoming, Row
from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.scope import among
from kernelfleet.workers.model.records import Result


def _facts(run: Row) -> Row:
    known = {"commit": run.get("git_commit"), "branch": run.get("git_branch")}
    return {name: value for name, value in known.items() if value} | {f"label {k}": v for k, v in run["labels"].items()}


def _conflict(old: Row, new: Row) -> str | None:
    return next((name for name, value in new.items() if old.get(name, value) != value), None)


def without_repeats(
    connection: sa.Connection, batch: Sequence[Incoming], machine_id: Callable[[str], int]
) -> list[Incoming]:
    """Less each result that is stored with the same time and value, in a run that could be the same one."""
    loose = [result for one in batch if one.may_be_stored for result in one.results]
    if not loose:
        return list(batch)
    table, times = schema.results, [result.measured_at for result in loose]
    query = sa.select(table.c.machine_id, schema.cases.c.key, *table.c["variant", "device", "measured_at", "median_ns"])
    query = query.add_columns(*schema.runs.c["git_commit", "git_branch", "labels"]).select_from(
        table.join(schema.cases).join(schema.runs)
    )
    hosts = among(table.c.machine_id, {machine_id(result.machine) for result in loose})
    stored = connection.execute(query.where(hosts, table.c.measured_at.between(min(times), max(times))))
    runs = defaultdict(list)
    for row in stored:
        runs[row[:-3]].append(_facts(row._asdict()))

    def is_new(r: Result, run: Row) -> bool:
        key = (machine_id(r.machine), r.key[1], r.variant, r.device, r.measured_at, r.median_ns)
        return all(_conflict(other, _facts(run)) for other in runs.get(key, ()))

    kept = []
    for one in batch:
        new = [r for r in one.results if not one.may_be_stored or is_new(r, one.run)]
        kept += [replace(one, results=new)] if new or not one.may_be_stored else []
    return kept


def amend(connection: sa.Connection, heads: Sequence[Row], numbers: dict[str, int]) -> None:
    """Importing a run again may add the commit, branch or labels that it lacked, but not change them."""
    table, by_id = schema.runs, {numbers[head["uid"]]: head for head in heads}
    query = sa.select(*table.c["id", "git_commit", "git_branch", "labels"]).where(among(table.c.id, by_id))
    for row in connection.execute(query).all():
        old, new = _facts(row._asdict()), _facts(by_id[row.id])
        if name := _conflict(old, new):
            raise InputError(f"it is stored already as run {row.id}, whose {name} is {old[name]!r}")
        if given := new.keys() - old.keys():
            head = by_id[row.id]
            changes = {name: head[name] or getattr(row, name) for name in ("git_commit", "git_branch")}
            connection.execute(
                table.update().where(table.c.id == row.id), changes | {"labels": row.labels | head["labels"]}
            )
        if "branch" in given:
            link = schema.run_machines.c
            series.rebuild(connection, sa.select(link.machine_id).where(link.run_id == row.id))
