"""Keeping the table of series in step with the results, so that the latest of each is a look-up and not a scan."""

from typing import Any

import sqlalchemy as sa

from kernelfleet.orchestrator.store.schema import IN_HISTORY, SERIES_KEY, results, runs, series
from kernelfleet.orchestrator.store.upserts import insert


def refresh(connection: sa.Connection, new: sa.ColumnElement[bool]) -> None:
    """Take some results into account. It is safe to repeat."""
    timed = results.c.median_ns.is_not(None)
    key = [*(results.c[name] for name in SERIES_KEY[:-1]), sa.func.coalesce(runs.c.git_branch, "").label("branch")]
    place = sa.func.row_number().over(
        partition_by=key, order_by=[timed.desc(), results.c.measured_at.desc(), results.c.id.desc()]
    )
    found = sa.select(
        *key, results.c.id.label("result_id"), timed.label("timed"), results.c.measured_at, place.label("place")
    )
    ranked = found.join(runs).where(new, IN_HISTORY, results.c.status != "lost").subquery()
    # In one order everywhere, so that two writers cannot deadlock.
    newest = sa.select(*ranked.c[tuple(series.c.keys())]).where(ranked.c.place == 1).order_by(*ranked.c[SERIES_KEY])
    statement = insert(connection, series).from_select(series.c.keys(), newest)

    def rank(columns: Any) -> Any:
        return sa.tuple_(columns.timed, columns.measured_at, columns.result_id)

    changes = {name: statement.excluded[name] for name in ("result_id", "timed", "measured_at")}
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=SERIES_KEY, set_=changes, where=rank(statement.excluded) > rank(series.c)
        )
    )


def rebuild(connection: sa.Connection, machines: Any) -> None:
    """After results have left the history of some machines, given as ids or as a query for them."""
    connection.execute(series.delete().where(series.c.machine_id.in_(machines)))
    refresh(connection, results.c.machine_id.in_(machines))
