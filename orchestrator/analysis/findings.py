"""Group the changes of many series into findings, one for each cause."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelfleet.orchestrator.analysis.series_changes import ChangeFacts, SeriesChange, StartFacts
from kernelfleet.orchestrator.model.history import Acknowledgement, Subject
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.records import digest

#: With many series, some seem to change by chance. So among more series than this, a finding is open only if its
#: p-value times the number of series is below `_FALSE_ALARMS` (Bonferroni's correction).
_FEW_SERIES, _FALSE_ALARMS = 20, 0.001
_MOST_PRESSING_FIRST = ("open", "unconfirmed", "acknowledged", "recovered", "faster", "better")
#: The kind of change, and what is to blame for it: an environment, a range of commits or a run. A finding's name is a
#: digest of this, so its form must not change.
Cause = tuple[bool | str | int | None, ...]


class RegressionRow(ChangeFacts, StartFacts):
    """One change in one series."""

    finding: str
    #: Why someone accepted it.
    note: str | None
    #: The commit that ``bisect --finding`` blamed.
    culprit: str | None


class Member(NamedTuple):
    change: SeriesChange
    row: RegressionRow


@dataclass(frozen=True)
class Finding:
    name: str
    #: The largest change first.
    members: list[Member]

    @property
    def rows(self) -> list[RegressionRow]:
        return [member.row for member in self.members]

    def has_status(self, status: str) -> bool:
        return any(row["status"] == status for row in self.rows)


class _Explanation(NamedTuple):
    cause: Cause
    probability: float
    start: StartFacts


def findings(changes: Sequence[SeriesChange], notes: Iterable[Acknowledgement], searched: int = 1) -> list[Finding]:
    """Return the findings, the open ones first and then the newest.

    ``notes`` are the stored acknowledgements. ``searched`` is how many series were searched for changes.
    """
    notes_by_subject: defaultdict[Subject, list[Acknowledgement]] = defaultdict(list)
    for note in notes:
        notes_by_subject[note.subject].append(note)
    found = _grouped_by_cause(changes)
    for finding in found:
        finding.members.sort(key=lambda member: -abs(math.log(member.row["ratio"] or 1)))
        least_p_value = min(member.change.p_value for member in finding.members)
        could_be_chance = searched > _FEW_SERIES and searched * least_p_value > _FALSE_ALARMS
        accepted = [
            note
            for change, _ in finding.members
            for note in notes_by_subject[change.subject]
            if change.is_accepted_by(note)
        ]
        for row in finding.rows:
            if accepted:
                row["note"] = accepted[-1].note
            if row["status"] == "open" and (accepted or could_be_chance):
                row["status"] = "acknowledged" if accepted else "unconfirmed"
    found.sort(key=lambda finding: (finding.has_status("open"), min(row["at"] for row in finding.rows)), reverse=True)
    return found


def _grouped_by_cause(changes: Sequence[SeriesChange]) -> list[Finding]:
    """Give each change the cause that its own evidence and that of the other series favour most."""
    support: defaultdict[Cause, float] = defaultdict(float)
    for change in changes:
        for explanation in _explanations(change):
            support[explanation.cause] += explanation.probability
    groups: defaultdict[str, list[Member]] = defaultdict(list)
    # A cause that strikes the same series again is a new finding.
    earlier: Counter[tuple[Subject, Cause]] = Counter()
    for change in changes:
        cause, _, start = max(
            _explanations(change), key=lambda candidate: candidate.probability * support[candidate.cause] ** 2
        )
        name = digest([cause, earlier[change.subject, cause]])[:8]
        earlier[change.subject, cause] += 1
        groups[name].append(Member(change, {"finding": name, **change.facts, **start, "note": None, "culprit": None}))
    return [Finding(name, members) for name, members in groups.items()]


def _explanations(change: SeriesChange) -> list[_Explanation]:
    total, kind = sum(start.weight for start in change.starts), change.facts["kind"]
    # The direction is part of a `Cause`, whose form must not change: "failing", or whether it got slower.
    direction: str | bool = kind if kind == "failing" else kind == "slower"
    if kind != "failing" and change.subject.measure != TIME:
        direction = f"{change.subject.measure} {kind}"
    return [
        _Explanation((direction, *suspect), start.weight / total, start.facts)
        for start in change.starts
        for suspect in _suspects(start.facts)
    ]


def _suspects(start: StartFacts) -> list[Cause]:
    """Return what could have caused a change that began here: a new environment, new commits, or else just the run."""
    found: list[Cause] = []
    if start["environment"]:
        found.append(("environment", digest(start["environment"])))
    if start["from_commit"] != start["to_commit"]:
        found.append(("commits", start["from_commit"], start["to_commit"]))
    return found or [("run", start["run"])]


def by_finding(rows: Sequence[RegressionRow]) -> list[list[RegressionRow]]:
    return [list(group) for _, group in itertools.groupby(rows, lambda row: row["finding"])]


def most_pressing(rows: Sequence[RegressionRow]) -> list[RegressionRow]:
    """Return those of a finding's rows that have the most urgent status, which is the status of the whole finding."""
    status = min((row["status"] for row in rows), key=_MOST_PRESSING_FIRST.index)
    return [row for row in rows if row["status"] == status]


def what_changed(rows: Sequence[RegressionRow]) -> str:
    """Say what changed where all the rows of one finding began."""
    first, parts = rows[0], []
    ranges = {(row["from_commit"], row["to_commit"]) for row in rows}
    if len(ranges) == 1 and first["from_commit"] != first["to_commit"]:
        parts.append(f"commits {(first['from_commit'] or 'unknown')[:10]}..{(first['to_commit'] or 'unknown')[:10]}")
    for name, (old, new) in first["environment"].items():
        if all(row["environment"].get(name) == [old, new] for row in rows):
            parts.append(f"{name} {old or 'none'} → {new or 'none'}")
    if all(row["code_changed"] for row in rows):
        parts.append("the variant's code")
    if all(row["gradual"] for row in rows):
        return "a slow drift, with no single cause" + (f"; it began to show at {'; '.join(parts)}" if parts else "")
    return "; ".join(parts) or "nothing that was recorded"
