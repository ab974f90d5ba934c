"""Copying one database's history into another. Runs are known by their uid, so copying again adds only what is new."""

from typing import TypedDict

from kernelfleet.orchestrator.store import Database
from kernelfleet.orchestrator.store.exporting import Snapshot
from kernelfleet.orchestrator.store.importing import put_all


class CopiedRun(TypedDict):
    source_run: int
    run: int
    #: How many more results the run now has in the target.
    added: int


def copy(source: Database, target: Database) -> list[CopiedRun]:
    """Copy every run, each in a transaction of its own. A new run takes the target's next number."""
    copied = []
    with source.reading() as connection:
        snapshot = Snapshot(connection)
        put_all(target, snapshot.outside_runs())
        for run_id in snapshot.run_ids():
            stored = put_all(target, snapshot.run(run_id), refuse_conflicts=False)
            [number] = stored.runs
            copied.append(CopiedRun(source_run=run_id, run=number, added=stored.added - stored.replaced))
    return copied
