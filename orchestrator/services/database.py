"""Opening the database that the other services take."""

from contextlib import AbstractContextManager

from kernelfleet.orchestrator.store import Database, open_database

__all__ = ["Database", "connect"]


def connect(location: str | None, write: bool = False, read_only: bool = False) -> AbstractContextManager[Database]:
    """Open a path or URL. Only ``write`` creates a database, and ``read_only`` never migrates one."""
    return open_database(location, write=write, read_only=read_only)
