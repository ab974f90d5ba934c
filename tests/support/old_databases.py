"""Databases as an earlier release left them."""

import sqlite3
from contextlib import closing

from alembic import command, config

from kernelfleet.orchestrator.store import Database, location, migrate

_PARENTS_FIRST = ("hardware_classes", "environments", "machines", "runs", "cases")


def tables(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        names = [row[0] for row in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {
            n: list(map(dict, connection.execute(f"SELECT * FROM {n}"))) for n in names if n != migrate.VERSION_TABLE
        }


def copy_to_postgresql(path, revision, url):
    """Give a new PostgreSQL database the schema ``revision``, and the rows of a SQLite file that has that schema."""
    old = tables(path)
    with closing(Database(location.locate(url))) as database, database.writing() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(migrate._SCRIPTS))
        command.upgrade(settings, revision)
        connection.exec_driver_sql("SET LOCAL timezone = 'UTC'")
        for name in dict.fromkeys((*_PARENTS_FIRST, *old)):
            for row in old[name]:
                values = tuple(v if v is None or isinstance(v, bytes) else str(v) for v in row.values())
                columns, marks = ", ".join(f'"{column}"' for column in row), ", ".join(["%s"] * len(row))
                connection.exec_driver_sql(f"INSERT INTO {name} ({columns}) VALUES ({marks})", values)
        for name in (*_PARENTS_FIRST, "results"):
            connection.exec_driver_sql(f"SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}")
