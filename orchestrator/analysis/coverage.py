"""Work out which series ``regressions`` could judge, and which series are still being measured."""

import itertools
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from kernelfleet.orchestrator.analysis.changes import FEWEST_POINTS
from kernelfleet.orchestrator.model.history import Point, Series, Subject, timed
from kernelfleet.workers.model.measures import TIME

JUDGED, FAILING, TOO_SHORT, LOST = "judged", "failing", "too short", "lost"
#: A series is overdue when it lags the newest result of any series by this fraction of its usual interval.
_MISSED_TURN = 0.75
_RECENT_POINTS = 6


@dataclass(frozen=True)
class Coverage:
    """What could be said of one series' newest result."""

    name: str
    subject: Subject
    #: `JUDGED`, `FAILING`, or a few words that say why it was neither.
    state: str
    last_run: int
    last_measured: datetime
    #: The usual time between its results, if it has more than one.
    interval: timedelta | None
    #: The number of its timed results, by hardware class id. This is empty unless ``state`` is `TOO_SHORT`.
    runs_by_class: dict[int, int]
    newest_class: int


def coverage_of(
    series: Series, parts: Sequence[Sequence[Point]], is_failing: bool, fewest: int = FEWEST_POINTS
) -> Coverage | None:
    """Say whether a series could be judged. Return None for one that has only ever been skipped.

    ``parts`` holds the series' timed points, split into segments.
    """
    last_run = timed(series.points[-1:])
    last_run = last_run or [point for point in series.points if point.run == series.points[-1].run]
    if is_failing:
        state = FAILING
    elif not timed(last_run) and any(point.status == "lost" for point in last_run):
        state = LOST
    elif not parts:
        return None
    elif not timed(last_run):
        state = "now skipped"
    else:
        state = JUDGED if len(parts[-1]) >= fewest else TOO_SHORT
    recent = sorted(point.measured for point in (parts[-1] if parts else series.points)[-_RECENT_POINTS:])
    gaps = sorted(later - earlier for earlier, later in itertools.pairwise(recent))
    last = max(series.points, key=lambda point: point.timestamp)
    classes = Counter(point.hardware_class_id for part in parts for point in part) if state == TOO_SHORT else {}
    return Coverage(
        name=f"{series.id} on {series.machine}"
        if series.measure == TIME
        else f"{series.measure} of {series.id} on {series.machine}",
        subject=series.subject,
        state=state,
        last_run=last.run,
        last_measured=last.measured,
        interval=gaps[len(gaps) // 2] if gaps else None,
        runs_by_class=dict(classes),
        newest_class=series.points[-1].hardware_class_id,
    )


def are_current(every: Sequence[Coverage]) -> list[bool]:
    """Return, for each series, whether it is still being measured.

    It is if it was in the last run, or is not overdue. Being in the last run is not required, because each host may
    have a run of its own, and some series may be measured less often than others. A series with a single result has no
    usual interval, so it uses the other series'.
    """
    if not every:
        return []
    newest = max(every, key=lambda coverage: coverage.last_measured)
    intervals = [coverage.interval for coverage in every if coverage.interval]
    usual = statistics.median_low(intervals) if intervals else None

    def is_current(coverage: Coverage) -> bool:
        interval = coverage.interval or usual
        if coverage.last_run == newest.last_run or interval is None:
            return True
        return newest.last_measured - coverage.last_measured < _MISSED_TURN * interval

    return [is_current(coverage) for coverage in every]


def _across_machines(subject: Subject) -> Subject:
    return subject._replace(machine="")


def classes_would_help(every: Sequence[Coverage], current: Sequence[bool]) -> bool:
    """Return whether ``--by-class`` would give enough results to judge a series that is now too short.

    ``current`` is the result of `are_current`. Only the series that are still being measured count.
    """
    runs: Counter[tuple[Subject, int]] = Counter()
    last_runs: dict[tuple[Subject, int], set[int]] = {}
    for coverage in every:
        for hardware_class, count in coverage.runs_by_class.items():
            # Twins that were measured in the same runs add nothing to each other.
            seen = last_runs.setdefault((_across_machines(coverage.subject), hardware_class), set())
            if coverage.last_run not in seen:
                runs[_across_machines(coverage.subject), hardware_class] += count
            seen.add(coverage.last_run)
        if coverage.state == JUDGED:
            runs[_across_machines(coverage.subject), coverage.newest_class] += FEWEST_POINTS
    return any(
        is_current
        and coverage.state == TOO_SHORT
        and runs[_across_machines(coverage.subject), coverage.newest_class] >= FEWEST_POINTS
        for coverage, is_current in zip(every, current, strict=True)
    )
