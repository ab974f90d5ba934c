"""What got slower or began to fail, when, and what changed then?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.analysis import coverage
from kernelfleet.orchestrator.analysis.changes import FEWEST_POINTS
from kernelfleet.orchestrator.analysis.coverage import Coverage
from kernelfleet.orchestrator.analysis.findings import Finding, RegressionRow, findings
from kernelfleet.orchestrator.analysis.series_changes import (
    SeriesChange,
    changes_of_time,
    failure_of,
    has_just_jumped,
    has_unexplained_slow_end,
    one_point_per_run,
    segments,
)
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.history import Acknowledgement, Subject, timed
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome, Unjudged, listed
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services.freshness import checked_for_age
from kernelfleet.orchestrator.services.notifying import Target, notify
from kernelfleet.orchestrator.store import Database, annotations, history, machines, run_lists
from kernelfleet.orchestrator.store.acknowledgements import read_acknowledgements, replace_acknowledgements
from kernelfleet.workers.model.records import now

_DEFAULTS = GateOptions()


@dataclass(frozen=True)
class _Searched:
    findings: list[Finding]
    series: list[Coverage]
    #: The programs whose last run succeeded. They have no times to judge, but an earlier failure has recovered.
    sound_programs: set[Subject]
    #: The series whose newest result alone is far slower than those before it.
    jumped: set[Subject]
    #: The series whose newest few results are all far slower, but count for too little because they were disturbed.
    slow_but_disturbed: set[Subject]


def regressions(
    database: Database,
    scope: Scope,
    by_class: bool = False,
    options: GateOptions = _DEFAULTS,
    targets: Sequence[Target] = (),
) -> Outcome[RegressionRow]:
    """Search every series in a scope. There is a row for each change, whatever its status; open ones are findings.

    Each of ``targets`` is told of the findings that are new to it, and of those that have recovered.
    """
    search = _search(database, scope, by_class, options.threshold)
    current = coverage.are_current(search.series)
    decided, unjudged = [], []
    for series, is_current in zip(search.series, current, strict=True):
        if series.state in (coverage.JUDGED, coverage.FAILING):
            decided.append(is_current)
        else:
            unjudged.append(Unjudged(series.name, series.state, is_current))
    gaps = [str(run) for run in run_lists.unfinished_runs(database, scope)]
    if lost := [entry for entry in unjudged if entry.is_current and entry.why == coverage.LOST]:
        gaps.append(f"the newest results of some series were lost: {listed(lost)}")
    notes = []
    if any(entry.is_current and entry.why == coverage.TOO_SHORT for entry in unjudged):
        notes.append(f"a series is judged once it has {FEWEST_POINTS} results of one definition on the same hardware")
    newest = [series for series, is_current in zip(search.series, current, strict=True) if is_current]
    jumps = [Unjudged(series.name, "jumped") for series in newest if series.subject in search.jumped]
    if jumps:
        notes.append(f"the newest result alone is far slower, and the next run will tell if it lasts: {listed(jumps)}")
    still_open = sum(finding.has_status("open") for finding in search.findings)
    doubtful = [Unjudged(series.name, "disturbed") for series in newest if series.subject in search.slow_but_disturbed]
    if doubtful:
        (notes if still_open else gaps).append(
            f"the newest results are far slower, but the host was disturbed; measure them again: {listed(doubtful)}"
        )
    if gone := len(search.series) - len(newest):
        notes.append(f"{gone:,} of the series are no longer measured, so their newest results are old")
    if not by_class and coverage.classes_would_help(search.series, current):
        notes.append("hosts' names or hardware change between runs; --by-class follows each kind of hardware instead")
    judged = {series.subject for series in search.series if series.state in (coverage.JUDGED, coverage.TOO_SHORT)}
    judged |= search.sound_programs
    notes += [notify(database, target, search.findings, judged) for target in targets]
    rows = [row for finding in search.findings for row in finding.rows]
    outcome = Outcome(
        rows,
        count(still_open, "open finding"),
        "series",
        judged=sum(series.state == coverage.JUDGED for series in search.series),
        unjudged=unjudged,
        failing=sum(series.state == coverage.FAILING for series in search.series),
        current=sum(decided),
        findings=still_open,
        inconclusive=sum(row["status"] == "unconfirmed" for row in rows) + len(jumps),
        gaps=gaps,
        notes=notes,
        strict=options.strict,
    )
    return checked_for_age(outcome, database, scope)


def _search(database: Database, scope: Scope, by_class: bool, threshold: float) -> _Searched:
    environments = machines.environments_by_id(database)
    changes: list[SeriesChange] = []
    covered, sound_programs, jumped, slow_but_disturbed = [], set(), set(), set()
    searched = 0
    for series in history.read_series(database, scope, by_class=by_class, intervals=False):
        points = one_point_per_run(timed(series.points)) if by_class else timed(series.points)
        parts = segments(points)
        time_changes = list(changes_of_time(series, parts, environments, threshold))
        failure = failure_of(series, environments)
        changes += [*time_changes, failure] if failure else time_changes
        if series.points[-1].is_bookkeeping and not failure:
            sound_programs.add(series.subject)
        if parts and not failure and has_just_jumped(parts[-1], threshold):
            jumped.add(series.subject)
        if parts and not failure and has_unexplained_slow_end(parts[-1], time_changes, threshold):
            slow_but_disturbed.add(series.subject)
        searched += len(points) >= FEWEST_POINTS
        if found := coverage.coverage_of(series, parts, is_failing=failure is not None):
            covered.append(found)
    grouped = findings(changes, read_acknowledgements(database), searched)
    # A series with an open finding has been judged, however short the segment that has begun since.
    still_open = {change.subject for finding in grouped for change, row in finding.members if row["status"] == "open"}
    for index, entry in enumerate(covered):
        if entry.state == coverage.TOO_SHORT and entry.subject in still_open:
            covered[index] = replace(entry, state=coverage.JUDGED)
    culprits = annotations.read_culprits(database)
    for finding in grouped:
        for row in finding.rows:
            row["culprit"] = culprits.get(finding.name)
    return _Searched(grouped, covered, sound_programs, jumped, slow_but_disturbed)


def failing_series(database: Database, scope: Scope) -> list[RegressionRow]:
    """Return the rows that `regressions` gives for the series that are failing, without searching the others."""
    environments = machines.environments_by_id(database)
    failures = [failure_of(series, environments) for series in history.read_series_with_failures(database, scope)]
    found = findings([failure for failure in failures if failure], read_acknowledgements(database))
    return [row for finding in found for row in finding.rows]


def acknowledge(
    database: Database, scope: Scope, by_class: bool, name: str, note: str | None, options: GateOptions = _DEFAULTS
) -> list[RegressionRow]:
    """Accept the finding ``name``, and return its rows. If ``note`` is None, reopen the finding instead."""
    if note is not None and not (note.strip() and note.isprintable()):
        raise InputError("the note must be one line of text")
    every = _search(database, scope, by_class, options.threshold).findings
    known = {finding.name: finding for finding in every if not finding.has_status("faster")}
    if not known:
        raise InputError(f"there is no finding {name!r}, nor any other")
    if name not in known:
        error = unknown("finding", name, sorted(known)[:20])
        raise InputError(f"{error} (give the same filters as when the finding was listed)")
    members = known[name].members
    old = [
        stored
        for stored in read_acknowledgements(database)
        if any(change.is_accepted_by(stored) for change, _ in members)
    ]
    new = [Acknowledgement(change.subject, row["at"], note, now()) for change, row in members] if note else []
    replace_acknowledgements(database, old, new)
    for _, row in members:
        row["note"] = note
        if row["status"] != "recovered":
            row["status"] = "acknowledged" if note else "open"
    return known[name].rows
