"""Find what happened in one series: where its value changed, and whether it is failing now."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np

from kernelfleet.orchestrator.analysis.changes import FEWEST_POINTS, Change, changes_in, noise
from kernelfleet.orchestrator.analysis.changes.reverted import reverted_changes
from kernelfleet.orchestrator.analysis.changes.values import changes_of_values
from kernelfleet.orchestrator.model.history import (
    Acknowledgement,
    Point,
    Series,
    SeriesName,
    Subject,
    timed,
    trailing_failures,
)
from kernelfleet.workers.model.measures import TIME, Measure, ratio_of
from kernelfleet.workers.model.records import FAILED
from kernelfleet.workers.stats.significance import THRESHOLD

Environments = Mapping[int, Mapping[str, str]]
#: Each fact that differs, as ``[old, new]``.
Differences = dict[str, list[str | int | None]]
Status = Literal["open", "unconfirmed", "acknowledged", "recovered", "faster", "better"]
Kind = Literal["slower", "faster", "worse", "better", "failing"]
#: The kinds, and statuses, of a change that nobody needs to act on.
IMPROVED = ("faster", "better")
#: How much a result that was flagged as disturbed counts for.
DISTURBED_WEIGHT = 0.25
#: How much likelier a change is at a point where the environment or the variant's code is known to have changed.
_KNOWN_CAUSE = 10
#: An acknowledgement still applies if later results move the estimated start of its change by this many points.
_MAY_MOVE = 3
#: The newest time has jumped if it is `_FAR_OUT` standard deviations above the `_RECENT_POINTS` before it.
_FAR_OUT, _RECENT_POINTS = 8, 20
#: This many disturbed results in a row count for enough to make a change.
_MOST_DISTURBED = 12


class ChangeFacts(SeriesName):
    #: A failing series has no ratio and no time after; ``reason`` says how it fails.
    kind: Kind
    status: Status
    ratio: float | None
    gradual: bool
    before_ns: float | None
    after_ns: float | None
    #: The same in the series' own measure. The two above are None unless that is time.
    before: float | None
    after: float | None
    unit: str
    recovered_at: str | None
    reason: str | None


class StartFacts(TypedDict):
    """Where a change began, and what else changed there."""

    at: str
    run: int
    previous_run: int | None
    from_commit: str | None
    to_commit: str | None
    environment: Differences
    code_changed: bool


@dataclass(frozen=True)
class PossibleStart:
    weight: float
    facts: StartFacts


@dataclass(frozen=True)
class SeriesChange:
    facts: ChangeFacts
    subject: Subject
    #: Noise blurs where a change began, so there may be several.
    starts: list[PossibleStart]
    p_value: float
    #: An acknowledgement applies to this change if its ``at`` lies between these two timestamps, and is not in
    #: ``other_times``.
    span: tuple[str, str]
    #: The timestamps of the series' failed results. Acknowledging a failure must not also accept a slowdown near it.
    other_times: frozenset[str] = frozenset()

    def is_accepted_by(self, note: Acknowledgement) -> bool:
        is_in_span = self.span[0] <= note.at <= self.span[1] and note.at not in self.other_times
        return self.facts["kind"] not in IMPROVED and note.subject == self.subject and is_in_span


def segment_key(point: Point) -> tuple[int, str | None, str | None]:
    return point.hardware_class_id, point.definition_hash, point.reading["unit"] if point.reading else None


def segments(points: Sequence[Point]) -> list[list[Point]]:
    """Split timed points wherever the definition, hardware class or unit changes. Values do not compare then."""
    key = segment_key if points and points[0].extras else operator.attrgetter("hardware_class_id", "definition_hash")
    return [list(group) for _, group in itertools.groupby(points, key)]


def changes_among(points: Sequence[Point], threshold: float = THRESHOLD) -> list[Change]:
    # If most points are disturbed, the noise that is estimated from the series allows for that, so all count fully.
    is_usual = sum(bool(point.noise) for point in points) > len(points) / 2
    weights = [DISTURBED_WEIGHT if point.noise and not is_usual else 1 for point in points]
    return changes_in([point.median_ns for point in points], weights, threshold)


def one_point_per_run(points: Sequence[Point]) -> list[Point]:
    """Reduce each run to its median point. Machines in one run share its noise, so they are not independent samples."""
    by_run = defaultdict(list)
    for point in points:
        by_run[point.run].append(point)
    return [sorted(run_points, key=lambda point: point.value)[len(run_points) // 2] for run_points in by_run.values()]


def changes_of(
    series: Series, parts: Sequence[Sequence[Point]], environments: Environments, rule: Measure
) -> Iterator[SeriesChange]:
    """Yield the changes for better and for worse in a series. ``parts`` holds its timed points, split by `segments`.

    A change for the worse stays open until the value recovers within its segment. A new segment does not close it,
    because then merely editing a benchmark would make the gate pass.
    """
    is_time = series.measure == TIME
    bad: Kind = "slower" if is_time else "worse"
    good: Literal["faster", "better"] = "faster" if is_time else "better"
    for points in parts:
        for change, is_bad, recovery in _judged_changes(points, rule):
            status: Status = good
            if is_bad:
                status = "recovered" if recovery else "open"
            facts: ChangeFacts = {
                **series.name,
                "kind": bad if is_bad else good,
                "status": status,
                "ratio": ratio_of(change.before, change.after),
                "gradual": change.gradual,
                "before_ns": change.before if is_time else None,
                "after_ns": change.after if is_time else None,
                "before": change.before,
                "after": change.after,
                "unit": reading["unit"] if (reading := points[0].reading) else "ns",
                "recovered_at": points[recovery.at].measured_at if recovery else None,
                "reason": None if points is parts[-1] else "its definition or hardware has changed since",
            }
            starts = [
                _possible_start(points[at - 1], points[at], chance, environments)
                for at, chance in change.possible_starts.items()
            ]
            may_move = _MAY_MOVE if change.p_value or is_time else 0  # An exact step stays where it is.
            first = max(1, min(change.at - may_move, *change.possible_starts))
            last = max(change.at + may_move, *change.possible_starts)
            times = [point.measured_at for point in points[first : last + 1]]
            failures = frozenset(point.measured_at for point in series.points if point.status in FAILED)
            yield SeriesChange(facts, series.subject, starts, change.p_value, (min(times), max(times)), failures)


def _judged_changes(points: Sequence[Point], rule: Measure) -> list[tuple[Change, bool, Change | None]]:
    """Return a segment's changes in order, each with whether it is for the worse, and the change that undid it."""
    values, is_time = [point.value for point in points], rule.name == TIME

    def search(start: int, end: int) -> list[Change]:
        if is_time:
            return changes_among(points[start:end], rule.threshold)
        return changes_of_values(values[start:end], rule)

    def is_worse(change: Change) -> bool:
        return change.ratio > 1 if is_time else rule.is_worse(change.before, change.after)

    lasting = search(0, len(points))
    judged: list[tuple[Change, bool, Change | None]] = []
    for index, change in enumerate(lasting):
        is_bad = is_worse(change) and (rule.better is not None or all(change != one[2] for one in judged))
        judged.append((change, is_bad, _recovery(change, lasting[index + 1 :], rule) if is_bad else None))
    reverted = reverted_changes(values, lasting, rule.threshold, search)
    judged += [(change, True, fix) for change, fix in reverted if is_worse(change) and _recovery(change, [fix], rule)]
    return sorted(judged, key=lambda one: one[0].at)


def _recovery(change: Change, later_changes: Sequence[Change], rule: Measure) -> Change | None:
    """Return the first later change that undoes one: for a time, to within a third of it or half the threshold."""
    if rule.name != TIME:
        return next((later for later in later_changes if not rule.is_worse(change.before, later.after)), None)
    level = change.before * math.exp(max(rule.threshold / 2, math.log(change.ratio) / 3))
    return next((later for later in later_changes if later.after <= level), None)


def has_just_jumped(points: Sequence[Point], threshold: float) -> bool:
    """Return whether the newest time lies far above all the recent ones. One result cannot tell a step from chance."""
    recent = [point.median_ns for point in points[-_RECENT_POINTS - 1 : -1]]
    if len(points) < FEWEST_POINTS or points[-1].median_ns <= max(recent) * (1 + threshold):
        return False
    logs = np.log(recent)
    level = max(noise.quantile(logs, 0.5), min(logs[-2:]))  # The last two may be the start of a new level.
    return math.log(points[-1].median_ns) - level > _FAR_OUT * noise.spread(np.diff(logs)) / math.sqrt(2)


def has_just_got_worse(points: Sequence[Point], rule: Measure) -> bool:
    """Return whether the newest value of another measure is worse than each of the recent ones."""
    recent = points[-_RECENT_POINTS - 1 : -1]
    return len(points) >= FEWEST_POINTS and all(rule.is_worse(point.value, points[-1].value) for point in recent)


def start_of_slow_end(points: Sequence[Point], threshold: float) -> str | None:
    """If two or more of the newest times have each jumped, return when the first of them was measured.

    They make no finding if they were disturbed, or could be outliers, or could be chance among many series.
    """
    for length in range(2, min(_MOST_DISTURBED, len(points) - FEWEST_POINTS + 1) + 1):
        before, end = points[-length - _RECENT_POINTS : -length], points[-length:]
        if all(has_just_jumped([*before, point], threshold) for point in end):
            return end[0].measured_at
    return None


def failure_of(series: Series, environments: Environments) -> SeriesChange | None:
    """Describe how a series has been failing, if its newest result is wrong, crashed or timed out."""
    failures = trailing_failures(series.points)
    if not failures:
        return None
    first, newest = failures[0], failures[-1]
    failed_runs = {point.run for point in failures}
    good = [point for point in series.points if point.status == "ok" and point.run not in failed_runs]
    last_good = good[-1] if good else None
    reason = f"{newest.status}: {newest.reason}"
    if series.has_passed_on:  # The branch may hold other code, so only the user can say that this is over.
        reason += (
            f" (This was measured outside git, and branch {series.has_passed_on} has passed since. "
            "If the project has moved into git, acknowledge the finding.)"
        )
    facts: ChangeFacts = {
        **series.name,
        "kind": "failing",
        "status": "open",
        "ratio": None,
        "gradual": False,
        "before_ns": last_good.median_ns or None if last_good else None,
        "after_ns": None,
        "before": last_good.value if last_good and timed([last_good]) else None,
        "after": None,
        "unit": last_good.reading["unit"] if last_good and last_good.reading else "ns" * (series.measure == TIME),
        "recovered_at": None,
        "reason": reason,
    }
    # A failed result may lack its thread count and code hash. Fill them in, so that they do not look like changes.
    known = first._replace(
        threads=(last_good or first).threads, code_hash=first.code_hash or (last_good or first).code_hash
    )
    start = _possible_start(last_good, known, 1.0, environments)
    return SeriesChange(facts, series.subject, [start], 0.0, (first.measured_at, first.measured_at))


def differences(old: Mapping[str, str | int | None], new: Mapping[str, str | int | None]) -> Differences:
    return {name: [old.get(name), new.get(name)] for name in sorted({*old, *new}) if old.get(name) != new.get(name)}


def _possible_start(before: Point | None, after: Point, chance: float, environments: Environments) -> PossibleStart:
    def setting(point: Point) -> dict[str, str | int | None]:
        return {**environments.get(point.environment_id, {}), "threads": point.threads}

    changed = differences(setting(before or after), setting(after))
    if None in changed.get("compiler", ()):  # A variant that killed its process could not name its compiler.
        del changed["compiler"]
    facts = StartFacts(
        at=after.measured_at,
        run=after.run,
        previous_run=before.run if before else None,
        from_commit=(before or after).commit,
        to_commit=after.commit,
        environment=changed,
        code_changed=(before or after).code_hash != after.code_hash,
    )
    has_known_cause = facts["environment"] or facts["code_changed"]
    return PossibleStart(chance * _KNOWN_CAUSE if has_known_cause else chance, facts)
