"""What got slower, when, and what changed then. Changes in many series that share a cause are one finding."""

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelfleet.orchestrator.analysis.changes import LEAST_CHANGE, Change, changes_in
from kernelfleet.orchestrator.store.history import Series, iso
from kernelfleet.workers.model.records import digest

Row = dict[str, Any]
Environments = Mapping[int, Mapping[str, str]]
OPEN = "open"
UNSETTLED = (OPEN, "unconfirmed")
#: How much a result that was flagged as disturbed counts for.
DISTURBED = 0.25
#: How much likelier a change is at a point where the environment or the variant's code is known to have changed.
_KNOWN_CAUSE = 10
#: An acknowledgement holds though later results move a change by this many points.
_MAY_MOVE = 3
_FEW_SERIES, _BY_CHANCE = 20, 0.001


@dataclass(frozen=True)
class Boundary:
    """Between two neighbouring results, where a change may have begun."""

    chance: float
    #: Each thing that could be to blame.
    causes: list[tuple[Any, ...]]
    facts: Row


@dataclass(frozen=True)
class Shift:
    """One change in one series."""

    row: Row
    #: What an acknowledgement is filed under, and the times between which it must lie.
    subject: tuple[str, ...]
    span: tuple[str, str]
    boundaries: list[Boundary]
    by_chance: float


def segments(points: Sequence[Any]) -> list[list[Any]]:
    """A new definition or hardware class starts a new one: times on either side are not of the same thing."""
    key = operator.attrgetter("definition_hash", "hardware_class_id")
    return [list(group) for _, group in itertools.groupby(points, key)]


def changes_among(points: Sequence[Any]) -> list[Change]:
    return changes_in([p.median_ns for p in points], [DISTURBED if p.noise else 1 for p in points])


def one_per_run(points: Sequence[Any]) -> list[Any]:
    """For a hardware class: the machine with the median time stands for each run."""
    by_run = defaultdict(list)
    for point in points:
        by_run[point.run].append(point)
    return [sorted(own, key=lambda point: point.median_ns)[len(own) // 2] for own in by_run.values()]


def shifts_in(series: Series, environments: Environments) -> Iterator[Shift]:
    parts = segments(series.points)
    subject = (series.case_key, series.machine, series.variant, series.device, series.branch)
    for points in parts:
        changes = changes_among(points)
        for index, change in enumerate(changes):
            # Back to within a third of the step, or of what could have been noticed.
            level = change.before * math.exp(max(LEAST_CHANGE / 2, math.log(change.ratio) / 3))
            back = next((later for later in changes[index + 1 :] if later.after <= level), None)
            recovered = back is not None and change.ratio > 1
            status = (
                "faster" if change.ratio < 1 else "recovered" if back else OPEN if points is parts[-1] else "superseded"
            )
            row = series.identity | {"status": status, "ratio": change.ratio, "gradual": change.gradual}
            row |= {"before_ns": change.before, "after_ns": change.after}
            row["recovered_at"] = iso(points[back.at].moment) if back and recovered else None
            first = points[max(1, min(change.at - _MAY_MOVE, *change.perhaps))]
            last = points[min(len(points) - 1, max(change.at + _MAY_MOVE, *change.perhaps))]
            found = [
                _boundary(points[at - 1], points[at], chance, environments) for at, chance in change.perhaps.items()
            ]
            yield Shift(row, subject, (iso(first.moment), iso(last.moment)), found, change.by_chance)


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Row:
    return {name: [old.get(name), new.get(name)] for name in sorted({*old, *new}) if old.get(name) != new.get(name)}


def _boundary(before: Any, after: Any, chance: float, environments: Environments) -> Boundary:
    changed = differences(*({**environments.get(p.environment_id, {}), "threads": p.threads} for p in (before, after)))
    new_code, new_commit = before.code_hash != after.code_hash, before.commit != after.commit
    causes: list[tuple[Any, ...]] = [("environment", digest(changed))] if changed else []
    causes += [("commits", before.commit, after.commit)] if new_commit else []
    facts = {"at": iso(after.moment), "run": after.run, "previous_run": before.run, "from_commit": before.commit}
    facts |= {"to_commit": after.commit, "environment": changed, "code_changed": new_code}
    return Boundary(chance * (_KNOWN_CAUSE if changed or new_code else 1), causes or [("run", after.run)], facts)


def findings(shifts: Sequence[Shift], notes: Iterable[Row], series: int = 1) -> list[tuple[Shift, Row]]:
    """Each shift with its row, by finding: open ones first, and then the newest.

    Noise blurs where one series changed, so each takes the cause that its own evidence and the others' favour most.
    Among many ``series``, some seem to change by chance, so a finding is open only once one of its own stands out.
    """

    def options(shift: Shift) -> list[tuple[tuple[Any, ...], float, Boundary]]:
        total, slower = sum(boundary.chance for boundary in shift.boundaries), shift.row["ratio"] > 1
        return [((slower, *cause), b.chance / total, b) for b in shift.boundaries for cause in b.causes]

    support: Counter[tuple[Any, ...]] = Counter()
    for cause, share, _ in itertools.chain.from_iterable(map(options, shifts)):
        support[cause] += share  # type: ignore[assignment]
    filed = defaultdict(list)
    for note in notes:
        filed[subject_of(note)].append(note)
    grouped: defaultdict[str, list[tuple[Shift, Row]]] = defaultdict(list)
    times: Counter[Any] = Counter()
    for shift in shifts:
        cause, _, boundary = max(options(shift), key=lambda option: option[1] * support[option[0]] ** 2)
        name = digest([cause, times[shift.subject, cause]])[:8]  # A cause that strikes a series again is news.
        times[shift.subject, cause] += 1
        grouped[name].append((shift, {"finding": name} | shift.row | boundary.facts | {"note": None}))
    for members in grouped.values():
        if series > _FEW_SERIES and series * min(shift.by_chance for shift, _ in members) > _BY_CHANCE:
            for _, row in members:
                row["status"] = "unconfirmed" if row["status"] == OPEN else row["status"]
        accepted = [note for shift, _ in members for note in filed[shift.subject] if covers(note, shift)]
        members.sort(key=lambda member: -abs(math.log(member[1]["ratio"])))
        for _, row in members if accepted else ():
            row.update(
                note=accepted[-1]["note"], status="acknowledged" if row["status"] in UNSETTLED else row["status"]
            )

    def rank(members: list[tuple[Shift, Row]]) -> tuple[bool, str]:
        return any(row["status"] == OPEN for _, row in members), min(row["at"] for _, row in members)

    return [member for members in sorted(grouped.values(), key=rank, reverse=True) for member in members]


SUBJECT = ("case_key", "machine", "variant", "device", "branch")
subject_of = operator.itemgetter(*SUBJECT)


def covers(note: Row, shift: Shift) -> bool:
    return bool(
        shift.row["ratio"] > 1 and subject_of(note) == shift.subject and shift.span[0] <= note["at"] <= shift.span[1]
    )


def what_changed(rows: Sequence[Row]) -> str:
    """For the rows of one finding: what all of them have in common, in words."""
    first, parts = rows[0], []
    if (
        first["from_commit"] != first["to_commit"]
        and len({(row["from_commit"], row["to_commit"]) for row in rows}) == 1
    ):
        parts.append(f"commits {(first['from_commit'] or 'unknown')[:10]}..{(first['to_commit'] or 'unknown')[:10]}")
    for name, change in first["environment"].items():
        if all(row["environment"].get(name) == change for row in rows):
            parts.append(f"{name} {change[0] or 'none'} → {change[1] or 'none'}")
    parts += ["the variant's code"] if all(row["code_changed"] for row in rows) else []
    return "; ".join(parts) or "nothing that was recorded"
