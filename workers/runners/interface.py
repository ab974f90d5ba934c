"""The interface of a runner: a function that measures some of a plan's tasks on one machine, and yields events."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from kernelfleet.workers.building.projects import BuildFailed, build
from kernelfleet.workers.detection.caps import cap_cpu
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.model.events import Event
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.model.records import Key, Machine
from kernelfleet.workers.programs.starting import Place
from kernelfleet.workers.runners.messages import ChildSetup

T = TypeVar("T")


@dataclass(frozen=True)
class Assignment:
    """One machine's part in a run."""

    machine: Machine
    plan: Plan
    #: The kind of core that ``cpus`` are, such as ``performance``. None where threads cannot be pinned.
    core_class: str | None
    cpus: list[int]
    #: The number of separate statistical tests in an ``ab``, which share its allowed rate of false alarms. It is the
    #: number of machines in the run, doubled if the plan has both programs and Python benchmarks.
    machine_count: int
    #: Waits for the host's lock, and holds it while the given work is done. Nothing may be built or timed outside it.
    with_host_lock: Callable[[Iterator[Event]], Generator[Event, None, Any]]
    #: The results that a resumed run has already.
    done: Collection[Key] = ()
    #: Folders that the measuring process imports from before any installed package.
    import_path: list[str] = field(default_factory=list)
    #: The error of each project that failed to build here, by its key in `Plan.projects`. A failed build is not
    #: retried.
    failed_builds: dict[str, BuildFailed] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return Place(self.machine, self.core_class, self.cpus, self.plan.settings)

    def locked(self, work: Generator[None, None, T]) -> Generator[Event, None, T]:
        """Do some work under the host's lock, and return what it returns."""
        return cast(T, (yield from self.with_host_lock(work)))

    def built(self, key: str) -> Generator[Event, None, Path]:
        """Build the project ``plan.projects[key]`` on this host if needed. Return its root, or raise `BuildFailed`."""
        if key not in self.failed_builds:
            try:
                hardware = self.machine.hardware
                return (yield from self.locked(build(self.plan.projects[key], hardware, self.cpus, cap_cpu(hardware))))
            except BuildFailed as error:
                self.failed_builds[key] = error
        raise self.failed_builds[key]

    def gpu_ids(self, tasks: Iterable[Task]) -> dict[str, list[str]]:
        """Return the ids of the machine's GPUs, for each kind of GPU that these tasks use."""
        kinds = {task.kind_of(variant) for task in tasks for variant in task.on_gpu}
        return {kind: device.visible(self.machine.hardware) for kind, device in DEVICES.items() if kind in kinds}

    def child_setup(self, tasks: Sequence[Task]) -> ChildSetup:
        """Describe a process that can measure these tasks, on the first GPU of each kind that they use."""
        benchmarks: dict[str, list[str]] = {}
        for origin, name in dict.fromkeys((task.origin, task.benchmark) for task in tasks):
            benchmarks.setdefault(origin, []).append(name)
        first_gpus = {kind: ids[0] for kind, ids in self.gpu_ids(tasks).items() if ids}
        setup = ChildSetup(self.machine, self.plan.settings, self.core_class, self.cpus, benchmarks, self.plan.files)
        return replace(setup, gpu_ids=first_gpus, import_path=self.import_path)


#: Yields a result for every variant of every task, `Began` before a case, and None at least every second or so.
#: Closing the generator must end every process that it started.
Runner = Callable[[Assignment, Sequence[Task]], Generator[Event, None, None]]
