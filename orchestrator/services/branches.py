"""Keep a branch's history to the commits that are on it, so that one which a reset dropped does not stay the newest."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelfleet.orchestrator.formats.text import count, in_a_sentence
from kernelfleet.orchestrator.store import Database, runs
from kernelfleet.workers.system import repositories


def follow_branch(database: Database, run_id: int, folder: Path) -> Iterator[str]:
    """Exclude the runs that follow a new one though their commits have left its branch, and yield what to say.

    Runs whose commits have come back count again. ``folder`` is in the new run's repository.
    """
    origin = runs.origin_of(database, run_id)[0]
    if not (branch := origin["branch"]):
        return
    reason = f"its commit is no longer on {branch}"
    later, excluded = runs.later_on_its_branch(database, run_id), runs.excluded_for(database, reason)
    if not (later or excluded):
        return
    known = repositories.commits_among(folder, {commit for _, commit in later + excluded})
    dropped = repositories.dropped_from(folder, branch, origin["commit"], known)
    if dropped is None:
        known, dropped = set(), set()
    if gone := [number for number, commit in later if commit in dropped]:
        runs.exclude(database, gone, reason)
        yield f"excluded {_named(gone)}, whose commits are no longer on {branch}"
    if back := [number for number, commit in excluded if commit in known - dropped]:
        runs.exclude(database, back, None)
        yield f"included {_named(back)} again, whose commits are back on {branch}"
    if unknown := [number for number, commit in later if commit not in known]:
        yield (
            f"warning: this run is not the newest of {branch}, since {_named(unknown)} measured later commits; "
            "if those were dropped from it, use `kernelfleet runs exclude`"
        )


def _named(run_ids: Sequence[int]) -> str:
    return f"{count(len(run_ids), 'run')} ({in_a_sentence(list(map(str, run_ids)))})"
