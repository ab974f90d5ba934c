"""The events that a worker yields while it runs, besides its results."""

from dataclasses import dataclass

from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Result


@dataclass(frozen=True)
class Began:
    """The worker is starting on a case, or on the next part of one. The results before this event can be stored."""

    machine: str
    task: Task
    #: What to call the part, such as one of a program's benchmarks.
    part: str | None = None


@dataclass(frozen=True)
class Listed:
    """A program has told its benchmarks, of which ``count`` are to be measured. The plan counts it as one result."""

    machine: str
    task: Task
    count: int


@dataclass(frozen=True)
class Waiting:
    """Another run or node is measuring on this host."""

    machine: str


@dataclass(frozen=True)
class Remark:
    """Something about the host that the user should know."""

    text: str


@dataclass(frozen=True)
class Ended:
    """The worker's last event. ``failure`` says why it stopped early, and is None if no error stopped it."""

    failure: str | None = None


#: None is a heartbeat: it shows that the worker is alive, and gives the consumer a chance to stop it.
Event = Result | Began | Listed | Waiting | Remark | Ended | None
