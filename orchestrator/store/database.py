"""Opening a database, and transactions on it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.store import location, migrate, schema, sqlite_files

# Without these, a server that vanishes from the network holds a query for a quarter of an hour.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
_SQLITE_BUSY_SECONDS = 60
_BAD_FILE = {
    "SQLITE_NOTADB": "is not a database",
    "SQLITE_CORRUPT": "is a damaged database",
    "SQLITE_READONLY": "cannot be written to",
    "SQLITE_CANTOPEN": "cannot be opened or created",
}


class Database:
    def __init__(self, url: sa.URL, read_only: bool = False) -> None:
        self.url, self.name, self._read_only = url, location.public_name(url), read_only
        #: The projects whose history is read, where "" is that of no project. None reads them all.
        self.projects: tuple[str, ...] | None = None
        #: Is told of each full batch of results that is read from the history, by its size.
        self.on_reading: Callable[[int], None] = lambda _: None
        self._engine = _sqlite_engine(url) if location.is_file(url) else _postgres_engine(url)

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """Open a transaction that sees one snapshot of the database, and blocks no writer."""
        return self._transaction({} if location.is_file(self.url) else {"isolation_level": "REPEATABLE READ"})

    def writing(self) -> AbstractContextManager[sa.Connection]:
        if self._read_only:
            raise InputError(
                f"{self.name} is from an earlier release; any command, such as `kernelfleet runs`, migrates it"
            )
        return self._transaction({"begin": "BEGIN IMMEDIATE"})

    @contextmanager
    def _transaction(self, options: dict[str, Any]) -> Iterator[sa.Connection]:
        try:
            with (
                self._engine.connect() as connection,
                sqlite_files.unchanged(connection.connection.dbapi_connection),
                connection.execution_options(projects=self.projects, **options).begin(),
            ):
                yield connection
        except sa.exc.DBAPIError as error:
            raise self._explain(error.orig) from None
        except self._engine.dialect.loaded_dbapi.Error as error:  # From a bulk load, which bypasses SQLAlchemy.
            raise self._explain(error) from None

    def _explain(self, error: BaseException | None) -> Exception:
        cause = str(error).strip().partition("\n")[0]
        for secret in location.secrets(self.url):
            cause = cause.replace(secret, "***")
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        if code in _BAD_FILE:
            return InputError(f"{self.name} {_BAD_FILE[code]}: {cause}")
        return InfrastructureError(f"the database {self.name} failed: {cause}")

    def share_with_readers(self) -> None:
        """Turn on SQLite's write-ahead log where that is safe, so that readers do not block a writer.

        A failure is ignored: if the file is busy, the other process that is writing to it makes the same switch.
        """
        if location.is_file(self.url):
            mode = sqlite_files.journal_mode_for(Path(str(self.url.database)))
            with suppress(InfrastructureError), self._transaction({"begin": f"PRAGMA journal_mode={mode}"}):
                pass

    def give_back_space(self) -> None:
        """Shrink a SQLite file. If it is busy, later results reuse the space, as they do in PostgreSQL."""
        if location.is_file(self.url):
            with suppress(InfrastructureError), self._transaction({"begin": "VACUUM"}):
                pass

    def close(self) -> None:
        self._engine.dispose()


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    path = Path(str(url.database))
    if sqlite_files.is_in_read_only_folder(path):
        connect = functools.partial(sqlite_files.connect_in_read_only_folder, path, _SQLITE_BUSY_SECONDS)
        engine = sa.create_engine(url, creator=connect, poolclass=sa.NullPool)
    else:
        engine = sa.create_engine(url, connect_args={"timeout": _SQLITE_BUSY_SECONDS, "isolation_level": None})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys=ON")

    # A writer that starts with a plain BEGIN fails at once when it meets another, whatever the timeout.
    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql(connection.get_execution_options().get("begin", "BEGIN")).close()

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    timeouts = {name: value for name, value in _POSTGRES_TIMEOUTS.items() if name not in url.query}
    try:
        # No prepared statements: behind a pooler such as PgBouncer, each transaction may get another session.
        return sa.create_engine(url, connect_args={**timeouts, "prepare_threshold": None}, pool_pre_ping=True)
    except ImportError:
        raise InputError("PostgreSQL needs psycopg: install kernelfleet with its [postgres] extra") from None
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("the hosts and ports in the database URL cannot be read; give each as HOST:PORT") from None


@contextmanager
def open_database(where: str | None = None, *, write: bool = False, read_only: bool = False) -> Iterator[Database]:
    """Open a path or URL, and migrate it if it is from an earlier release. Only ``write`` creates one.

    With ``read_only`` nothing is ever written, so one from an earlier release is refused.
    """
    url = location.locate(where)
    if location.is_file(url):
        _check_path(Path(str(url.database)), write)
    database = Database(url, read_only)
    try:
        with database.reading() as connection:
            found = migrate.revision(connection, database.name)
        if found is None and not write:
            raise InputError(f"{database.name} holds no results yet; `kernelfleet run` makes some")
        if found != migrate.REVISIONS[-1]:
            with database.writing() as connection:
                migrate.upgrade(connection, database.name)
        if write:
            with database.writing() as connection:  # A write that changes nothing, to fail now if it is read-only.
                connection.execute(schema.runs.delete().where(sa.false()))
            database.share_with_readers()
        yield database
    finally:
        database.close()


def _check_path(path: Path, write: bool) -> None:
    if str(path) == ":memory:":
        raise InputError("an in-memory database would lose every result; give a file")
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a database: it is {'a folder' if path.is_dir() else 'not a plain file'}")
        if not path.exists() and not write:
            raise InputError(f"there is no database at {path}; `kernelfleet run` makes one, and --db names another")
        if not path.parent.is_dir():
            raise InputError(f"{path} cannot be created: there is no folder {path.parent}")
        if path.exists() and path.stat().st_size == 1:  # SQLite would take it for an empty database.
            raise InputError(f"{path} is not a database")
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}") from None
