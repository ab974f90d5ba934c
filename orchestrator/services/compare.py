"""Compare two sets of stored results, to find what is slower in the second (head) than in the first (base)."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.compare import Comparison, comparison_of, verdicts
from kernelfleet.orchestrator.analysis.series_changes import one_point_per_run
from kernelfleet.orchestrator.analysis.verdict_tables import outcome_of
from kernelfleet.orchestrator.model.history import Point, Series, timed
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.model.verdicts import VerdictRow
from kernelfleet.orchestrator.services.sides import StoredSide, side_of
from kernelfleet.orchestrator.store import Database, history, machines, run_lists
from kernelfleet.workers.model.records import FAILED

_DEFAULTS = GateOptions()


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
    if base.kind == "machine":
        return _compare_machines(database, base, head, scope, options)
    # A run can belong to both sides, as with a commit and its branch. Each side drops such runs, unless they are
    # all that it has.
    base, head = base.without(head), head.without(base)
    if base.run_ids == head.run_ids:
        raise InputError(f"{base} and {head} are the same results")
    unfinished = [run for side in (base, head) for run in run_lists.unfinished_runs(database, scope, side.run_ids)]
    if not scope.machines and not by_class:
        scope = replace(scope, machines=machines.names_in_runs(database, base.run_ids | head.run_ids))
    paired = list(_across_runs(history.read_series(database, scope, by_class=by_class), base, head))
    rows = verdicts([comparison for comparison, _ in paired], options.threshold)
    return outcome_of(
        rows,
        f"{head} against {base}",
        options,
        gaps=[str(run) for run in unfinished],
        may_be_missing=[allow_missing or is_retired for _, is_retired in paired],
        # Our own runs record a crash as a result. Another tool's file may just leave the case out, so if head was
        # imported, any missing case makes the outcome incomplete.
        missing_is_a_gap=any(run["kind"] == "import" for run in head.runs),
    )


def _across_runs(every: Iterable[Series], base: StoredSide, head: StoredSide) -> Iterator[tuple[Comparison, bool]]:
    """Yield each comparison, and whether the series is retired: absent even from base's newest runs."""
    base_ids, head_ids, newest_of_base = base.run_ids, head.run_ids, base.newest_run_ids
    for _, group in itertools.groupby(
        every, lambda series: (series.case_key, series.machine, series.variant, series.device)
    ):
        branches = list(group)
        in_base, in_head = base.points_among(branches), head.points_among(branches)
        if any(_was_tried(point) for point in (*in_base, *in_head)):
            others = [
                _independent(
                    [point for point in series.points if point.run not in base_ids and point.run not in head_ids]
                )
                for series in branches
            ]
            name = branches[0].variant_on_machine
            is_retired = not any(point.run in newest_of_base for point in in_base)
            yield comparison_of(name, _independent(in_base), _independent(in_head), others), is_retired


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
    database: Database, base: StoredSide, head: StoredSide, scope: Scope, options: GateOptions
) -> Outcome[VerdictRow]:
    """Compare two machines. A slower machine does not fail the gate, and nor does a case that only one of them has."""
    both = history.read_series(database, replace(scope, machines=[base.value, head.value]))
    comparisons = []
    for _, of_case in itertools.groupby(both, lambda entry: entry.case_key):
        by_variant: dict[tuple[str, str], list[Series]] = {}
        for series in of_case:
            by_variant.setdefault((series.variant, series.device), []).append(series)
        for _, same in sorted(by_variant.items()):
            on_base, on_head = base.points_among(same), head.points_among(same)
            if any(_was_tried(point) for point in (*on_base, *on_head)):
                name = same[0].variant_on_machine
                name["machine"] = head.value
                comparisons.append(comparison_of(name, on_base, on_head, across_hardware=True))
    rows = verdicts(comparisons, options.threshold)
    for row in rows:
        row["base_machine"] = base.value
    outcome = outcome_of(rows, f"{head} against {base}", options, may_be_missing=[True] * len(rows))
    unjudged = [replace(entry, is_current=False) for entry in outcome.unjudged]
    gaps = [] if any(row["ratio"] for row in rows) else outcome.gaps
    return replace(outcome, findings=0, unjudged=unjudged, gaps=gaps)
