"""Measure ``ab``'s old and new code, its two sides, in a pair of processes that take samples alternately.

New pairs of processes are started until every comparison has a verdict. The first few are *screening* pairs, which only
find the variants that seem to have changed. The later, *confirming* pairs test whether those changes are real.

The two processes never take samples at the same time. In a *turn*, one of them warms up or takes one round of samples
while the other waits.
"""

import itertools
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.model.events import Began, Event
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.sides import BASE, HEAD, SIDES, SideCode, named, unnamed
from kernelfleet.workers.planning.ab_sides import import_path
from kernelfleet.workers.runners.comparison import Comparison
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.runners.messages import ChildSetup
from kernelfleet.workers.runners.supervisor import Supervisor
from kernelfleet.workers.stats.paired import SCREENING_PAIRS, PairedTest
from kernelfleet.workers.system import user_files

#: The rounds that each side takes in a screening pair, and in a confirming pair.
_SCREENING_ROUNDS, _CONFIRMING_ROUNDS = 15, 61
#: This many rounds are taken even if the time budget has run out.
_FEWEST_ROUNDS = 3
#: The number of the turn in which a process warms up. The turns that take samples count from 0.
_WARM_UP_TURN = -1
#: Both sides set up and verify a case at the same time if its arrays are known to be smaller than this.
_SMALL_CASE_BYTES = 64 << 20

#: A case, and a comparison of base against head for each of its variants that is still being measured.
_Case = tuple[Task, list[Comparison]]


def run(assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    """Measure pairs of processes until `PairedTest` has decided every comparison, then yield all the results."""
    ab_plan = assignment.plan.duel
    assert ab_plan
    test = PairedTest(ab_plan["threshold"], assignment.machine_count)
    sides = [_Side(name, ab_plan[name], assignment) for name in SIDES]
    cases: list[_Case] = []
    for task in tasks:
        shared = _on_both_sides(task)
        on_both = {named(side, variant) for side in SIDES for variant in shared}
        unmatched = replace(task, variants=[name for name in task.variants if name not in on_both])
        yield from unmatched.unmeasured(assignment.machine.name, "skipped", "the other side lacks it")
        cases.append((task, [Comparison(variant) for variant in shared]))
    for pair_index in itertools.count():
        undecided = _undecided(cases, test)
        if not undecided:
            break
        with ExitStack() as processes:
            supervisors = [processes.enter_context(closing(Supervisor(side.setup(undecided)))) for side in sides]
            pair = _Pair(assignment, sides, supervisors, pair_index)
            for task, comparisons in undecided:
                yield from assignment.with_host_lock(pair.measure(task, comparisons))
    for _, comparisons in cases:
        for comparison in comparisons:
            yield from comparison.results()


def _on_both_sides(task: Task) -> list[str]:
    in_base = [variant for side, variant in map(unnamed, task.variants) if side == BASE]
    return [variant for variant in in_base if named(HEAD, variant) in task.variants]


def _undecided(cases: Sequence[_Case], test: PairedTest) -> list[_Case]:
    """Return the comparisons that need another pair of processes, by case."""
    all_comparisons = [comparison for _, comparisons in cases for comparison in comparisons]
    needs_more = test.undecided([comparison.log_ratios for comparison in all_comparisons])
    undecided = set(itertools.compress(all_comparisons, needs_more))
    by_case = [
        (task, [comparison for comparison in comparisons if comparison in undecided and not comparison.has_failed])
        for task, comparisons in cases
    ]
    return [(task, comparisons) for task, comparisons in by_case if comparisons]


class _Side:
    """Where one side's source files are on this host."""

    def __init__(self, name: str, code: SideCode, assignment: Assignment) -> None:
        self._name, self._assignment = name, assignment
        # `locate` takes a file, so give it a dummy name and keep the folder.
        root = user_files.locate(str(Path(code["root"], "__root__")), code["texts"]).parent
        self._files = {benchmark: str(root / path) for benchmark, path in code["files"].items()}
        self._origins = code["modules"] | self._files
        self._import_path = import_path(root, root / code["folder"])

    def setup(self, cases: Sequence[_Case]) -> ChildSetup:
        setup = self._assignment.child_setup([self.own_task(*case) for case in cases])
        # The files are on this host's disk already, so their texts are not sent to the process.
        return replace(setup, files={file: {} for file in self._files.values()}, import_path=self._import_path)

    def own_task(self, task: Task, comparisons: Sequence[Comparison]) -> Task:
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


class _Pair:
    """One process of each side. While either takes a turn, the other does nothing."""

    def __init__(
        self, assignment: Assignment, sides: Sequence[_Side], supervisors: Sequence[Supervisor], index: int
    ) -> None:
        self._assignment, self._sides, self._supervisors, self._index = assignment, sides, supervisors, index
        self._has_started = False

    def measure(self, task: Task, comparisons: list[Comparison]) -> Iterator[Event]:
        """Add this pair's times to some comparisons of one case."""
        if self._index in (0, SCREENING_PAIRS):  # Report progress when screening starts, and when confirming does.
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
            base, head = (
                _Process(supervisor, side.own_task(task, group), processes_at_once=2 if set_up_at_once else 1)
                for side, supervisor in zip(self._sides, self._supervisors, strict=True)
            )
            if is_exclusive:
                yield from self._one_after_the_other([base, head], group)
            else:
                yield from self._interleave([base, head], group, set_up_at_once)
                yield from _run_all([base.finish(), head.finish()], at_once=is_small)
            for comparison in group:
                if not comparison.add(base.results[comparison.variant], head.results[comparison.variant]):
                    waiting.append(comparison)  # The sides used different clocks, so time both again from Python.

    def _interleave(
        self, processes: list[_Process], comparisons: list[Comparison], set_up_at_once: bool
    ) -> Iterator[None]:
        for supervisor in self._supervisors:
            supervisor.start()
        yield from _run_all([process.wait_until_ready() for process in processes], at_once=set_up_at_once)
        for process in self._in_order(processes, _WARM_UP_TURN):
            yield from process.take_turn()
        yield from self._take_rounds(processes, len(comparisons))

    def _gpu_is_exclusive(self, task: Task, comparisons: list[Comparison]) -> bool:
        kinds = {task.kind_of(named(side, comparison.variant)) for comparison in comparisons for side in SIDES}
        return any(DEVICES[kind].admits_one_process(self._assignment.machine.hardware) for kind in kinds)

    def _one_after_the_other(self, processes: list[_Process], comparisons: list[Comparison]) -> Iterator[None]:
        """Let each side take all its rounds and end before the other starts, as an exclusive-process GPU needs."""
        for supervisor in self._supervisors:
            supervisor.close()
        for process in self._in_order(processes, _WARM_UP_TURN):
            yield from process.wait_until_ready()
            yield from process.take_turn()
            yield from self._take_rounds([process], len(comparisons))
            yield from process.finish()
            process.end()

    def _take_rounds(self, processes: list[_Process], variant_count: int) -> Iterator[None]:
        rounds = _SCREENING_ROUNDS if self._index < SCREENING_PAIRS else _CONFIRMING_ROUNDS
        deadline = time.monotonic() + len(processes) * self._assignment.plan.settings.budget * variant_count
        for turn in range(rounds):
            if turn >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                break
            for process in self._in_order(processes, turn):
                yield from process.take_turn()

    def _in_order(self, processes: list[_Process], turn: int) -> Iterable[_Process]:
        """Return the processes so that the side that goes first alternates, between turns and between pairs."""
        return processes if (self._index + turn) % 2 else reversed(processes)


def _run_all(steps: Sequence[Iterator[None]], at_once: bool) -> Iterator[None]:
    """Run generators to their ends, either a step of each at a time or one after another."""
    if at_once:
        yield from (None for _ in itertools.zip_longest(*steps))
    else:
        yield from itertools.chain(*steps)
