"""Open the database that the other services work on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelfleet.orchestrator.fleet.connection import job_settings
from kernelfleet.orchestrator.services import projects
from kernelfleet.orchestrator.store import Database, location, open_database, run_lists

__all__ = [
    "Database",
    "change_stamp",
    "connect",
    "connect_whole",
    "for_child_process",
    "for_job",
    "name_from_anywhere",
    "name_to_show",
]


@contextmanager
def connect(
    where: str | None = None,
    write: bool = False,
    read_only: bool = False,
    project: str | None = None,
    for_gate: bool = False,
) -> Iterator[Database]:
    """Open a path or a URL, or else the default. Only ``write`` creates a database, and ``read_only`` never writes.

    Without ``write``, what is read is narrowed to a project, as `projects.choose` says.
    """
    if write and job_settings():
        location.outlasting_a_job(where)
    with open_database(where, write=write, read_only=read_only) as database:
        if not write:
            projects.choose(database, project, for_gate)
        yield database


@contextmanager
def connect_whole(where: str | None) -> Iterator[Database]:
    """Open a database for a command that covers every project wherever it is run, unless one is named."""
    with connect(where, project=projects.chosen_name() or projects.EVERY_PROJECT) as database:
        database.projects = database.projects and database.projects[:1]
        yield database


def change_stamp(database: Database) -> str:
    """Return a token that changes whenever a cached analysis of the history may be out of date."""
    return run_lists.stamp(database)


def name_to_show(where: str | None) -> str | None:
    """Return a ``--db`` option without its password, or None if none was given."""
    return location.public_name(location.locate(where)) if where else None


def name_from_anywhere(database: Database) -> str:
    """Return a database's location without its password, for a command that may be run in another folder."""
    return str(Path(database.name).absolute()) if location.is_file(database.url) else database.name


def for_child_process(where: str | None) -> str:
    """Return a database's location with its password, to be passed in a variable and never on a command line."""
    url = location.locate(where)
    return str(url.database) if location.is_file(url) else url.render_as_string(hide_password=False)


@dataclass(frozen=True)
class JobDatabase:
    #: With no password in it.
    name: str
    had_password: bool


def for_job(where: str) -> JobDatabase:
    """Return a database's location as a Ray job may carry it. Refuse a file that would be deleted with the job."""
    url = location.outlasting_a_job(where)
    return JobDatabase(location.public_name(url), bool(location.secrets(url)))
