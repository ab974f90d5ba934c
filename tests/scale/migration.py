"""Migrate the million-result database of ``history.py``, kill a migration, and time the queries of both releases.

    python tests/scale/migration.py OLD_CHECKOUT sqlite|postgresql NIGHTS

OLD_CHECKOUT is a checkout of the last release, which fills the database. The migrated copy is given three measures for
each result before it is timed.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import sqlalchemy as sa
from support.commands import KERNELFLEET, ROOT
from support.postgres import Postgres

from kernelfleet.orchestrator.store import Database, location, migrate

#: The old checkout dates its made-up results in the future, where they would now be left out.
FILL = """
import history, sys, support.histories as made
day = made.day
made.day = lambda index: day(index - 4018)
history.load(sys.argv[1], history.made_up(int(sys.argv[2])))
"""
QUERIES = {
    "one series": ["history", "--machine", "host-007", "-k", "op[n=7]/v", "--format", "json"],
    "the latest of every series": ["history", "--latest", "--format", "json"],
    "fastest": ["fastest", "--format", "json"],
    "compare": ["compare", "run:98", "run:99", "--machine", "host-00*", "--format", "json"],
    "regressions": ["regressions", "--format", "json"],
}
#: How many rows each query gave, which must be the same in both releases.
ROWS = {}
MEASURES = {
    "peak_memory": {"value": 104857600, "unit": "bytes", "better": "lower"},
    "error": {"value": 5.008178833003708e-06, "unit": "", "better": "lower", "floor": 1.1920928955078125e-07},
    "code_size": {"value": 2453, "unit": "bytes", "better": "lower"},
}


def environment(checkout):
    """As installed, each release has its bytecode."""
    return os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPATH": os.pathsep.join(f"{checkout}/{part}" for part in (".typing", "tests", "tests/scale")),
    }


def execute(where, statement, **values):
    with closing(Database(location.locate(where))) as database, database.writing() as connection:
        connection.execute(sa.text(statement), values)


def contents(where, columns=None):
    """Return the database's revision, each table's columns, and a hash of those columns' values."""
    with closing(Database(location.locate(where))) as database, database.reading() as connection:
        inspector = sa.inspect(connection)
        names = set(inspector.get_table_names()) - {migrate.VERSION_TABLE, "former_hashes"}
        columns = columns or {name: [column["name"] for column in inspector.get_columns(name)] for name in names}
        hashes = {}
        for name, its in columns.items():
            query = sa.select(sa.table(name, *map(sa.column, its))).execution_options(yield_per=10_000)
            hashes[name] = sum(hash(repr(tuple(row))) for row in connection.execute(query))
        return migrate.revision(connection, where), columns, hashes


def seconds(checkout, where, arguments):
    start = time.perf_counter()
    done = subprocess.run([*KERNELFLEET, *arguments, "--db", where], env=environment(checkout), capture_output=True)
    assert done.returncode in (0, 1, 3), done.stderr
    taken = time.perf_counter() - start
    assert ROWS.setdefault(str(arguments[:2]), len(done.stdout.splitlines())) == len(done.stdout.splitlines()), (
        arguments
    )
    return taken


def kill_a_migration(where):
    """Kill the process just before it would commit, when every change has been made."""
    script = (
        "import os, sys; from kernelfleet.orchestrator.store import migrate, open_database; upgrade = migrate.upgrade;"
        "migrate.upgrade = lambda *given: (upgrade(*given), os.kill(os.getpid(), 9));"
        "open_database(sys.argv[1]).__enter__()"
    )
    assert subprocess.run([sys.executable, "-c", script, where]).returncode == -9


def main(old_checkout, kind, nights):
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Postgres()) if kind == "postgresql" else None
        old = server.new_database() if server else "old.db"
        subprocess.run([sys.executable, "-c", FILL, old, nights], env=environment(old_checkout), check=True)
        if server:
            new = f"{old}_new"
            with sa.create_engine(
                location.locate(server.new_database()), isolation_level="AUTOCOMMIT"
            ).connect() as admin:
                admin.exec_driver_sql(f"CREATE DATABASE {new.rpartition('/')[2]} TEMPLATE {old.rpartition('/')[2]}")
        else:
            new = shutil.copy(old, "new.db")
        revision, columns, hashes = contents(old)
        kill_a_migration(new)
        print("after a killed migration, the revision is", revision_of(new), "and was", revision)
        print(f"migrating takes {seconds(ROOT, new, ['runs', '--limit', '1']):.1f} s", flush=True)
        print("every value is kept:", contents(new, columns)[2] == hashes, flush=True)
        execute(new, "UPDATE results SET measures = :text", text=json.dumps(MEASURES))
        for where in (old, new):  # As if each had been written in one go.
            with sa.create_engine(location.locate(where), isolation_level="AUTOCOMMIT").connect() as connection:
                connection.exec_driver_sql("VACUUM FULL ANALYZE" if server else "VACUUM")
        for name, arguments in QUERIES.items():
            of_time = [*arguments, "--measure", "time"]
            pairs = [
                (seconds(old_checkout, old, arguments), seconds(ROOT, new, of_time))
                for _ in range(3 if name == "regressions" else 7)
            ]
            before, after = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{name}: {before:.2f} s, then {after:.2f} s; {statistics.median(b / a for a, b in pairs):.2f}",
                flush=True,
            )
        print(f"regressions on all measures: {seconds(ROOT, new, QUERIES['regressions']):.1f} s")


def revision_of(where):
    with closing(Database(location.locate(where))) as database, database.reading() as connection:
        return migrate.revision(connection, where)


if __name__ == "__main__":
    main(*sys.argv[1:])
