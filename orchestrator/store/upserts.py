"""Inserts that tolerate a row being there already, in either dialect."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from kernelfleet.orchestrator.store import schema

_BATCH = 5_000


def insert(connection: sa.Connection, table: sa.Table) -> Any:
    return (postgresql.insert if connection.dialect.name == "postgresql" else sqlite.insert)(table)


def ids_for(connection: sa.Connection, table: sa.Table, key: str, rows: Sequence[dict[str, Any]]) -> dict[str, int]:
    """The id of each row by its unique key, adding those that are new."""
    by_key = {row[key]: row for row in rows}

    def look_up(keys: list[str]) -> dict[str, int]:
        batches = (keys[start : start + _BATCH] for start in range(0, len(keys), _BATCH))
        queries = (sa.select(table.c[key], table.c.id).where(table.c[key].in_(batch)) for batch in batches)
        return {row[0]: row[1] for query in queries for row in connection.execute(query)}

    ids = look_up(list(by_key))
    # In one order everywhere, so that two writers cannot deadlock.
    if new := sorted(by_key.keys() - ids.keys()):
        connection.execute(insert(connection, table).on_conflict_do_nothing(), [by_key[one] for one in new])
        ids |= look_up(new)
    return ids


def put_results(connection: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
    """A result is stored once. Only a lost one is ever replaced."""
    statement = insert(connection, schema.results)
    replaced = {name: statement.excluded[name] for name in rows[0] if name not in schema.RESULT_KEY}
    lost = schema.results.c.status == "lost"
    connection.execute(
        statement.on_conflict_do_update(index_elements=schema.RESULT_KEY, set_=replaced, where=lost), rows
    )


def enrol(connection: sa.Connection, row: dict[str, Any]) -> None:
    """Add a machine to a run. If it is there already, a row that describes it replaces the description."""
    statement = insert(connection, schema.run_machines)
    if row.get("hardware"):
        replaced = {name: statement.excluded[name] for name in row}
        connection.execute(statement.on_conflict_do_update(index_elements=["run_id", "machine_id"], set_=replaced), row)
    else:
        connection.execute(statement.on_conflict_do_nothing(), row)
