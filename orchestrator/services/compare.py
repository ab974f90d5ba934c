"""Compare two sets of stored results, to find what is slower in the second (head) than in the first (base)."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.compare import Comparison, comparison_of, row_of_measure, verdicts
from kernelfleet.orchestrator.analysis.series_changes import one_point_per_run
from kernelfleet.orchestrator.analysis.unreported import checked_for_measures
from kernelfleet.orchestrator.analysis.verdict_tables import outcome_of
from kernelfleet.orchestrator.model.history import Point, Series, timed
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.model.verdicts import VerdictRow, is_compared
from kernelfleet.orchestrator.services import projects
from kernelfleet.orchestrator.services.machines import notes_on_classes
from kernelfleet.orchestrator.services.projects import Judging
from kernelfleet.orchestrator.services.sides import StoredSide, side_of
from kernelfleet.orchestrator.store import Database, history, machines, run_lists
from kernelfleet.workers.measures import rule_for
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.records import FAILED

_DEFAULTS = GateOptions()


class _Paired(NamedTuple):
    """The comparison of a series' times, or the finished row of another measure."""

    compared: Comparison | VerdictRow
    #: Whether the series is absent even from base's newest runs.
    is_retired: bool = False


def compare(
    database: Database,
    base_name: str,
    head_name: str,
    scope: Scope,
    by_class: bool = False,
    options: GateOptions = _DEFAULTS,
    allow_missing: bool = False,
) -> Outcome[VerdictRow]:
    """Compare two runs, commits, labels, branches or machines. `sides.side_of` says how each is named."""
    base, head = side_of(database, base_name), side_of(database, head_name)
    if (base.kind == "machine") != (head.kind == "machine"):
        raise InputError(f"{base} cannot be compared with {head}; compare two machines, or narrow with --machine")
    judging = projects.judging(database, options)
    if base.kind == "machine":
        return _compare_machines(database, base, head, scope, judging)
    # A run can belong to both sides, as with a commit and its branch. Each side drops such runs, unless they are
    # all that it has.
    base, head = base.without(head), head.without(base)
    if base.run_ids == head.run_ids:
        raise InputError(f"{base} and {head} are the same results")
    unfinished = [run for side in (base, head) for run in run_lists.unfinished_runs(database, scope, side.run_ids)]
    if not scope.machines and not by_class:
        scope = replace(scope, machines=machines.names_in_runs(database, base.run_ids | head.run_ids))
    every = history.read_series(database, scope, by_class=by_class, extras=options.measure != TIME)
    paired = list(_across_runs(every, base, head, judging))
    declared = judging.of(head.runs[-1]["project"])
    options = options.for_time(declared)
    rows = _rows_of(paired, options)
    outcome = outcome_of(
        rows,
        f"{head} against {base}",
        options,
        gaps=[str(run) for run in unfinished],
        may_be_missing=[allow_missing or is_retired for _, is_retired in paired],
        # Our own runs record a crash as a result. Another tool's file may just leave the case out, so if head was
        # imported, any missing case makes the outcome incomplete.
        missing_is_a_gap=any(run["kind"] == "import" for run in head.runs),
    )
    outcome = replace(outcome, notes=[*outcome.notes, *notes_on_classes(database, by_class)])
    reported = {row["measure"] for row in rows}
    is_whole = scope.has_every_case and not allow_missing
    return outcome if options.measure else checked_for_measures(outcome, declared, reported, is_whole)


def _rows_of(paired: Sequence[_Paired], options: GateOptions) -> list[VerdictRow]:
    """Judge the times together, and return all the rows in their order."""
    of_times = iter(verdicts([one for one, _ in paired if isinstance(one, Comparison)], options.threshold))
    return [next(of_times) if isinstance(one, Comparison) else one for one, _ in paired]


def _across_runs(every: Iterable[Series], base: StoredSide, head: StoredSide, judging: Judging) -> Iterator[_Paired]:
    newest_of_base = base.newest_run_ids
    for _, group in itertools.groupby(
        every, lambda series: (series.case_key, series.machine, series.variant, series.device)
    ):
        branches = list(group)
        # Two runs that are named are compared whatever their projects, but a branch is not one across projects.
        owners = sorted({series.project for series in branches})
        by_project = [[series for series in branches if series.project == owner] for owner in owners]
        for same in [branches] if base.kind == head.kind == "run" else by_project:
            is_retired = not any(point.run in newest_of_base for point in base.points_among(same))
            yield from (_Paired(one, is_retired) for one in _compared(same, base, head, judging))


def _compared(
    same: Sequence[Series], base: StoredSide, head: StoredSide, judging: Judging
) -> Iterator[Comparison | VerdictRow]:
    """Compare one variant of one case, in each measure that is judged. ``same`` has its series on both sides."""
    of_machines, only = base.kind == "machine", judging.options.measure
    on_sides, declared = base.run_ids | head.run_ids, judging.of(same[-1].project)
    others = sorted({name for series in same for name in series.other_measures})
    for measure in (name for name in (TIME, *others) if only in (None, name) and rule_for(name, None, declared).judge):
        its = [series.of_measure(measure) for series in same]
        in_base, in_head = base.points_among(its), head.points_among(its)
        name = its[-1].variant_on_machine
        name["machine"] = head.value if of_machines else name["machine"]
        rest = [[point for point in series.points if point.run not in on_sides] for series in its if not of_machines]
        sides = (in_base, in_head) if of_machines else (_independent(in_base), _independent(in_head))
        if measure == TIME and any(map(_was_tried, (*in_base, *in_head))):
            yield comparison_of(name, *sides, list(map(_independent, rest)), of_machines)
        elif measure != TIME and _has_measure(in_base, in_head, measure in declared):
            rule = rule_for(measure, timed([*in_base, *in_head])[0].reading, declared)
            yield row_of_measure(name, rule, *sides, _independent(max(rest, key=len, default=[])), of_machines)


def _has_measure(in_base: Sequence[Point], in_head: Sequence[Point], is_asked_for: bool) -> bool:
    """A built-in measure that one side lacks, as an imported run does, matters only if someone asked for it."""
    return (any if is_asked_for else all)(timed(points) for points in (in_base, in_head))


def _was_tried(point: Point) -> bool:
    return point.status != "skipped" and not point.is_bookkeeping


def _independent(points: Sequence[Point]) -> Sequence[Point]:
    """Reduce the machines of a hardware class to one timed point for each run, without hiding a failure in the last."""
    if len({point.run for point in points}) == len(points):
        return points
    failures = [point for point in points if point.run == points[-1].run and point.status in (*FAILED, "lost")]
    failures.sort(key=lambda point: point.status == "lost")
    return one_point_per_run(timed(points)) + failures or points


def _compare_machines(
    database: Database, base: StoredSide, head: StoredSide, scope: Scope, judging: Judging
) -> Outcome[VerdictRow]:
    """Compare two machines. A slower machine does not fail the gate, and nor does a case that only one of them has."""
    options = replace(judging.options, measure=judging.options.main_measure)
    judging = replace(judging, options=options)
    both = history.read_series(
        database, replace(scope, machines=[base.value, head.value]), extras=options.measure != TIME
    )
    paired: list[_Paired] = []
    for _, of_case in itertools.groupby(both, lambda entry: entry.case_key):
        by_variant: dict[tuple[str, str, str], list[Series]] = {}
        for series in of_case:
            by_variant.setdefault((series.project, series.variant, series.device), []).append(series)
        for _, same in sorted(by_variant.items()):
            paired += map(_Paired, _compared(same, base, head, judging))
    rows = _rows_of(paired, options)
    for row in rows:
        row["base_machine"] = base.value
    outcome = outcome_of(rows, f"{head} against {base}", options, may_be_missing=[True] * len(rows))
    unjudged = [replace(entry, is_current=False) for entry in outcome.unjudged]
    gaps = [] if any(map(is_compared, rows)) else outcome.gaps
    return replace(outcome, findings=0, unjudged=unjudged, gaps=gaps)
