"""A run from start to end: gather the hosts, measure, and leave every planned result with a status."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.fleet import connection
from kernelfleet.orchestrator.fleet.hosts import Assignment, Node, Wanted, assign
from kernelfleet.orchestrator.fleet.recorder import Recorder
from kernelfleet.orchestrator.fleet.scheduler import Observer, Scheduler
from kernelfleet.orchestrator.store import Database, reading, runs
from kernelfleet.orchestrator.store.writing import RunWriter, close_abandoned
from kernelfleet.workers.detection.identity import code_hash, host_name
from kernelfleet.workers.host.worker import check_this_host
from kernelfleet.workers.model.plan import Plan


@dataclass(frozen=True)
class Request:
    """A new run of ``plan``, or else the rest of the run named by ``resume``."""

    plan: Plan | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    wanted: Wanted = field(default_factory=Wanted)
    resume: str | None = None
    #: Seconds to wait for expected hosts.
    join_timeout: float = 30.0

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Request":
        return replace(cls(**data), plan=data["plan"] and Plan.from_json(data["plan"]), wanted=Wanted(**data["wanted"]))


def conduct(database: Database, request: Request, observer: Observer, address: str | None) -> runs.Run:
    """Carry out a request on the cluster at ``address``, or else on a private Ray. Returns the run as it ended."""
    if address:
        connection.check_address(address)
    close_abandoned(database)
    run = _resumable(database, request.resume) if request.resume else None
    plan = run.plan if run else request.plan
    assert plan is not None
    wanted = Wanted(**run.hosts) if run else request.wanted
    enrolled, unfinished = _progress_of(database, run) if run else ([], [])
    seen = reading.machines_of(database, run.id) if run else {}
    if run and run.status == "complete":
        observer.say(f"run {run.id} is already complete")
        return run
    if address is None:
        check_this_host(plan)
        if (
            run
            and unfinished
            and not any(name.partition("+")[0] == host_name().partition("+")[0] for name in unfinished)
        ):
            raise InputError(
                f"run {run.id} lacks results of {', '.join(unfinished[:5])}, not of this host; give --address"
            )
    with connection.existing_ray(address) if address else connection.private_ray() as variables:
        from kernelfleet.orchestrator.fleet.cluster import Cluster  # Ray reads its settings when it is imported.

        cluster, stored = Cluster(plan, variables), set[Node]()
        try:
            awaited = replace(wanted, expect=unfinished + list(filter(str.isdecimal, wanted.expect))) if run else wanted
            cluster.gather(awaited.missing, request.join_timeout if address else 0, observer.say)
            assignment = assign(cluster.nodes, wanted, plan.settings.isas, enrolled, seen)
            for note in assignment.notes + assignment.shortfalls:
                observer.say(note)
            if run:
                runs.take_over(database, run)
            else:
                _refuse_if_empty(assignment, cluster.nodes)
                run = runs.start_run(database, plan, request.provenance, request.labels, asdict(wanted))
            status, stored = measure(database, run, assignment, observer, address)
        finally:
            with connection.undisturbed():
                cluster.dismiss(stored)
    return replace(run, status=status)


def measure(
    database: Database, run: runs.Run, assignment: Assignment, observer: Observer, address: str | None = None
) -> tuple[str, set[Node]]:
    """Returns the run's status, and the nodes whose every result is now stored."""
    writer = RunWriter(database, run)
    writer.withdraw(assignment.replaced)
    writer.enrol(assignment.machines, assignment.absent)
    recorder = Recorder(writer, observer.say)
    scheduler = Scheduler(run, recorder, observer, writer.stored())
    command = "submit --address URL" if connection.job_settings() else f"run --address {address}" if address else "run"
    resume = f"`kernelfleet {command} --resume {run.id} --db {shlex.quote(database.name)}` measures what is missing"
    resume = "`kernelfleet ab` must be repeated" if run.plan.duel else resume
    status = "complete"

    def close() -> None:
        nonlocal status
        if assignment.shortfalls or _progress_of(database, run)[1]:
            status = "incomplete"
        if status == "complete":
            writer.add([], status)
        else:
            writer.close(status, "its worker never reported it")

    observer.say(f"run {run.id}: {run.plan.size} results on each of {len(writer.machines)} machine(s)")
    try:
        for name, reason in assignment.absent.items():
            scheduler.give_up(name, reason)
        scheduler.carry_out(assignment.work, len(writer.machines))
        recorder.insist(run.plan.settings.wait, close)
    except InfrastructureError as error:
        raise InfrastructureError(f"{error}; the hosts have kept their results, and {resume}") from None
    except BaseException as error:
        ending = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        with connection.undisturbed():
            recorder.insist(0, lambda: writer.close(ending, f"the run {'was ' * (ending != 'failed')}{ending}"))
        observer.say(f"run {run.id} {ending}; {resume}")
        raise
    if status == "incomplete":
        observer.say(f"run {run.id} is incomplete; {resume}")
    return status, scheduler.finished


def _resumable(database: Database, name: str) -> runs.Run:
    run = runs.find_run(database, name)
    assert run is not None
    runs.refuse_if_running(run.id, run.status)
    if run.kind == "ab" and run.status != "complete":
        raise InputError(f"run {run.id} was made by `kernelfleet ab`, whose sides are measured together; repeat that")
    if run.code_hash != code_hash() and run.status != "complete":
        raise InputError(f"run {run.id} was started by another version of kernelfleet's code; resume it with that one")
    return run


def _progress_of(database: Database, run: runs.Run) -> tuple[list[str], list[str]]:
    """A run's machines, and those of them with something left to measure."""
    counts = reading.counts_by_machine(database, run.id)
    return list(counts), [name for name, count in counts.items() if count < run.plan.size]


def _refuse_if_empty(assignment: Assignment, nodes: Sequence[Node]) -> None:
    if not assignment.work and not assignment.absent:
        if nodes:
            raise InputError("no host in the cluster can run this selection")
        raise InfrastructureError("the cluster has no node that offers a CPU; --expect waits for hosts to join")
