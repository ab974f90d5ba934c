"""List runs, follow their progress, exclude them, and say how to measure one of their results again."""

import difflib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.text import plain
from kernelfleet.orchestrator.model.results import result_id
from kernelfleet.orchestrator.model.runs import COMPLETE, RUNNING, MachineProgress, Run, RunHead, RunRow
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services.database import name_from_anywhere
from kernelfleet.orchestrator.store import Database, machines, results, run_lists, runs
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.project import ONLY, is_bookkeeping
from kernelfleet.workers.model.records import FAILED, Machine, Result, case_key


class Exclusion(TypedDict):
    run: int
    #: The reason, or None for a run that counts again.
    excluded: str | None


class FailureRow(TypedDict):
    machine: str
    id: str
    status: str
    reason: str | None


@dataclass(frozen=True)
class Progress:
    run: Run
    machines: list[MachineProgress]
    #: The failed results, and after them the lost ones.
    failures: list[FailureRow]
    #: Only for a run that ended before it had measured everything.
    resume_command: str | None


def list_runs(database: Database, limit: int | None = None, steps_too: bool = False) -> list[RunRow]:
    """Return the runs, the last started first, each with its count of results by status."""
    return run_lists.list_runs(database, limit, steps_too)


def run_heads(database: Database, limit: int | None = None, offset: int = 0) -> list[RunHead]:
    """Return the runs, the last started first. This is quicker than `list_runs`, because it counts no results."""
    return run_lists.run_heads(database, limit, offset=offset)


def filters_that_match_no_run(database: Database, scope: Scope) -> Iterator[str]:
    """Describe each label or branch of a scope that no run has, with the nearest one that some run does have."""
    heads = run_heads(database) if scope.labels or scope.branch else []
    labels = {f"{name}={value}" for head in heads for name, value in head["labels"].items()}
    wanted = [("label", f"{name}={value}", labels) for name, value in scope.labels.items()]
    if scope.branch:
        wanted.append(("branch", scope.branch, {head["git_branch"] for head in heads if head["git_branch"]}))
    for kind, text, known in wanted:
        if text not in known:
            near = difflib.get_close_matches(text, known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else "`kernelfleet runs` lists the runs"
            yield f"no run has the {kind} {text!r}; {hint}"


def count_runs(database: Database) -> int:
    return run_lists.count_runs(database)


def runs_of(database: Database, machine: str, benchmark: str) -> dict[int, str]:
    """Return the kind of each run in which a machine has a result of a benchmark. The newest is first."""
    return run_lists.runs_of(database, machine, benchmark)


def describe(head: RunHead) -> str:
    """Say when a run started and what code it measured, as in ``2026-03-01 02:00, 4f2a9c01de on main``."""
    code = " on ".join(filter(None, [(head["git_commit"] or "")[:10], head["git_branch"]]))
    facts = [head["started_at"][:16].replace("T", " "), code, plain(head["labels"])]
    return plain(", ".join(filter(None, facts)))


def resume_command(database: Database, run: Run, address: str | None = None, as_job: bool = False) -> str | None:
    """Return the command that measures what a run is missing. An `ab` or an import cannot be resumed, and has none."""
    if run.plan.duel or run.is_imported or not run.plan.tasks:
        return None
    words = ["submit", "--address", "URL"] if as_job else ["tune" if run.plan.tuning else "run"]
    if address and not as_job:
        words += ["--address", address]
    return shlex.join(["kernelfleet", *words, "--resume", str(run.id), "--db", name_from_anywhere(database)])


def exclude(database: Database, names: Sequence[str], reason: str | None) -> list[Exclusion]:
    """Keep runs out of every analysis. If ``reason`` is None, let them count again."""
    if reason is not None and not (reason.strip() and reason.isprintable()):
        raise InputError("the reason must be one line of text")
    numbers = [runs.find_run(database, name).id for name in names]
    runs.exclude(database, numbers, reason)
    return [Exclusion(run=number, excluded=reason) for number in numbers]


def progress(database: Database, run_name: str | int, most_failures: int) -> Progress:
    """Return how far a run has got on each machine, and what has failed."""
    run = runs.find_run(database, run_name)
    rows = run_lists.progress_by_machine(database, run.id)
    failures = [
        FailureRow(machine=result.machine, id=result_id(result), status=result.status, reason=result.reason)
        for result in results.failures_of(database, run.id, most_failures)
    ]
    is_unfinished = run.status not in (RUNNING, COMPLETE)
    return Progress(run, rows, failures, resume_command(database, run) if is_unfinished else None)


def repeat_commands(database: Database, run_id: int, machine: str) -> dict[str, str | None]:
    """Return the command that measures each result of a machine in a run again, by id, the failed results first.

    A result that `kernelfleet run` did not make has none.
    """
    run = runs.find_run(database, run_id)
    described = machines.machines_of(database, run_id).get(machine)
    stored = [result for result in results.results_of(database, run_id, machine) if not is_bookkeeping(result)]
    stored.sort(key=lambda result: result.status not in FAILED)
    commands: dict[str, str | None] = dict.fromkeys(map(result_id, stored))
    if run.plan.duel or run.plan.tuning or run.is_imported:
        return commands
    tasks = {case_key(task.benchmark, task.params): task for task in run.plan.tasks}
    for result in stored:
        task, more = tasks.get(result.key[1]), []
        if ONLY in run.plan.projects:
            target = run.plan.projects[ONLY]["file"]
        elif task:
            target = task.origin if task.origin in run.plan.files else task.benchmark
            more = ["--gguf", task.extras["source"]["path"]] if "source" in task.extras else []
        else:
            continue
        words = [
            "kernelfleet",
            "run",
            target,
            "-k",
            result_id(result),
            *more,
            *_options(run.plan.settings, result, described),
        ]
        commands[result_id(result)] = shlex.join([*words, "--db", name_from_anywhere(database)])
    return commands


def _options(settings: Settings, result: Result, machine: Machine | None) -> list[str]:
    words = ["--isa", machine.hardware.isa] if machine else []
    words += ["--on", result.machine]
    if settings.check:
        words.append("--check")
    if settings.cpus:
        words += ["--cpus", ",".join(map(str, settings.cpus))]
    if settings.budget != Settings.budget:
        words += ["--budget", f"{settings.budget:g}"]
    if settings.timeout != Settings.timeout:
        words += ["--timeout", f"{settings.timeout:g}"]
    return words
