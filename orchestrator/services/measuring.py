"""Carry out a run: plan it, gather its hosts, measure, and leave every planned result with a status."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.fleet import access, connection
from kernelfleet.orchestrator.fleet.hosts import Allocation, Node, Wanted, assign
from kernelfleet.orchestrator.fleet.recorder import Recorder
from kernelfleet.orchestrator.fleet.scheduler import Observer, Scheduler
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.runs import COMPLETE, INCOMPLETE, PAIRED_KINDS, Run
from kernelfleet.orchestrator.services import projects
from kernelfleet.orchestrator.services.branches import follow_branch
from kernelfleet.orchestrator.services.runs import resume_command
from kernelfleet.orchestrator.store import Database, machines, results, runs
from kernelfleet.orchestrator.store.writing import RunWriter, close_abandoned
from kernelfleet.workers.detection.identity import code_hash, host_name
from kernelfleet.workers.host.worker import check_this_host
from kernelfleet.workers.model.plan import Plan, Settings
from kernelfleet.workers.model.project import ONLY, PROGRAM
from kernelfleet.workers.model.records import Key
from kernelfleet.workers.planning.forecast import CaseSeconds
from kernelfleet.workers.planning.projects import with_env_values
from kernelfleet.workers.planning.provenance import commit_warning, folder_of, provenance
from kernelfleet.workers.planning.reading import read_run


@dataclass(frozen=True)
class RunRequest:
    """A new run of ``plan``, or else the rest of the run named by ``resume``. A Ray job receives it as JSON."""

    plan: Plan | None = None
    #: The git commit and branch being measured, and kernelfleet's own version, as `provenance` returns them.
    provenance: Mapping[str, Any] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    wanted: Wanted = field(default_factory=Wanted)
    resume: str | None = None
    #: Seconds to wait for expected hosts.
    join_timeout: float = 30.0
    #: The forecast for each case, if there is one. It is not stored.
    expected_seconds: CaseSeconds = field(default_factory=dict)
    #: What to tell the user as the run starts.
    warning: str | None = None
    #: Whether to leave out the machines that have measured all of the plan at this commit.
    unless_stored: bool = False

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "RunRequest":
        plan = Plan.from_json(data["plan"]) if data["plan"] else None
        return replace(cls(**data), plan=plan, wanted=Wanted(**data["wanted"]))


@dataclass(frozen=True)
class Order:
    """What a user asked to have measured, where and how, before any benchmark has been read."""

    targets: Sequence[str] = ()
    filters: Sequence[str] = ()
    settings: Settings = field(default_factory=Settings)
    gguf: Path | None = None
    wanted: Wanted = field(default_factory=Wanted)
    labels: dict[str, str] = field(default_factory=dict)
    join_timeout: float = 30.0
    branch: str | None = None

    def request_for(self, plan: Plan) -> RunRequest:
        origin = provenance(plan, self.branch)
        return RunRequest(
            plan,
            origin,
            self.labels,
            self.wanted,
            join_timeout=self.join_timeout,
            warning=commit_warning(plan, origin),
        )


class AlreadyStored(Exception):
    """Every machine has measured the commit already."""


def plan_run(order: Order, say: Callable[[str], None]) -> RunRequest:
    """Read the benchmarks that an order names, and say how long measuring them will take if that is long."""
    reading = read_run(order.targets, order.filters, order.settings, order.gguf, say)
    return replace(order.request_for(reading.plan), expected_seconds=reading.expected_seconds)


def carry_out(database: Database, request: RunRequest, observer: Observer, address: str | None) -> Run:
    """Measure a request on the hosts at ``address`` (see `fleet.access`), and return the run as it ended."""
    access.check_address(address)
    if request.warning:
        observer.say(request.warning)
    close_abandoned(database)
    run = _resumable(database, request.resume, request.plan) if request.resume else None
    if run and run.status == COMPLETE:
        observer.say(f"run {run.id} is already complete")
        return run
    plan = run.plan if run else request.plan
    assert plan is not None
    wanted = awaited = request.wanted
    enrolled = []
    seen = {}
    if run:
        wanted = Wanted(**run.hosts)
        unfinished = _unfinished_machines(database, run)
        awaited = replace(wanted, expect=unfinished + [entry for entry in wanted.expect if entry.isdecimal()])
        enrolled, seen = machines.names_in_runs(database, [run.id]), machines.machines_of(database, run.id)
        if not access.is_cluster(address):
            _refuse_if_elsewhere(run, unfinished)
    if not access.is_cluster(address):
        check_this_host(plan)
    with access.open_hosts(address, plan) as hosts:
        stored: set[Node] = set()
        try:
            hosts.gather(awaited.missing, request.join_timeout if access.is_cluster(address) else 0, observer.say)
            assignment = assign(hosts.nodes, wanted, plan.settings.isas, enrolled, seen)
            for note in assignment.notes + assignment.shortfalls:
                observer.say(note)
            if request.unless_stored and not run:
                _leave_out_stored(database, request, assignment)
            hosts.send_files(assignment.work)
            if run:
                runs.take_over(database, run)
            else:
                _refuse_if_empty(assignment, hosts.nodes)
                run = runs.start_run(database, plan, request.provenance, request.labels, asdict(wanted))
            status, stored = measure(database, run, assignment, observer, address)
        finally:
            with connection.undisturbed():
                hosts.dismiss(stored)
    if not plan.duel:
        projects.take_over_runs(database, [run.id], folder_of(plan))
    if run.kind == "measure" and not request.unless_stored:
        for note in follow_branch(database, run.id, folder_of(plan)):
            observer.say(note)
    return replace(run, status=status)


def _leave_out_stored(database: Database, request: RunRequest, assignment: Allocation) -> None:
    """Take the machines that have every planned result out of an assignment, or raise `AlreadyStored`."""
    plan = request.plan
    assert plan is not None
    done: set[Key] = set()
    for run in (runs.find_run(database, number) for number in runs.of_commit(database, request.provenance)):
        # A program that was run with -k counts as done, though it may have measured only some of its benchmarks.
        filters = run.plan.projects[ONLY]["filters"] if ONLY in run.plan.projects else []
        has_counters = set(plan.settings.counters) <= set(run.plan.settings.counters)
        if has_counters and filters in ([], plan.projects[ONLY]["filters"]):
            done |= {result.key for result in results.results_of(database, run.id) if result.status != "lost"}
    had_work = bool(assignment.work)
    for node, its_machines in list(assignment.work.items()):
        assignment.work[node] = [machine for machine in its_machines if any(plan.still_to_measure(machine.name, done))]
        if not assignment.work[node]:
            del assignment.work[node]
    assignment.absent = {name: why for name, why in assignment.absent.items() if any(plan.still_to_measure(name, done))}
    if had_work and not (assignment.work or assignment.absent):
        raise AlreadyStored


def measure(
    database: Database, run: Run, assignment: Allocation, observer: Observer, address: str | None = None
) -> tuple[str, set[Node]]:
    """Have each node do its share. Return the run's status, and the nodes whose every result is now stored."""
    writer = RunWriter(database, run)
    writer.withdraw(assignment.replaced)
    writer.enrol(assignment.machines, assignment.absent)
    recorder = Recorder(writer.add, observer.say)
    scheduler = Scheduler(run, recorder, observer, writer.stored())
    how_to_resume = _how_to_resume(database, run, address)

    def close() -> str:
        if assignment.shortfalls or _unfinished_machines(database, run):
            writer.close(INCOMPLETE, "its worker never reported it")
            return INCOMPLETE
        writer.add([], COMPLETE)
        return COMPLETE

    observer.say(f"run {run.id}: measuring {_amount(run.plan)} on {count(len(writer.machines), 'machine')}")
    try:
        for name, reason in assignment.absent.items():
            scheduler.give_up(name, reason)
        scheduler.carry_out(assignment.work, len(writer.machines))
        status = recorder.finish(run.plan.settings.wait, close)
    except InfrastructureError as error:
        raise InfrastructureError(f"{error}; the hosts have kept their results, and {how_to_resume}") from None
    except BaseException as error:
        is_interrupt = isinstance(error, KeyboardInterrupt)
        ending, reason = ("interrupted", "the run was interrupted") if is_interrupt else ("failed", "the run failed")
        with connection.undisturbed():
            recorder.finish(0, lambda: writer.close(ending, reason))
        observer.say(f"run {run.id} {ending}; {how_to_resume}")
        raise
    if status == INCOMPLETE:
        observer.say(f"run {run.id} is incomplete; {how_to_resume}")
    return status, scheduler.finished


def _amount(plan: Plan) -> str:
    """Say how much a plan measures. How many benchmarks a program has is known only once a host has built it."""
    programs = [task for task in plan.tasks if task.origin == PROGRAM]
    numbers = {"program": len(programs), "result": plan.size - sum(len(task.variants) for task in programs)}
    return " and ".join(count(number, noun) for noun, number in numbers.items() if number) or "nothing"


def _how_to_resume(database: Database, run: Run, address: str | None) -> str:
    command = resume_command(database, run, address, as_job=bool(connection.job_settings()))
    return f"`{command}` measures what is missing" if command else "`kernelfleet ab` must be repeated"


def _resumable(database: Database, name: str, plan: Plan | None) -> Run:
    """``plan`` is the run's own, if it has just been made again."""
    run = runs.find_run(database, name)
    runs.refuse_if_running(run.id, run.status)
    if run.status == COMPLETE:
        return run
    if run.kind in PAIRED_KINDS:
        raise InputError(f"run {run.id} was made by `kernelfleet ab`, whose sides are measured together; repeat that")
    if run.is_imported or not run.plan.tasks:
        raise InputError(
            f"run {run.id} was imported, and code from a file of results is never executed; resume it where it was "
            "started, and import the whole file"
        )
    if run.code_hash != code_hash():
        raise InputError(
            f"run {run.id} cannot be resumed: another version of kernelfleet started it, and one run must not mix "
            "two versions' measurements. Its results so far are kept; start a new run without --resume"
        )
    return replace(run, plan=plan or with_env_values(run.plan))


def _unfinished_machines(database: Database, run: Run) -> list[str]:
    """Return those of a run's machines that have something left to measure."""
    done = {result.key for result in results.results_of(database, run.id) if result.status != "lost"}
    return [name for name in machines.names_in_runs(database, [run.id]) if any(run.plan.still_to_measure(name, done))]


def _refuse_if_elsewhere(run: Run, unfinished: Sequence[str]) -> None:
    hosts = {name.partition("+")[0] for name in unfinished}
    if hosts and host_name().partition("+")[0] not in hosts:
        raise InputError(f"run {run.id} lacks results of {', '.join(unfinished[:5])}, not of this host; give --address")


def _refuse_if_empty(assignment: Allocation, nodes: Sequence[Node]) -> None:
    if assignment.work or assignment.absent:
        return
    if nodes:
        raise InputError("no host in the cluster can run this selection")
    raise InfrastructureError("the cluster has no node that offers a CPU; --expect waits for hosts to join")
