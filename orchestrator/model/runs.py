"""A run, and the ways in which runs are listed."""

from dataclasses import dataclass
from typing import Any, TypedDict

from kernelfleet.workers.model.plan import Plan

RUNNING, COMPLETE, INCOMPLETE, ABANDONED = "running", "complete", "incomplete", "abandoned"
#: ``bisect`` makes an ``ab`` run for each step. The first has the kind `BISECT`, and stands for all of them in lists.
#: The others have the kind `STEP`, and share the first one's label `BISECT`.
BISECT, STEP = "bisect", "bisect step"
PAIRED_KINDS = ("ab", BISECT, STEP)
#: The ``reason`` given to each result that an abandoned run never measured.
DRIVER_DIED = "the run's driver died"
#: A driver updates its run's heartbeat every `HEARTBEAT_SECONDS`. After `SILENT_SECONDS` without, the run is abandoned.
HEARTBEAT_SECONDS, SILENT_SECONDS = 5, 60


@dataclass(frozen=True)
class Run:
    id: int
    uid: str
    status: str
    #: Empty for a run from another tool's file. It lacks the values of programs' ``env``, once it has been stored.
    plan: Plan
    #: A hash of kernelfleet's own measuring code when the run began. A result's ``code_hash`` is of its variant.
    code_hash: str
    #: How its hosts were chosen: the fields of `fleet.hosts.Wanted`.
    hosts: dict[str, Any]
    #: ``measure``, ``check``, ``import``, one of `PAIRED_KINDS`, ``tune`` (the search), or ``tuned`` (the run that
    #: then times its winners).
    kind: str = "measure"
    #: Whether it came from a file. Anyone may have written that, so nothing that its plan names may be executed.
    is_imported: bool = False
    #: Why it is left out of every analysis, if it is.
    excluded: str | None = None


class RunHead(TypedDict):
    """A run's own fields, which can be read without counting its results. "Head" here means header."""

    id: int
    status: str
    kind: str
    started_at: str
    git_commit: str | None
    git_branch: str | None
    git_dirty: bool | None
    labels: dict[str, str]
    excluded: str | None
    #: "" for none.
    project: str
    #: Whether analyses use it, which they do if it is of kind ``measure`` or ``import`` and has not been excluded.
    in_history: bool


class StatusCounts(TypedDict):
    ok: int
    skipped: int
    wrong: int
    crashed: int
    timeout: int
    lost: int


class MachineProgress(StatusCounts):
    machine: str
    to_come: int


class _RunFacts(TypedDict):
    run: int
    status: str
    kind: str
    started_at: str
    finished_at: str | None
    machines: list[str]
    labels: dict[str, str]
    commit: str | None
    branch: str | None
    dirty: bool | None
    version: str | None
    excluded: str | None
    project: str | None


class RunRow(_RunFacts, StatusCounts):
    """A run with its machines, and its count of results by status."""


@dataclass(frozen=True)
class UnfinishedRun:
    """A run that has not measured all that it planned."""

    id: int
    status: str

    def __str__(self) -> str:
        states = {RUNNING: "is still running", INCOMPLETE: "is incomplete", "failed": "failed"}
        return f"run {self.id} {states.get(self.status, f'was {self.status}')}"


@dataclass(frozen=True)
class Attendance:
    """One run of the history, and the machines that it was to measure."""

    run: int
    status: str
    started_at: str
    joined: set[str]
    #: The machines that were expected, and never joined.
    absent: set[str]
