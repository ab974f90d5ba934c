"""Find out whether one version of a project is slower than another, by measuring the two alternately."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelfleet.orchestrator.analysis.ab import verdicts
from kernelfleet.orchestrator.analysis.unreported import checked_for_measures
from kernelfleet.orchestrator.analysis.verdict_tables import outcome_of
from kernelfleet.orchestrator.fleet.access import is_cluster
from kernelfleet.orchestrator.fleet.scheduler import Observer
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome
from kernelfleet.orchestrator.model.runs import COMPLETE, UnfinishedRun
from kernelfleet.orchestrator.model.verdicts import VerdictRow
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.measuring import Order, RunRequest, carry_out
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.store import Database, machines, runs
from kernelfleet.workers.measuring.run_verdict import unmet_caps
from kernelfleet.workers.model.project import PROJECT_FILE
from kernelfleet.workers.planning.ab_plan import ab_plan, is_kernelfleet
from kernelfleet.workers.planning.ab_sides import Side, commits_lacking, sides_of
from kernelfleet.workers.planning.project_file import Declared, declared_for
from kernelfleet.workers.planning.projects import nothing_matches, project_ab_plan, project_target
from kernelfleet.workers.planning.provenance import ownership
from kernelfleet.workers.stats.paired import PairedTest


def ab(
    where: str | None,
    base: str,
    head: str,
    order: Order,
    observer: Observer,
    address: str | None,
    options: GateOptions,
    allow_missing: bool = False,
    extra_seconds: float | None = None,
    kind: str = "ab",
) -> Outcome[VerdictRow]:
    """Measure two folders or git refs, and store the run in the database at ``where``.

    The database is opened only once both sides have been read, so that a mistake in either creates no file.
    """
    with tempfile.TemporaryDirectory() as scratch:
        sides = sides_of([base, head], Path(scratch).resolve())
        request, notes = _request_for(sides, order, observer, address, options), _notes_on(*sides)
        assert request.plan and request.plan.duel
        leaves_programs_out = not request.plan.projects and (declared_for(sides[1].folder) or Declared()).has_programs
        is_whole = not (order.filters or leaves_programs_out)
        request.plan.duel.update(extra_seconds=extra_seconds, kind=kind, measure=options.measure)
        with connect(where, write=True) as database:
            run = carry_out(database, request, observer, address)
            outcome = ab_outcome(database, run.id, f"{head} against {base}", options, allow_missing, is_whole)
    if order.filters and not outcome.rows and run.status == COMPLETE:
        raise nothing_matches(order.filters)
    return replace(outcome, notes=[*outcome.notes, *notes])


def ab_outcome(
    database: Database,
    run_id: int,
    title: str,
    options: GateOptions,
    allow_missing: bool = False,
    is_whole: bool = False,
) -> Outcome[VerdictRow]:
    """Judge a stored ``ab`` run. If it ``is_whole``, with all of a project, it must have each declared measure."""
    report = run_report(database, run_id)
    declared = options.applied_to(report.run.plan.measures)
    options = options.for_time(declared)
    test = PairedTest(options.threshold, len(machines.names_in_runs(database, [run_id])) * report.run.plan.families)
    rows = verdicts(report.results, test, declared, options.measure)
    project = runs.origin_of(database, run_id)[0]["project"]
    for row in rows:
        row["run"], row["project"] = run_id, project or None
    gaps = [] if report.run.status == COMPLETE else [str(UnfinishedRun(run_id, report.run.status))]
    gaps += unmet_caps(report.results)
    # Head's side of a row has no status only if head's project no longer declares it.
    may_be_missing = [allow_missing or row["head_status"] is None for row in rows]
    outcome = outcome_of(rows, title, options, gaps=gaps, may_be_missing=may_be_missing, must_settle=True)
    reported = {name for result in report.results for name in result.measures or ()}
    judged = {name: one for name, one in declared.items() if options.measure in (None, name)}
    return checked_for_measures(outcome, judged, reported, is_whole and not allow_missing)


def _notes_on(base: Side, head: Side) -> list[str]:
    lacking = commits_lacking(base, head)
    note = (
        f"head lacks {count(lacking, 'commit')} of {base.title}, so a difference may come from there; give "
        f"{base.title}... as the base to compare with the commit at which they parted"
    )
    return [note] if lacking else []


def _request_for(
    sides: Sequence[Side], order: Order, observer: Observer, address: str | None, options: GateOptions
) -> RunRequest:
    """Read both sides' benchmarks."""
    base, head = sides
    has_own = (head.folder / PROJECT_FILE).is_file() and not order.targets
    if project := PROJECT_FILE if has_own else project_target(order.targets):
        plan = project_ab_plan(sides, project, order.filters, order.settings, options.threshold, observer.say)
    else:
        plan = ab_plan(sides, order.targets, order.filters, order.settings, is_cluster(address), options.threshold)
    declared = plan.measures if project else (declared_for(head.folder) or Declared()).measures
    plan = replace(plan, measures=options.applied_to(declared))
    assert plan.duel
    plan.duel["threshold"] = options.for_time(declared).threshold
    if not project and plan.duel["head"]["modules"] and not is_kernelfleet(head):
        observer.say(
            "warning: a suite is installed code, so it is the same on both sides unless they are checkouts "
            "of kernelfleet"
        )
    request = order.request_for(plan)
    of_head: dict[str, Any] = {
        "commit": head.commit,
        "committed_at": None,
        "branch": None,
        "dirty": False if head.commit else None,
    }
    owner = ownership(Path(project or ".").resolve() if head.commit else head.folder / (project or ""), None)
    of_head |= owner | {"measures": None}
    labels = {"base": base.title, "head": head.title} | request.labels
    return replace(request, provenance={**request.provenance, **of_head}, labels=labels)
