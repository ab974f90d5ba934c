"""Work out which stored results one side of ``compare`` names."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.model.history import Point, Series
from kernelfleet.orchestrator.model.runs import RunHead
from kernelfleet.orchestrator.services.runs import describe
from kernelfleet.orchestrator.store import Database, machines, run_lists
from kernelfleet.orchestrator.store.run_lists import ONE_NIGHT
from kernelfleet.workers.planning.ab_sides import commit_of

KINDS = ("run", "commit", "label", "branch", "machine")
_SHORTEST_COMMIT = 4


@dataclass(frozen=True)
class StoredSide:
    kind: str
    value: str
    #: In the order of the history, the oldest first. A machine has none.
    runs: Sequence[RunHead] = ()

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"

    @functools.cached_property
    def _places(self) -> dict[int, int]:
        return {run["id"]: place for place, run in enumerate(self.runs)}

    @property
    def run_ids(self) -> set[int]:
        return set(self._places)

    @property
    def newest_run_ids(self) -> set[int]:
        """Return the side's runs that have the commit of its newest run, or started within `ONE_NIGHT` of that run."""
        newest = self.runs[-1]

        def is_with_newest(run: RunHead) -> bool:
            apart = datetime.fromisoformat(newest["started_at"]) - datetime.fromisoformat(run["started_at"])
            return abs(apart) < ONE_NIGHT or bool(run["git_commit"] and run["git_commit"] == newest["git_commit"])

        return {run["id"] for run in self.runs if is_with_newest(run)}

    def without(self, other: "StoredSide") -> "StoredSide":
        """Drop the runs that another side has too, unless that would leave none."""
        return replace(self, runs=[run for run in self.runs if run["id"] not in other._places] or self.runs)

    def points_among(self, every: Sequence[Series]) -> list[Point]:
        """Return the side's points from some series, such as one variant's on several branches, the oldest first."""
        if self.kind == "machine":
            on_machine = [series for series in every if series.machine == self.value]
            points = [point for series in on_machine for point in series.points]
            return points if len(on_machine) == 1 else sorted(points, key=lambda point: point.measured)
        points = [point for series in every for point in series.points if point.run in self._places]
        return sorted(points, key=lambda point: self._places[point.run])


def side_of(database: Database, text: str) -> StoredSide:
    """Return the side that ``text`` names, as ``KIND:VALUE`` with one of `KINDS`, or as a bare value.

    A bare value must match only one kind, except that a run's number wins over a commit that starts with those digits.
    """
    prefix, _, rest = text.partition(":")
    kinds, value = ((prefix,), rest) if prefix in KINDS and rest else (KINDS, text)
    every_run = run_lists.run_heads(database, in_history_order=True)[::-1]
    found = {kind: hits for kind in kinds if (hits := [run for run in every_run if _is_named(run, kind, value)])}
    if "machine" in kinds and value in machines.names_matching(database):
        found["machine"] = []
    if "run" in found:
        found.pop("commit", None)
    if not found and "commit" in kinds:
        commit = commit_of(value)
        if commit and commit != value:
            return side_of(database, f"commit:{commit}")
    if not found or not value:
        cure = "`kernelfleet runs` and `kernelfleet machines` list them"
        raise InputError(f"there is no {' or '.join(kinds)} {value!r}; {cure}")
    if len(found) > 1:
        raise InputError(f"{value!r} could be several things; say {' or '.join(f'{kind}:{value}' for kind in found)}")
    [(kind, hits)] = found.items()
    if kind == "commit":
        return _commit_side(value, hits)
    return StoredSide(kind, value, _in_history(f"{kind} {value}", hits))


def suggestions(database: Database, most: int) -> dict[str, str]:
    """Return the newest things of each kind that can be a side, as ``KIND:VALUE``, each with a description."""
    commits, others, single_runs = {}, {}, {}
    for run in run_lists.run_heads(database, most, in_history_order=True):
        if not run["in_history"]:
            continue
        single_runs[f"run:{run['id']}"] = f"run {run['id']}: {describe(run)}"
        if run["git_commit"]:
            where = " on ".join(filter(None, [run["git_commit"][:10], run["git_branch"]]))
            commits[f"commit:{run['git_commit']}"] = f"commit {where}, first measured {run['started_at'][:10]}"
        if run["git_branch"]:
            others[f"branch:{run['git_branch']}"] = f"branch {run['git_branch']}"
        others |= {f"label:{key}={value}": f"label {key}={value}" for key, value in run["labels"].items()}
    hosts = {f"machine:{name}": f"machine {name}" for name in sorted(machines.names_matching(database))[:most]}
    return commits | single_runs | others | hosts


def _is_named(run: RunHead, kind: str, value: str) -> bool:
    if kind == "run":
        return str(run["id"]) == value
    if kind == "commit":
        commit = (run["git_commit"] or "").lower()
        return commit == value.lower() or (len(value) >= _SHORTEST_COMMIT and commit.startswith(value.lower()))
    if kind == "label":
        key, _, wanted = value.partition("=")
        return run["labels"].get(key) == wanted
    return kind == "branch" and run["git_branch"] == value


def _commit_side(value: str, hits: list[RunHead]) -> StoredSide:
    """Take a commit's runs. Those with uncommitted changes are ignored, unless the commit has no clean run."""
    commits = {run["git_commit"] for run in hits if run["git_commit"] != value}
    if len(commits) > 1:
        raise InputError(f"{value!r} starts {len(commits)} commits; give more of it")
    counted = _in_history(f"commit {value}", hits)
    return StoredSide("commit", value[:10], [run for run in counted if not run["git_dirty"]] or counted)


def _in_history(name: str, hits: list[RunHead]) -> list[RunHead]:
    counted = [run for run in hits if run["in_history"]]
    if hits and not counted:
        last = hits[-1]
        why = f"it is excluded: {last['excluded']}" if last["excluded"] else f"it is a run of kind {last['kind']!r}"
        raise InputError(f"{name} is not part of the history: {why}")
    return counted
