"""``compare``: what A and B name, and which of their results go side by side."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.comparing import Contrast, contrast, judged
from kernelfleet.orchestrator.analysis.regressions import one_per_run
from kernelfleet.orchestrator.store import Database, browsing, history
from kernelfleet.orchestrator.store.history import Series, iso
from kernelfleet.orchestrator.store.scope import Scope
from kernelfleet.workers.model.records import FAILED
from kernelfleet.workers.planning.ab_sides import commit_of

Row = dict[str, Any]
VERDICTS = ("slower", "faster", "inconclusive", "same")
KINDS = ("run", "commit", "label", "branch", "machine")


@dataclass(frozen=True)
class Side:
    kind: str
    value: str
    runs: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"


def side_of(database: Database, text: str) -> Side:
    """``KIND:VALUE``, or a value that only one kind has. A run's number wins over a commit that starts with it."""
    kind, _, value = text.partition(":")
    kinds, value = ([kind], value) if kind in KINDS and value else (list(KINDS), text)
    runs, key, wanted = browsing.run_heads(database), *value.partition("=")[::2]
    tests = {
        "run": lambda run: str(run["id"]) == value,
        "commit": lambda run: (
            (commit := (run["git_commit"] or "").lower()) == value.lower()
            or (len(value) >= 4 and commit.startswith(value.lower()))
        ),
        "label": lambda run: run["labels"].get(key) == wanted,
        "branch": lambda run: run["git_branch"] == value,
    }
    found = {kind: hits for kind in kinds if kind in tests and (hits := list(filter(tests[kind], runs)))}
    if "machine" in kinds and value in history.machines_in(database, Scope()):
        found["machine"] = []
    if "run" in found:
        found.pop("commit", None)
    if not found and "commit" in kinds and (commit := commit_of(value)) and commit != value:
        return side_of(database, f"commit:{commit}")
    if len(found) != 1 or not value:
        choices = " or ".join(f"{kind}:{value}" for kind in found)
        lacking = f"there is no {' or '.join(kinds)} {value!r}; `kernelfleet runs` and `kernelfleet machines` list them"
        raise InputError(f"{value!r} could be several things; say {choices}" if found and value else lacking)
    [(kind, hits)] = found.items()
    if kind == "commit" and len(commits := {run["git_commit"] for run in hits if run["git_commit"] != value}) > 1:
        raise InputError(f"{value!r} starts {len(commits)} commits; give more of it")
    if hits and not any(run["in_history"] for run in hits):
        why = f"it is excluded: {hits[0]['excluded']}" if hits[0]["excluded"] else f"it is an {hits[0]['kind']} run"
        raise InputError(f"{kind} {value} is no part of the history: {why.replace('an check', 'a check')}")
    hits = [run for run in hits if run["in_history"]]
    clean = [run for run in hits if not (kind == "commit" and run["git_dirty"])]  # The others measured edits to it.
    return Side(kind, value[:10] if kind == "commit" else value, frozenset(run["id"] for run in clean or hits))


def compare(database: Database, base: Side, head: Side, scope: Scope, by_class: bool = False) -> list[Row]:
    if (base.kind == "machine") != (head.kind == "machine"):
        raise InputError(f"{base} cannot be set against {head}; compare two machines, or narrow with --machine")
    if base.kind == "machine":
        both = replace(scope, machines=[base.value, head.value])
        return judged(list(_across_machines(history.read_series(database, both, timed=False), base, head)))
    # Runs that both name, as a commit and its branch do, go to the side that has no others, or else to neither.
    base, head = (
        replace(base, runs=base.runs - head.runs or base.runs),
        replace(head, runs=head.runs - base.runs or head.runs),
    )
    if base.runs == head.runs:
        raise InputError(f"{base} and {head} are the same results")
    if not scope.machines and not by_class:
        scope = replace(scope, machines=browsing.machines_in_runs(database, base.runs | head.runs))
    return judged(list(_across_runs(history.read_series(database, scope, timed=False, by_class=by_class), base, head)))


def _merged(members: list[Series]) -> list[Any]:
    return (
        members[0].points
        if len(members) == 1
        else sorted((p for s in members for p in s.points), key=lambda p: iso(p.moment))
    )


def _identity(series: Series) -> Row:
    return {name: value for name, value in series.identity.items() if name != "branch"}


def _across_runs(every: Iterator[Series], base: Side, head: Side) -> Iterator[Contrast]:
    for _, group in itertools.groupby(every, lambda one: (one.case_key, one.machine, one.variant, one.device)):
        branches = list(group)
        points = _merged(branches)
        sides = [[p for p in points if p.run in runs] for runs in (base.runs, head.runs)]
        if any(point.status != "skipped" for side in sides for point in side):
            others = [[p for p in one.points if p.run not in base.runs and p.run not in head.runs] for one in branches]
            yield contrast(_identity(branches[0]), *map(_thinned, sides), list(map(_thinned, others)))  # type: ignore[call-arg]


def _thinned(points: list[Any]) -> list[Any]:
    """The machines of a class share a run's noise, so they are no independent evidence."""
    timed = [point for point in points if point.median_ns]
    if len({point.run for point in points}) == len(points):
        return points
    # A failure in the newest run comes last, so that it stands as the side's status.
    failed = [p for p in points if p.run == points[-1].run and p.status in (*FAILED, "lost")]
    return one_per_run(timed) + sorted(failed, key=lambda point: point.status == "lost") or points


def _across_machines(every: Iterator[Series], base: Side, head: Side) -> Iterator[Contrast]:
    for _, group in itertools.groupby(every, lambda one: one.case_key):
        for _, same in itertools.groupby(
            sorted(group, key=lambda s: (s.variant, s.device)), lambda s: (s.variant, s.device)
        ):
            members = list(same)
            first, second = (_merged([one for one in members if one.machine == side.value]) for side in (base, head))
            if any(point.status != "skipped" for point in (*first, *second)):
                yield contrast(
                    _identity(members[0]) | {"machine": head.value, "base_machine": base.value}, first, second, []
                )


def by_urgency(rows: list[Row]) -> list[Row]:
    def rank(row: Row) -> tuple[bool, bool, int, float]:
        return row["head_status"] not in FAILED, not row["ratio"], VERDICTS.index(row["verdict"]), -(row["ratio"] or 0)

    return sorted(rows, key=rank)


def tally(rows: list[Row]) -> str:
    counts = Counter(row["verdict"] if row["ratio"] else "not compared" for row in rows)
    return ", ".join(f"{counts[word]:,} {word}" for word in (*VERDICTS, "not compared") if counts[word]) or "no results"
