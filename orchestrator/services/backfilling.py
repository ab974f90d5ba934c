"""Measure past commits into the history, each as an ordinary run."""

import random
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, TypedDict

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.fleet.scheduler import Observer
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.outcome import FINDING, INCOMPLETE, PASSED
from kernelfleet.orchestrator.model.runs import COMPLETE, RUNNING
from kernelfleet.orchestrator.model.runs import INCOMPLETE as INCOMPLETE_RUN
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.measuring import AlreadyStored, Order, RunRequest, carry_out
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.store import Database, runs
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.project import ONLY
from kernelfleet.workers.model.records import FAILED
from kernelfleet.workers.planning.ab_sides import Commit, first_parent_line, side_of
from kernelfleet.workers.planning.project_file import is_project_file
from kernelfleet.workers.planning.projects import commit_plan, project_target
from kernelfleet.workers.planning.provenance import commit_time
from kernelfleet.workers.planning.selection import is_file
from kernelfleet.workers.system import repositories
from kernelfleet.workers.system.process import with_end_of_log

Fate = Literal["measured", "already stored", "failed", "incomplete"]


class CommitRow(TypedDict):
    commit: str
    subject: str
    branch: str
    status: Fate
    run: int | None
    reason: str | None


@dataclass(frozen=True)
class Backfill:
    #: The oldest first.
    rows: list[CommitRow]

    @property
    def exit_code(self) -> int:
        fates = {row["status"] for row in self.rows}
        return INCOMPLETE if "incomplete" in fates else FINDING if "failed" in fates else PASSED


def backfill(
    where: str | None, commits: str, every: int, order: Order, observer: Observer, address: str | None
) -> Backfill:
    """Measure the first-parent commits of ``A..B``, or every so many of them, counting back from B.

    They are measured in a random order, so that a spell in which the host is slow is not a stretch of the history.
    """
    first, dots, last = commits.partition("..")
    if not (first and dots) or last.startswith("."):
        raise InputError(f"--commits takes a range such as v1.0..main or HEAD~20..HEAD, not {commits!r}")
    _check_targets(order.targets)
    chosen = first_parent_line(first, last or "HEAD")[:0:-every][::-1]
    branch = order.branch or _branch_of(last or "HEAD")
    observer.say(f"measuring {count(len(chosen), 'commit')} of {branch}, in a random order")
    rows = {}
    for number, commit in enumerate(random.sample(chosen, len(chosen)), start=1):
        status, run, reason = _measure(where, commit, replace(order, branch=branch), observer, address)
        rows[commit] = CommitRow(
            commit=commit.id, subject=commit.subject, branch=branch, status=status, run=run, reason=reason
        )
        observer.say(f"{number}/{len(chosen)} {commit.id[:10]} {status}{f': {reason}' if reason else ''}")
    return Backfill([rows[commit] for commit in chosen])


def _check_targets(targets: Sequence[str]) -> None:
    if not (targets or project_target(targets)):
        raise InputError("--commits needs a kernelfleet.toml in this folder, or the names of benchmark files")
    for target in targets:
        if not (is_file(target) or is_project_file(target)):
            raise InputError(f"the suite {target} is installed code, which is the same at every commit; name a file")
        if not Path(target).is_file():
            raise InputError(f"there is no file {target}")


def _branch_of(ref: str) -> str:
    """Return the branch that a ref names, or else the one that is checked out, if the ref's commit is on it."""
    here = Path.cwd()
    for name in (ref, f"origin/{ref}"):
        full = repositories.ask(here, "rev-parse", "--symbolic-full-name", name) or ""
        if full.startswith(("refs/heads/", "refs/remotes/")):
            return full.split("/", 3 if full.startswith("refs/remotes/") else 2)[-1]
    current = repositories.current_branch(here)
    if not current or repositories.ask(here, "merge-base", "--is-ancestor", ref, "HEAD") is None:
        raise InputError(f"it is not known which branch {ref} is on; give --branch")
    return current


def _request_for(commit: Commit, order: Order, observer: Observer) -> RunRequest:
    with tempfile.TemporaryDirectory() as scratch:
        side = side_of(commit.id, Path(scratch).resolve() / "commit")
        plan = commit_plan(side, order.targets, order.filters, order.settings, observer.say)
    request = order.request_for(plan)
    of_commit = {"commit": commit.id, "committed_at": commit_time(Path.cwd(), commit.id), "dirty": False}
    return replace(request, provenance={**request.provenance, **of_commit}, unless_stored=True)


def _cut_short(database: Database, request: RunRequest) -> str | None:
    """Return a run of the same request that was cut short. Resuming it measures none of its results twice."""

    def work(plan: Plan) -> object:
        return plan.tasks, plan.settings, plan.projects[ONLY]["filters"]

    assert request.plan
    wanted = (work(request.plan), asdict(request.wanted), request.provenance["code_hash"], request.labels)
    for run in (runs.find_run(database, number) for number in runs.of_commit(database, request.provenance)):
        is_open = run.status not in (RUNNING, COMPLETE, INCOMPLETE_RUN) and not run.is_imported and run.plan.projects
        if is_open and (work(run.plan), run.hosts, run.code_hash, runs.origin_of(database, run.id)[1]) == wanted:
            return str(run.id)
    return None


def _measure(
    where: str | None, commit: Commit, order: Order, observer: Observer, address: str | None
) -> tuple[Fate, int | None, str | None]:
    try:
        request = _request_for(commit, order, observer)
    except InputError as error:
        return "failed", None, with_end_of_log(str(error), 2)
    with connect(where, write=True) as database:
        try:
            run = carry_out(database, replace(request, resume=_cut_short(database, request)), observer, address)
        except AlreadyStored:
            return "already stored", None, None
        report = run_report(database, run.id)
    if failure := next((result for result in report.results if result.status in FAILED), None):
        return "failed", run.id, f"{failure.benchmark}: {with_end_of_log(str(failure.reason), 2)}"
    if report.exit_code == INCOMPLETE:
        return "incomplete", run.id, "some results were lost, or nothing was measured"
    return "measured", run.id, None
