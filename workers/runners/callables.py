"""The ordinary runner: one long-lived process calls a case's variants in interleaved rounds."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from kernelfleet.workers.model.events import Began, Event
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.runners.supervisor import Supervisor


def run(assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    """Measure each task. One process measures on the CPU and the first GPU, and each further GPU has its own."""
    setup = assignment.child_setup(tasks)
    with ExitStack() as processes:
        main = processes.enter_context(closing(Supervisor(setup)))
        further_gpus = {
            (kind, index): processes.enter_context(closing(Supervisor(replace(setup, gpu_ids={kind: ids[index]}))))
            for kind, ids in assignment.gpu_ids(tasks).items()
            for index in range(1, len(ids))
        }

        def measure(task: Task) -> Iterator[Event]:
            for (kind, index), supervisor in further_gpus.items():
                if variants := [variant for variant in task.variants if task.kind_of(variant) == kind]:
                    yield Began(assignment.machine.name, task)
                    yield from supervisor.measure(replace(task, variants=variants, gpu=index))
            # A plan expects results only from the CPU and the first GPU. Measure those last, so that a resumed run that
            # finds them knows that the case is done on every device.
            yield Began(assignment.machine.name, task)
            yield from main.measure(task)

        for task in tasks:
            yield from assignment.with_host_lock(measure(task))
