"""The history of results, in SQLite or PostgreSQL. All SQL is in this package."""

from kernelfleet.orchestrator.store.database import Database, open_database

__all__ = ["Database", "open_database"]
