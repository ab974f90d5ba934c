"""Live progress on standard error: bars on a terminal, and a line for each case in a log."""

import sys
import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.analysis.time_left import Forecast, TimeLeft
from kernelfleet.orchestrator.cli.output import say
from kernelfleet.orchestrator.formats.text import count, plain
from kernelfleet.orchestrator.model.results import result_id
from kernelfleet.workers.model.events import Began, Event, Listed, Waiting
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.project import PROGRAM
from kernelfleet.workers.model.records import FAILED, PLANNED_DEVICES, Machine, Result, case_key

_MOST_BARS = 16
#: How many of the last lines of a failed program's log are shown during the run. ``kernelfleet results`` has the rest.
_LOG_LINES = 12


class LiveProgress:
    def __init__(self, forecast: Forecast | None = None) -> None:
        """With a forecast, each machine's progress says how long it still needs."""
        self._forecast = forecast
        self._time_left: dict[str, TimeLeft] = {}
        #: The case that each machine is measuring, and when it began.
        self._current: dict[str, tuple[Task, float]] = {}
        self._live = sys.stderr.isatty()
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[doing]}", markup=False),
        )
        # Redraw only once a second, because drawing takes CPU time from a host that may be the one being measured.
        self._bars = Progress(
            *columns, console=Console(stderr=True), transient=True, disable=not self._live, refresh_per_second=1
        )
        self._tasks: dict[str, TaskID] = {}
        self._others = self._bars.add_task("other machines", total=0, visible=False, doing="")
        self._others_total = 0
        #: By machine, ``[results received, results expected]``.
        self._counts: dict[str, list[int]] = {}
        self._doing: dict[str, str] = {}
        self._have_waited: set[str] = set()
        #: The program whose benchmarks each machine is counting, in place of the program's own result.
        self._listed: dict[str, str] = {}

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._live:
            self._bars.stop()

    def say(self, message: str) -> None:
        if self._live:
            self._bars.console.print(plain(message), markup=False, highlight=False, emoji=False)
        else:
            say(message)

    def expect(self, machine: Machine, results: int) -> None:
        for warning in machine.warnings:
            self.say(f"warning: {machine.name}: {warning}")
        self._counts[machine.name] = [0, results]
        if self._forecast:
            self._time_left[machine.name] = TimeLeft(self._forecast)
        if len(self._tasks) < _MOST_BARS:
            self._tasks[machine.name] = self._bars.add_task(plain(machine.name), total=results, doing="")
        else:
            self._others_total += results
            self._bars.update(self._others, total=self._others_total, visible=True)

    def notice(self, event: Event) -> None:
        if isinstance(event, Result):
            if self._counts_as_progress(event):
                self._counts[event.machine][0] += 1
                self._bars.advance(self._tasks.get(event.machine, self._others))
            if event.status in FAILED:
                reason, _, log = str(event.reason).partition("\n")
                self.say(f"{event.machine}: {result_id(event)} {event.status}: {reason}")
                for line in log.splitlines()[-_LOG_LINES:]:
                    self.say(f"    {line}")
        elif isinstance(event, Listed):
            self._add_benchmarks(event)
        elif isinstance(event, Began):
            doing = event.part or case_id(event.task.benchmark, event.task.params)
            if self._doing.get(event.machine) != doing and not event.part:
                self._end_case(event.machine)
                self._current[event.machine] = event.task, time.monotonic()
            with_time_left = doing + self._describe_time_left(event.machine)
            self._update(event.machine, with_time_left)
            if not self._live and self._doing.get(event.machine) != doing:
                say("{}: {}/{} {}".format(event.machine, *self._counts[event.machine], with_time_left))
            self._doing[event.machine] = doing
        elif isinstance(event, Waiting):
            self._end_case(event.machine)
            self._update(event.machine, "waiting for its turn")
            if event.machine not in self._have_waited:
                self._have_waited.add(event.machine)
                self.say(f"{event.machine}: another run or node is measuring on this host; waiting to take turns")

    def _counts_as_progress(self, result: Result) -> bool:
        if result.role == PROGRAM:
            return self._listed.pop(result.machine, None) is None
        if result.program:
            return result.machine in self._listed
        return result.device in PLANNED_DEVICES

    def _add_benchmarks(self, event: Listed) -> None:
        self._listed[event.machine] = name = case_id(event.task.benchmark, event.task.params)
        self._counts[event.machine][1] += event.count - 1
        if event.machine in self._tasks:
            self._bars.update(self._tasks[event.machine], total=self._counts[event.machine][1])
            self.say(f"{event.machine}: measuring {count(event.count, 'benchmark')} of {name}")
        else:
            self._others_total += event.count - 1
            self._bars.update(self._others, total=self._others_total)

    def _end_case(self, machine: str) -> None:
        if machine in self._current and machine in self._time_left:
            task, began = self._current.pop(machine)
            case = case_key(task.benchmark, task.params)
            self._time_left[machine].finished(task.benchmark, case, time.monotonic() - began)

    def _describe_time_left(self, machine: str) -> str:
        seconds = self._time_left[machine].seconds if machine in self._time_left else 0
        return f" (about {seconds / 60:.0f} min left)" if seconds >= 60 else ""

    def _update(self, machine: str, doing: str) -> None:
        if machine in self._tasks:
            self._bars.update(self._tasks[machine], doing=plain(doing))


class QuietProgress:
    """Progress for a command that makes many short runs: it prints messages, but not each run's start or progress."""

    def __init__(self) -> None:
        self._warnings: set[str] = set()

    def say(self, message: str) -> None:
        if not message.startswith("run ") and message not in self._warnings:
            say(message)
        if message.startswith("warning: "):
            self._warnings.add(message)

    def expect(self, machine: Machine, results: int) -> None:
        pass

    def notice(self, event: Event) -> None:
        pass
