"""Inserts that tolerate a row being there already, in either dialect."""

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from kernelfleet.orchestrator.store import schema

_KEYS_PER_QUERY = 5_000
#: From this many rows, PostgreSQL's COPY is faster than INSERT.
_WORTH_COPYING = 200


def insert(connection: sa.Connection, table: sa.Table) -> Any:
    """Return the dialect's own INSERT, which has ON CONFLICT."""
    return importlib.import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)


def add_new(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert the rows whose keys are not stored yet."""
    if rows:
        connection.execute(insert(connection, table).on_conflict_do_nothing(), rows)


def stored_ids(connection: sa.Connection, table: sa.Table, key: str, values: Sequence[str]) -> dict[str, int]:
    """Return the id of each row whose unique column ``key`` holds one of these values."""
    ids = {}
    for start in range(0, len(values), _KEYS_PER_QUERY):
        query = sa.select(table.c[key], table.c.id).where(table.c[key].in_(values[start : start + _KEYS_PER_QUERY]))
        ids.update({value: number for value, number in connection.execute(query)})  # noqa: C416
    return ids


def ids_for(
    connection: sa.Connection, table: sa.Table, key: str, rows: Sequence[Mapping[str, Any]], in_order: bool = False
) -> dict[str, int]:
    """Return each row's id by its unique key, adding the rows that are new. ``in_order`` numbers them as they come."""
    by_key = {row[key]: row for row in rows}
    ids = stored_ids(connection, table, key, list(by_key))
    new = [value for value in by_key if value not in ids]
    if not in_order:
        new.sort()  # Rows are written in one order everywhere, so that two writers cannot deadlock.
    add_new(connection, table, [by_key[value] for value in new])
    return ids | stored_ids(connection, table, key, new)


def upsert_results(connection: sa.Connection, names: Sequence[str], rows: Sequence[list[Any]]) -> None:
    """Insert rows of results, replacing only those that are lost. The rows are changed in place.

    This goes straight to the driver, because binding forty columns through Core takes longer than storing them.
    """
    _convert_for_driver(connection.dialect, names, rows)
    columns = ", ".join(names)
    replaced = ", ".join(f"{name} = excluded.{name}" for name in names if name not in schema.RESULT_KEY)
    conflict = f"ON CONFLICT ({', '.join(schema.RESULT_KEY)}) DO UPDATE SET {replaced} WHERE results.status = 'lost'"
    if connection.dialect.name == "postgresql" and len(rows) >= _WORTH_COPYING:
        connection.exec_driver_sql(f"CREATE TEMPORARY TABLE incoming AS SELECT {columns} FROM results WITH NO DATA")
        cursor: Any = connection.connection.cursor()
        with cursor, cursor.copy("COPY incoming FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        connection.exec_driver_sql(f"INSERT INTO results ({columns}) SELECT * FROM incoming {conflict}")
        connection.exec_driver_sql("DROP TABLE incoming")
    else:
        marks = ", ".join(["?" if connection.dialect.name == "sqlite" else "%s"] * len(names))
        statement = f"INSERT INTO results ({columns}) VALUES ({marks}) {conflict}"
        connection.exec_driver_sql(statement, list(map(tuple, rows)))


def _convert_for_driver(dialect: sa.Dialect, names: Sequence[str], rows: Sequence[list[Any]]) -> None:
    """Convert the values of our own column types, as SQLAlchemy would have."""
    for index, name in enumerate(names):
        kind = schema.results.c[name].type
        if not isinstance(kind, sa.TypeDecorator):
            continue
        # psycopg takes our types' own values. SQLite needs a time spelt as SQLAlchemy spells it.
        convert: Any = functools.partial(kind.process_bind_param, dialect=dialect)
        if dialect.name == "sqlite":
            convert = kind.dialect_impl(dialect).bind_processor(dialect)
        if isinstance(kind, schema.Moment):
            convert = functools.cache(convert)  # The results of an imported run share one time.
        for row in rows:
            row[index] = convert(row[index])
