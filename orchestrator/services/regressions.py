"""What got slower or worse, or began to fail, when, and what changed then?"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.analysis import coverage
from kernelfleet.orchestrator.analysis.changes import FEWEST_POINTS
from kernelfleet.orchestrator.analysis.coverage import Coverage
from kernelfleet.orchestrator.analysis.findings import Finding, RegressionRow, findings
from kernelfleet.orchestrator.analysis.series_changes import (
    IMPROVED,
    Environments,
    SeriesChange,
    changes_of,
    failure_of,
    has_just_got_worse,
    has_just_jumped,
    one_point_per_run,
    segments,
    start_of_slow_end,
)
from kernelfleet.orchestrator.analysis.unreported import checked_for_measures
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.history import Acknowledgement, CatalogueEntry, Point, Series, Subject, timed
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome, Unjudged, listed
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import history as history_service
from kernelfleet.orchestrator.services import projects
from kernelfleet.orchestrator.services.freshness import checked_for_age
from kernelfleet.orchestrator.services.machines import notes_on_classes
from kernelfleet.orchestrator.services.notifying import Target, notify
from kernelfleet.orchestrator.store import Database, annotations, history, machines, run_lists
from kernelfleet.orchestrator.store.acknowledgements import read_acknowledgements, replace_acknowledgements
from kernelfleet.workers.measures import rule_for
from kernelfleet.workers.model.measures import TIME, Declarations, Measure
from kernelfleet.workers.model.records import now

_DEFAULTS = GateOptions()


@dataclass
class _Searched:
    findings: list[Finding] = field(default_factory=list)
    changes: list[SeriesChange] = field(default_factory=list)
    #: How many series were long enough to search.
    searched: int = 0
    #: Those that the summary counts: a result's main measure, or its others if it lacks that.
    series: list[Coverage] = field(default_factory=list)
    #: The series of other measures that were judged besides.
    also_judged: set[Subject] = field(default_factory=set)
    #: The programs whose last run succeeded. They have no times to judge, but an earlier failure has recovered.
    sound_programs: set[Subject] = field(default_factory=set)
    #: The series whose newest result alone is far slower than those before it.
    jumped: set[Subject] = field(default_factory=set)
    #: For a series whose newest few results are all far slower, when those began. It is left out if a finding has them.
    unexplained_slow_ends: dict[Subject, str] = field(default_factory=dict)
    #: The other measures that each series' newest result has.
    newest_measures: dict[Subject, Collection[str]] = field(default_factory=dict)
    #: What each project that has a series declares.
    declared: dict[str, Declarations] = field(default_factory=dict)
    #: For a series whose newest value of another measure alone is worse, those measures.
    just_worse: dict[Subject, list[str]] = field(default_factory=dict)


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
    search = _search(database, scope, by_class, options)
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
    notes = [*projects.notes_on_choice(database), *notes_on_classes(database, by_class)]
    if any(entry.is_current and entry.why == coverage.TOO_SHORT for entry in unjudged):
        notes.append(f"a series is judged once it has {FEWEST_POINTS} results of one definition on the same hardware")
    newest = [series for series, is_current in zip(search.series, current, strict=True) if is_current]
    jumps = [Unjudged(series.name, "jumped") for series in newest if series.subject in search.jumped]
    if jumps:
        notes.append(f"the newest result alone is far slower, and the next run will tell if it lasts: {listed(jumps)}")
    if worse := [
        Unjudged(f"{name} of {one.name}", "jumped") for one in newest for name in search.just_worse.get(one.subject, ())
    ]:
        notes.append(f"the newest value alone is worse, and the next run will tell if it lasts: {listed(worse)}")
    still_open = sum(finding.has_status("open") for finding in search.findings)
    doubtful = [
        Unjudged(series.name, "disturbed") for series in newest if series.subject in search.unexplained_slow_ends
    ]
    if doubtful:
        (notes if still_open else gaps).append(
            f"the newest results are far slower, but may be noise; measure them again: {listed(doubtful)}"
        )
    if gone := len(search.series) - len(newest):
        notes.append(f"{gone:,} of the series are no longer measured, so their newest results are old")
    if not by_class and coverage.classes_would_help(search.series, current):
        notes.append("hosts' names or hardware change between runs; --by-class follows each kind of hardware instead")
    judged = {series.subject for series in search.series if series.state in (coverage.JUDGED, coverage.TOO_SHORT)}
    judged |= search.sound_programs | search.also_judged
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
        inconclusive=sum(row["status"] == "unconfirmed" for row in rows) + len(jumps) + len(worse),
        gaps=gaps,
        notes=notes,
        strict=options.strict,
    )
    if not options.measure:
        outcome = _checked_for_measures(outcome, search, newest, scope)
    return checked_for_age(outcome, database, scope)


def _checked_for_measures(
    outcome: Outcome[RegressionRow], search: _Searched, newest: Sequence[Coverage], scope: Scope
) -> Outcome[RegressionRow]:
    """Check each project's declared measures against the newest results of the series that it still measures."""
    reported: defaultdict[str, set[str]] = defaultdict(set)
    for series in newest:
        reported[series.subject.project].update(search.newest_measures.get(series.subject._replace(measure=TIME), ()))
    for project, names in reported.items():
        outcome = checked_for_measures(outcome, search.declared[project], names, scope.has_every_case)
    return outcome


def of_one_series(database: Database, machine: str, entry: CatalogueEntry, measure: str) -> Outcome[RegressionRow]:
    scope = Scope([machine], benchmarks=[entry["benchmark"]], filters=[entry["id"]])
    return regressions(database, scope, options=GateOptions(measure=measure))


def _search(database: Database, scope: Scope, by_class: bool, options: GateOptions) -> _Searched:
    environments, judging = machines.environments_by_id(database), projects.judging(database, options)
    search, main = _Searched(), options.main_measure
    if main == TIME:
        every = history.read_series(database, scope, by_class=by_class, intervals=False, extras=not options.measure)
    else:
        every = history_service.read_series(database, scope, by_class, main)
    for series in every:
        declared = search.declared[series.project] = judging.of(series.project)
        if extras := next((point.extras for point in reversed(series.points) if point.status == "ok"), None):
            search.newest_measures[series.subject] = tuple(extras.measures)
        is_counted = _search_series(search, series, _rule_of(series, declared), by_class, environments)
        for other in () if options.measure else _other_series(series, declared):
            _search_other(
                search, other, _rule_of(other, declared), by_class, environments, series.subject if is_counted else None
            )
    covered = search.series
    grouped = search.findings = findings(search.changes, read_acknowledgements(database), search.searched)
    # A series with an open finding has been judged, however short the segment that has begun since.
    still_open = {change.subject for finding in grouped for change, row in finding.members if row["status"] == "open"}
    for index, entry in enumerate(covered):
        if entry.state == coverage.TOO_SHORT and entry.subject in still_open:
            covered[index] = replace(entry, state=coverage.JUDGED)
    _drop_explained_slow_ends(search)
    culprits = annotations.read_culprits(database)
    for finding in grouped:
        for row in finding.rows:
            row["culprit"] = culprits.get(finding.name)
    return search


def _drop_explained_slow_ends(search: _Searched) -> None:
    """A slowdown that is only ``unconfirmed`` explains nothing, since it does not fail the gate."""
    for finding in search.findings:
        for change, row in finding.members:
            since = search.unexplained_slow_ends.get(change.subject)
            if since and row["status"] in ("open", "acknowledged") and change.span[1] >= since:
                del search.unexplained_slow_ends[change.subject]


def _rule_of(series: Series, declared: Declarations) -> Measure:
    readings = [point.reading for point in series.points if point.reading] if series.measure != TIME else []
    rule = rule_for(series.measure, min(readings, key=lambda one: one.get("floor", 0), default=None), declared)
    # Threads may add up a sum in any order, so their answers need not repeat.
    is_threaded = rule.floor is not None and any((point.threads or 1) > 1 for point in series.points)
    return replace(rule, exact=False) if is_threaded else rule


def _other_series(series: Series, declared: Declarations) -> Iterator[Series]:
    return (series.of_measure(name) for name in series.other_measures if rule_for(name, None, declared).judge)


def _parts_of(series: Series, by_class: bool) -> list[list[Point]]:
    return segments(one_point_per_run(timed(series.points)) if by_class else timed(series.points))


def _coverage_of(series: Series, parts: Sequence[Sequence[Point]], rule: Measure, is_failing: bool) -> Coverage | None:
    return coverage.coverage_of(series, parts, is_failing, 2 if rule.exact else FEWEST_POINTS)


def _search_series(
    search: _Searched, series: Series, rule: Measure, by_class: bool, environments: Environments
) -> bool:
    """Search a series of the main measure, and say whether it has anything to judge."""
    parts = _parts_of(series, by_class)
    changes, failure = list(changes_of(series, parts, environments, rule)), failure_of(series, environments)
    search.changes += [*changes, failure] if failure else changes
    search.searched += sum(map(len, parts)) >= FEWEST_POINTS
    if series.points[-1].is_bookkeeping and not failure:
        search.sound_programs.add(series.subject)
    if parts and not failure and series.measure == TIME:
        if has_just_jumped(parts[-1], rule.threshold):
            search.jumped.add(series.subject)
        if since := start_of_slow_end(parts[-1], rule.threshold):
            search.unexplained_slow_ends[series.subject] = since
    elif parts and not failure and _is_unconfirmed(parts[-1], changes, rule):
        search.just_worse[series.subject] = ["the value"]
    if found := _coverage_of(series, parts, rule, failure is not None):
        search.series.append(found)
    return found is not None


def _search_other(
    search: _Searched, series: Series, rule: Measure, by_class: bool, environments: Environments, main: Subject | None
) -> None:
    """Search a series of a further measure. ``main`` is the same results' series of times, if they have one."""
    parts = _parts_of(series, by_class)
    changes = list(changes_of(series, parts, environments, rule))
    search.changes += changes
    if _is_unconfirmed(parts[-1], changes, rule):
        search.just_worse.setdefault(main or series.subject, []).append(series.measure if main else "the value")
    if main and timed(series.points[-1:]):
        search.also_judged.add(series.subject)
    elif not main and (found := _coverage_of(series, parts, rule, False)):
        search.series.append(found)


def _is_unconfirmed(points: Sequence[Point], changes: Sequence[SeriesChange], rule: Measure) -> bool:
    is_found = any(change.span[1] >= points[-1].measured_at for change in changes[-1:])
    return not is_found and has_just_got_worse(points, rule)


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
    every = _search(database, scope, by_class, options).findings
    known = {finding.name: finding for finding in every if finding.rows[0]["kind"] not in IMPROVED}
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
