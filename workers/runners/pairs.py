"""Pairs of fresh processes, taking a round each in turn at every case that is still undecided."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelfleet.workers.host.supervisor import Supervisor
from kernelfleet.workers.measuring.paired_samples import Bout
from kernelfleet.workers.model.events import Began, Event
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.sides import BASE, HEAD, SIDES, named, unnamed
from kernelfleet.workers.planning import user_files
from kernelfleet.workers.stats.paired import SCREENING_PAIRS, PairedTest

_SCREENING_ROUNDS, _CONFIRMING_ROUNDS, _FEWEST_ROUNDS = 15, 61, 3


def import_path(root: Path, folder: Path) -> list[str]:
    """A side's own modules come before any installed copy, or both sides would measure the same code."""
    paths = (one / inner for one in dict.fromkeys((folder, root)) for inner in (".typing", "src", ""))
    return [str(path) for path in paths if path.is_dir()]


class Duel:
    def __init__(
        self,
        machine: str,
        plan: Plan,
        machine_count: int,
        start: Callable[[Plan, Sequence[str]], Supervisor],
        in_turn: Callable[[Iterator[Event]], Iterator[Event]],
    ) -> None:
        """``start(plan, import_path)`` makes a process. ``in_turn(work)`` does some work under the host's lock."""
        assert plan.duel
        self._machine, self._start, self._in_turn = machine, start, in_turn
        self._test, self._budget = PairedTest(plan.duel["threshold"], machine_count), plan.settings.budget
        self._origins: dict[str, dict[str, str]] = {}
        self._recipes: dict[str, tuple[Plan, list[str]]] = {}
        for side in SIDES:
            self._set_up(side, plan.duel[side], plan)

    def _set_up(self, side: str, code: dict[str, Any], plan: Plan) -> None:
        root = user_files.locate(str(Path(code["root"], "__root__")), code["texts"]).parent
        files = {name: str(root / path) for name, path in code["files"].items()}
        self._origins[side] = code["modules"] | files
        own = Plan([], plan.settings, {file: {} for file in files.values()})
        self._recipes[side] = own, import_path(root, root / code["folder"])

    def run(self, tasks: Sequence[Task]) -> Iterator[Event]:
        cases = []
        for task in tasks:
            shared = [
                name
                for side, name in map(unnamed, task.variants)
                if side == BASE and named(HEAD, name) in task.variants
            ]
            alone = [name for name in task.variants if unnamed(name)[1] not in shared]
            yield from replace(task, variants=alone).unmeasured(self._machine, "skipped", "the other side lacks it")
            cases.append((task, list(map(Bout, shared))))
        every = [bout for _, bouts in cases for bout in bouts]
        for pair in itertools.count():
            wanted = dict(zip(every, self._test.undecided([bout.log_ratios for bout in every]), strict=True))
            undecided = [
                (task, live)
                for task, bouts in cases
                if (live := [bout for bout in bouts if not bout.has_failed and wanted[bout]])
            ]
            if not undecided:
                break
            with ExitStack() as held:
                processes = {side: held.enter_context(closing(self._start(*self._recipes[side]))) for side in SIDES}
                for position, (task, bouts) in enumerate(undecided):
                    yield from self._in_turn(self._visit(processes, task, bouts, pair, is_first=not position))
        for bout in every:
            yield from bout.results()

    def _visit(
        self, processes: dict[str, Supervisor], task: Task, bouts: list[Bout], pair: int, is_first: bool
    ) -> Iterator[Event]:
        if pair in (0, SCREENING_PAIRS):
            yield Began(self._machine, task)
        rounds, seconds = (
            _SCREENING_ROUNDS if pair < SCREENING_PAIRS else _CONFIRMING_ROUNDS,
            2 * self._budget * len(bouts),
        )
        waiting = list(bouts)
        while bouts := [bout for bout in waiting if bout.from_python == waiting[0].from_python]:
            corners = [_Corner(processes[side], self._own(side, task, bouts)) for side in SIDES]
            # Two processes may start at once, but nothing else that they do overlaps.
            for _ in (itertools.zip_longest if is_first else itertools.chain)(*(c.get_ready() for c in corners)):
                yield None
            deadline = time.monotonic() + seconds
            for done in range(rounds):
                if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                    break
                for corner in corners[:: 1 if (pair + done) % 2 else -1]:
                    yield from corner.take_round()
            for corner in corners:
                yield from corner.finish()
            again = [bout for bout in bouts if not bout.add(*(corner.results[bout.variant] for corner in corners))]
            waiting = [bout for bout in waiting if bout not in bouts] + again

    def _own(self, side: str, task: Task, bouts: list[Bout]) -> Task:
        return replace(
            task,
            origin=self._origins[side][task.benchmark],
            variants=[bout.variant for bout in bouts],
            on_gpu=[name for its_side, name in map(unnamed, task.on_gpu) if its_side == side],
            from_python=bouts[0].from_python,
            in_step=True,
        )


class _Corner:
    """One side's process during one case. Each step yields None now and then, to show that it is alive."""

    def __init__(self, process: Supervisor, task: Task) -> None:
        self._process, self._events = process, process.measure(task)
        self.results: dict[str, Result] = {}

    def get_ready(self) -> Iterator[None]:
        """Until it asks for a round, or has nothing left to measure."""
        for result in self._events:
            if result:
                self.results[result.variant] = result
            elif self._process.is_ready:
                return
            else:
                yield None

    def take_round(self) -> Iterator[None]:
        if self._process.is_ready:
            self._process.answer(True)
            yield from self.get_ready()

    def finish(self) -> Iterator[None]:
        while self._process.is_ready:
            self._process.answer(False)
            yield from self.get_ready()
