"""How ``ab`` samples callables: each pair is two fresh processes, one for each side, which take turns.

In a *turn*, one of them warms up or takes one round of samples while the other waits.
"""

import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.model.events import Began, Event
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.sides import BASE, HEAD, SIDES, SideCode, named, unnamed
from kernelfleet.workers.planning.ab_sides import import_path
from kernelfleet.workers.runners import ab
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.runners.messages import ChildSetup
from kernelfleet.workers.runners.paired_times import PairedTimes
from kernelfleet.workers.runners.supervisor import Supervisor
from kernelfleet.workers.system import user_files

_ROUNDS = ab.Rounds(screening=15, confirming=61, fewest=3)
#: The number of the turn in which a process warms up. The turns that take samples count from 0.
_WARM_UP_TURN = -1
#: Both sides set up and verify a case at the same time if its arrays are known to be smaller than this.
_SMALL_CASE_BYTES = 64 << 20

#: A case, and a comparison of base against head for each of its variants that is still being measured.
_Case = tuple[Task, list[PairedTimes]]


def run(assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    return ab.measure(assignment, _Callables(assignment, tasks))


class _Callables:
    """An `ab.BothSides`."""

    def __init__(self, assignment: Assignment, tasks: Sequence[Task]) -> None:
        assert assignment.plan.duel
        self._assignment = assignment
        self._sides = {name: _SideFiles(name, assignment.plan.duel[name], assignment) for name in SIDES}
        self._cases: list[_Case] = [(task, list(map(PairedTimes, _on_both_sides(task)))) for task in tasks]

    def measure(self, pair: ab.Pair) -> Iterator[Event]:
        cases = [(task, [one for one in comparisons if not one.is_decided]) for task, comparisons in self._cases]
        undecided = [(task, comparisons) for task, comparisons in cases if comparisons]
        with ExitStack() as stack:
            supervisors = {
                name: stack.enter_context(closing(Supervisor(side.setup(undecided))))
                for name, side in self._sides.items()
            }
            processes = _TwoProcesses(self._assignment, self._sides, supervisors, pair)
            for task, comparisons in undecided:
                yield from self._assignment.with_host_lock(processes.measure(task, comparisons))

    def comparisons(self) -> list[PairedTimes]:
        return [comparison for _, comparisons in self._cases for comparison in comparisons]

    def results(self) -> Iterator[Result]:
        for task, comparisons in self._cases:
            on_both = {named(side, comparison.variant) for side in SIDES for comparison in comparisons}
            unmatched = replace(task, variants=[name for name in task.variants if name not in on_both])
            yield from unmatched.unmeasured(self._assignment.machine.name, "skipped", "the other side lacks it")
            for comparison in comparisons:
                yield from comparison.results()


def _on_both_sides(task: Task) -> list[str]:
    in_base = [variant for side, variant in map(unnamed, task.variants) if side == BASE]
    return [variant for variant in in_base if named(HEAD, variant) in task.variants]


class _SideFiles:
    """Where one side's source files are on this host."""

    def __init__(self, name: str, code: SideCode, assignment: Assignment) -> None:
        self._name, self._assignment = name, assignment
        # `locate` takes a file, so give it a dummy name and keep the folder.
        root = user_files.locate(str(Path(code["root"], "__root__")), code["texts"]).parent
        self._files = {benchmark: str(root / path) for benchmark, path in code["files"].items()}
        self._origins = code["modules"] | self._files
        self._import_path = import_path(root, root / code["folder"])
        self._own_folders = [str(root), str(root / code["folder"]), *code["origins"]]

    def setup(self, cases: Sequence[_Case]) -> ChildSetup:
        setup = self._assignment.child_setup([self.own_task(*case) for case in cases])
        # The files are on this host's disk already, so their texts are not sent to the process.
        return replace(
            setup,
            files={file: {} for file in self._files.values()},
            import_path=self._import_path,
            own_folders=self._own_folders,
        )

    def own_task(self, task: Task, comparisons: Sequence[PairedTimes]) -> Task:
        """Return a task with this side's benchmark file, and with no ``base:`` or ``head:`` before its variants."""
        variants = [comparison.variant for comparison in comparisons]
        on_gpu = [variant for variant in variants if named(self._name, variant) in task.on_gpu]
        return replace(
            task,
            origin=self._origins[task.benchmark],
            variants=variants,
            on_gpu=on_gpu,
            gpu_kinds={variant: task.kind_of(named(self._name, variant)) for variant in on_gpu},
            from_python=comparisons[0].from_python,
            in_step=True,
            short_samples=True,
        )


class _Process:
    """One side's process during one case. Its generator methods yield None as a heartbeat while they wait."""

    def __init__(self, supervisor: Supervisor, task: Task, processes_at_once: int) -> None:
        self._supervisor, self._events = supervisor, supervisor.measure(task, processes_at_once)
        self.results: dict[str, Result] = {}

    def wait_until_ready(self) -> Iterator[None]:
        """Wait until the process asks for a turn, or has nothing left to measure."""
        for result in self._events:
            if result:
                self.results[result.variant] = result
            elif self._supervisor.is_ready:
                return
            else:
                yield None

    def take_turn(self) -> Iterator[None]:
        if self._supervisor.is_ready:
            self._supervisor.answer(go_on=True)
            yield from self.wait_until_ready()

    def finish(self) -> Iterator[None]:
        """Have the process verify its variants again and report them."""
        while self._supervisor.is_ready:
            self._supervisor.answer(go_on=False)
            yield None
            yield from self.wait_until_ready()

    def end(self) -> None:
        """End the process, so that it lets go of its GPU."""
        self._supervisor.close()


class _TwoProcesses:
    """One process of each side. While either takes a turn, the other does nothing."""

    def __init__(
        self, assignment: Assignment, sides: dict[str, _SideFiles], supervisors: dict[str, Supervisor], pair: ab.Pair
    ) -> None:
        self._assignment, self._sides, self._supervisors, self._pair = assignment, sides, supervisors, pair
        self._has_started = False

    def measure(self, task: Task, comparisons: list[PairedTimes]) -> Iterator[Event]:
        """Add this pair's times to some comparisons of one case."""
        if self._pair.starts_a_stage:
            yield Began(self._assignment.machine.name, task)
        waiting = list(comparisons)
        while waiting:
            # A task times all its variants from Python or none, so the two kinds are measured separately.
            group = [comparison for comparison in waiting if comparison.from_python == waiting[0].from_python]
            waiting = [comparison for comparison in waiting if comparison not in group]
            is_small = all(comparison.is_smaller_than(_SMALL_CASE_BYTES) for comparison in group)
            is_exclusive = self._gpu_is_exclusive(task, group)
            # The first case includes each process's imports and compiling, which are too slow to wait for in turn.
            set_up_at_once = (is_small or not self._has_started) and not is_exclusive
            self._has_started = True
            processes = {
                name: _Process(self._supervisors[name], side.own_task(task, group), 2 if set_up_at_once else 1)
                for name, side in self._sides.items()
            }
            if is_exclusive:
                yield from self._one_after_the_other(processes, len(group))
            else:
                yield from self._interleave(processes, len(group), set_up_at_once)
                yield from _run_all([process.finish() for process in processes.values()], at_once=is_small)
            for comparison in group:
                if not comparison.add(*(processes[side].results[comparison.variant] for side in SIDES)):
                    waiting.append(comparison)  # The sides used different clocks, so time both again from Python.

    def _interleave(self, processes: dict[str, _Process], variant_count: int, set_up_at_once: bool) -> Iterator[None]:
        for supervisor in self._supervisors.values():
            supervisor.start()
        yield from _run_all([process.wait_until_ready() for process in processes.values()], at_once=set_up_at_once)
        for side in self._pair.order(_WARM_UP_TURN):
            yield from processes[side].take_turn()
        for order in self._pair.turns(_ROUNDS, 2 * self._assignment.plan.settings.budget * variant_count):
            for side in order:
                yield from processes[side].take_turn()

    def _gpu_is_exclusive(self, task: Task, comparisons: list[PairedTimes]) -> bool:
        kinds = {task.kind_of(named(side, comparison.variant)) for comparison in comparisons for side in SIDES}
        return any(DEVICES[kind].admits_one_process(self._assignment.machine.hardware) for kind in kinds)

    def _one_after_the_other(self, processes: dict[str, _Process], variant_count: int) -> Iterator[None]:
        """Let each side take all its rounds and end before the other starts, as an exclusive-process GPU needs."""
        for supervisor in self._supervisors.values():
            supervisor.close()
        for side in self._pair.order(_WARM_UP_TURN):
            process = processes[side]
            yield from process.wait_until_ready()
            yield from process.take_turn()
            for _ in self._pair.turns(_ROUNDS, self._assignment.plan.settings.budget * variant_count):
                yield from process.take_turn()
            yield from process.finish()
            process.end()


def _run_all(steps: Sequence[Iterator[None]], at_once: bool) -> Iterator[None]:
    """Run generators to their ends, either a step of each at a time or one after another."""
    if at_once:
        yield from (None for _ in itertools.zip_longest(*steps))
    else:
        yield from itertools.chain(*steps)
