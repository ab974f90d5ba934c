"""Inserts that tolerate a row being there already, in either dialect."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kernelfleet.orchestrator.store import schema

_BATCH, _WORTH_COPYING = 5_000, 200


def insert(connection: sa.Connection, table: sa.Table) -> Any:
    return importlib.import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)


def add_new(connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        connection.execute(insert(connection, table).on_conflict_do_nothing(), rows)


def ids_for(
    connection: sa.Connection, table: sa.Table, key: str, rows: Sequence[dict[str, Any]], in_order: bool = False
) -> dict[str, int]:
    """The id of each row by its unique key, adding those that are new. ``in_order`` numbers them as they come."""
    by_key = {row[key]: row for row in rows}

    def look_up(keys: list[str]) -> dict[str, int]:
        batches = (keys[start : start + _BATCH] for start in range(0, len(keys), _BATCH))
        queries = (sa.select(table.c[key], table.c.id).where(table.c[key].in_(batch)) for batch in batches)
        return {row[0]: row[1] for query in queries for row in connection.execute(query)}

    ids = look_up(list(by_key))
    # Else in one order everywhere, so that two writers cannot deadlock.
    if new := [one for one in (by_key if in_order else sorted(by_key)) if one not in ids]:
        add_new(connection, table, [by_key[one] for one in new])
        ids |= look_up(new)
    return ids


def put_results(connection: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
    """A result is stored once. Only a lost one is ever replaced. Every row has the same keys, in the same order.

    This goes straight to the driver, because binding forty columns through Core takes longer than storing them.
    """
    names, dialect = list(rows[0]), connection.dialect
    values = [list(row.values()) for row in rows]
    for index, name in enumerate(names):
        kind = schema.results.c[name].type
        # psycopg takes our types' own values. SQLite needs a time spelt as SQLAlchemy spells it.
        if isinstance(kind, sa.TypeDecorator):
            convert: Any = functools.partial(kind.process_bind_param, dialect=dialect)
            if dialect.name == "sqlite":
                convert = kind.dialect_impl(dialect).bind_processor(dialect)
            for row in values:
                row[index] = convert(row[index])
    columns = ", ".join(names)
    replaced = ", ".join(f"{name} = excluded.{name}" for name in names if name not in schema.RESULT_KEY)
    conflict = f"ON CONFLICT ({', '.join(schema.RESULT_KEY)}) DO UPDATE SET {replaced} WHERE results.status = 'lost'"
    if dialect.name == "postgresql" and len(rows) >= _WORTH_COPYING:
        connection.exec_driver_sql(f"CREATE TEMPORARY TABLE incoming AS SELECT {columns} FROM results WITH NO DATA")
        cursor: Any = connection.connection.cursor()
        with cursor, cursor.copy("COPY incoming FROM STDIN") as copy:
            for row in values:
                copy.write_row(row)
        connection.exec_driver_sql(f"INSERT INTO results ({columns}) SELECT * FROM incoming {conflict}")
        connection.exec_driver_sql("DROP TABLE incoming")
    else:
        marks = ", ".join(["?" if dialect.name == "sqlite" else "%s"] * len(names))
        connection.exec_driver_sql(
            f"INSERT INTO results ({columns}) VALUES ({marks}) {conflict}", list(map(tuple, values))
        )


def enrol(connection: sa.Connection, row: dict[str, Any]) -> None:
    """Add a machine to a run. If it is there already, a row that describes it replaces the description."""
    statement = insert(connection, schema.run_machines)
    if row.get("hardware"):
        replaced = {name: statement.excluded[name] for name in row}
        connection.execute(statement.on_conflict_do_update(index_elements=["run_id", "machine_id"], set_=replaced), row)
    else:
        connection.execute(statement.on_conflict_do_nothing(), row)
