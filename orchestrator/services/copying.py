"""Copying one database's history into another. Runs are known by their uid, so copying again adds only what is new."""

from collections.abc import Iterable, Iterator
from typing import TypedDict

from kernelfleet.orchestrator.model.transfer import Incoming, Standalone
from kernelfleet.orchestrator.store import Database
from kernelfleet.orchestrator.store.exporting import Snapshot
from kernelfleet.orchestrator.store.importing import ManyLoads, put_all


class CopiedRun(TypedDict):
    source_run: int
    run: int
    #: How many more results the run now has in the target.
    added: int


def copy(source: Database, target: Database) -> list[CopiedRun]:
    """Copy every run, some in each transaction. A new run takes the target's next number."""
    copied = []
    with source.reading() as connection:
        snapshot = Snapshot(connection)
        # Former names must be there before the runs, and the runs' projects before what refers to those.
        outside = list(snapshot.outside_runs())
        of_projects = [item for item in outside if isinstance(item, Standalone) and item.fields.get("project")]
        put_all(target, [item for item in outside if not (isinstance(item, Standalone) and item.fields.get("project"))])
        renamed: dict[str, str] = {}
        batches = ManyLoads()
        for run_ids in snapshot.batches_of_runs():
            uids: dict[int, str] = {}
            stored = put_all(target, _noting_uids(snapshot.runs(run_ids), uids), refuse_conflicts=False, loads=batches)
            renamed |= stored.projects
            for run_id, number in ((run_id, stored.numbers[uid]) for run_id, uid in uids.items()):
                copied.append(CopiedRun(source_run=run_id, run=number, added=stored.growth[number]))
        batches.finish(target)
        if of_projects:
            put_all(target, (item.in_project(renamed) for item in of_projects))
    return copied


def _noting_uids(runs: Iterable[tuple[int, Incoming]], uids: dict[int, str]) -> Iterator[Incoming]:
    """Pass on each run's parts. Its head goes only if it has none, since a part holds all that the head does."""
    head = None
    for run_id, item in runs:
        if run_id in uids:
            head = None
            yield item
        else:
            yield from filter(None, [head])
            head, uids[run_id] = item, item.run["uid"]
    yield from filter(None, [head])
