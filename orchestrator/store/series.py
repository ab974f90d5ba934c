"""The table of series, which points at each series' newest result so that finding it takes no scan."""

from typing import Any

import sqlalchemy as sa

from kernelfleet.orchestrator.store.schema import (
    BRANCH,
    HISTORY_ORDER,
    IN_HISTORY,
    SERIES_KEY,
    results,
    run_machines,
    runs,
    series,
)
from kernelfleet.orchestrator.store.scope import among
from kernelfleet.orchestrator.store.upserts import insert

_POINTER = ("timed", "history_time", "measured_at", "result_id")


def refresh(connection: sa.Connection, new: sa.ColumnElement[bool]) -> None:
    """Point each series at the newest of the results that the condition ``new`` selects, if that one is newer.

    A timed result always counts as newer than one with no time. The call is safe to repeat.
    """
    key = [*results.c[SERIES_KEY[:-2]], BRANCH, runs.c.project]
    order = [results.c.median_ns.is_not(None), *HISTORY_ORDER]
    place = sa.func.row_number().over(partition_by=key, order_by=[column.desc() for column in order])
    pointer = [column.label(name) for name, column in zip(_POINTER, order, strict=True)]
    found = sa.select(*key, *pointer, place.label("place")).select_from(results.join(runs))
    ranked = found.where(new, IN_HISTORY, results.c.status != "lost").subquery()
    # Rows are written in one order everywhere, so that two writers cannot deadlock.
    newest = sa.select(*ranked.c[SERIES_KEY + _POINTER]).where(ranked.c.place == 1).order_by(*ranked.c[SERIES_KEY])
    statement = insert(connection, series).from_select(SERIES_KEY + _POINTER, newest)
    offered = {name: statement.excluded[name] for name in _POINTER}
    is_newer = sa.tuple_(*offered.values()) > sa.tuple_(*series.c[_POINTER])
    connection.execute(statement.on_conflict_do_update(index_elements=SERIES_KEY, set_=offered, where=is_newer))


def rebuild(connection: sa.Connection, machines: Any) -> None:
    """Derive some machines' pointers again, after results have left the history or moved within it.

    ``machines`` is a list of ids, or a query for them.
    """
    connection.execute(series.delete().where(series.c.machine_id.in_(machines)))
    refresh(connection, results.c.machine_id.in_(machines))


def share_commit_times(connection: sa.Connection) -> None:
    """Give a commit's time to every run of that commit that lacks it. Call this after storing runs.

    Without it, a run that does not know its commit's time would seem newer than later runs of the same commit.
    """
    known = sa.select(runs.c.git_commit, sa.func.min(runs.c.committed_at).label("committed_at"))
    times = known.where(runs.c.committed_at.is_not(None)).group_by(runs.c.git_commit).subquery()
    lacking = sa.select(runs.c.id, times.c.committed_at).join(times, times.c.git_commit == runs.c.git_commit)
    changed = connection.execute(lacking.where(runs.c.committed_at.is_(None))).all()
    for run_id, committed_at in changed:
        connection.execute(runs.update().where(runs.c.id == run_id), {"committed_at": committed_at})
    if changed:
        its_runs = among(run_machines.c.run_id, [run_id for run_id, _ in changed])
        rebuild(connection, sa.select(run_machines.c.machine_id).where(its_runs))
