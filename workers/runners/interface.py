"""What a runner is given, and what it must do."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.host.messages import ChildSetup
from kernelfleet.workers.model.events import Event
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.model.records import Machine


@dataclass(frozen=True)
class Assignment:
    """One machine's part in a run."""

    machine: Machine
    plan: Plan
    core_class: str | None
    cpus: list[int]
    #: How many machines take part in the whole run.
    machine_count: int
    #: Waits for the host's lock, and holds it while the given work is done. Nothing may be built or timed outside it.
    with_host_lock: Callable[[Iterator[Event]], Iterator[Event]]

    def gpu_ids(self, tasks: Iterable[Task]) -> dict[str, list[str]]:
        """Return the machine's GPUs of each kind that these tasks use."""
        kinds = {task.kind_of(variant) for task in tasks for variant in task.on_gpu}
        return {kind: device.visible(self.machine.hardware) for kind, device in DEVICES.items() if kind in kinds}

    def child_setup(self, tasks: Sequence[Task]) -> ChildSetup:
        """Describe a process that can measure these tasks, on the first GPU of each kind that they use."""
        benchmarks: dict[str, list[str]] = {}
        for origin, name in dict.fromkeys((task.origin, task.benchmark) for task in tasks):
            benchmarks.setdefault(origin, []).append(name)
        first_gpus = {kind: ids[0] for kind, ids in self.gpu_ids(tasks).items() if ids}
        return ChildSetup(
            self.machine, self.plan.settings, self.core_class, self.cpus, benchmarks, self.plan.files, first_gpus
        )


#: Yields a result for every variant of every task, `Began` before a case, and None at least every second or so.
#: Closing the generator must end every process that it started.
Runner = Callable[[Assignment, Sequence[Task]], Generator[Event, None, None]]
