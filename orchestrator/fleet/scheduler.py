"""Collect results from the nodes, each of which works through the plan at its own pace, and notice any that stops."""

import queue
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Protocol

from kernelfleet.orchestrator.fleet.hosts import Deliver, Node
from kernelfleet.orchestrator.fleet.recorder import Recorder
from kernelfleet.orchestrator.model.runs import Run
from kernelfleet.workers.model.events import Ended, Event, Remark
from kernelfleet.workers.model.records import Key, Machine, Result, now

#: A node that does not answer for this long is given up, because Ray does not notice a frozen actor. A healthy worker
#: answers every few seconds, whatever it is measuring.
SILENT_SECONDS = 30.0
_TICK_SECONDS = 0.25
_EVENTS_AT_A_TIME = 2_000
_CLOCKS_AGREE_WITHIN = timedelta(minutes=1)


class Observer(Protocol):
    """Shows a run's progress.

    ``say`` gets each message for the user, ``expect`` the number of results that a machine still has to measure, and
    ``notice`` each event from a worker.
    """

    def say(self, message: str) -> None: ...

    def expect(self, machine: Machine, results: int) -> None: ...

    def notice(self, event: Event) -> None: ...


class Scheduler:
    def __init__(self, run: Run, recorder: Recorder, observer: Observer, stored: set[Key]) -> None:
        self._run, self._recorder, self._observer = run, recorder, observer
        self._done: defaultdict[str, set[Key]] = defaultdict(set)
        for key in stored:
            self._done[key[0]].add(key)
        self._inbox: queue.SimpleQueue[tuple[Node, list[Event]]] = queue.SimpleQueue()
        self._names: dict[Node, list[str]] = {}
        #: When each node that is still at work was last asked for events, the earliest first.
        self._asked: dict[Node, float] = {}
        #: The nodes that delivered everything.
        self.finished: set[Node] = set()
        #: The machines whose clocks are ahead.
        self._ahead: set[str] = set()

    def give_up(self, machine: str, reason: str) -> None:
        """Record what is left of a machine's work as lost."""
        if lost := self._run.plan.lost([machine], self._done[machine], reason):
            self._observer.say(f"{machine}: {len(lost)} results lost: {reason}")
            self._recorder.add(lost)

    def carry_out(self, work: Mapping[Node, Sequence[Machine]], machine_count: int) -> None:
        """Start every node, and collect until all have ended. ``machine_count`` includes the absent machines."""
        for node, machines in work.items():
            names = self._names[node] = [machine.name for machine in machines]
            for machine in machines:
                self._observer.expect(machine, self._run.plan.size - len(self._done[machine.name]))
            self._asked[node] = time.monotonic()
            done = set[Key]().union(*(self._done[name] for name in names))
            node.link.start(self._run.uid, names, done, machine_count, self._deliverer(node))
        while self._asked:
            if self._receive():
                self._drop_silent()
            self._recorder.flush()

    def _deliverer(self, node: Node) -> Deliver:
        return lambda events: self._inbox.put((node, events))

    def _receive(self) -> bool:
        """Handle a batch of replies. True if none is left waiting."""
        handled = 0
        with suppress(queue.Empty):
            while handled < _EVENTS_AT_A_TIME:
                node, events = self._inbox.get(block=not handled, timeout=_TICK_SECONDS)
                handled += 1 + len(events)
                if self._asked.pop(node, None) is not None:
                    self._handle(node, events)
        return handled < _EVENTS_AT_A_TIME

    def _handle(self, node: Node, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Ended):
                self._end(node, event.failure)
                return
            if isinstance(event, Result):
                self._recorder.add([self._dated_no_later_than_now(event)])
                self._done[event.machine].add(event.key)
            elif isinstance(event, Remark):
                self._observer.say(event.text)
            self._observer.notice(event)
        self._asked[node] = time.monotonic()
        node.link.collect(self._deliverer(node))

    def _dated_no_later_than_now(self, result: Result) -> Result:
        """Correct the time of a result from a host whose clock is ahead, since it would count as newer than it is."""
        ahead = datetime.fromisoformat(result.measured_at) - datetime.now(UTC)
        if ahead < _CLOCKS_AGREE_WITHIN:
            return result
        if result.machine not in self._ahead:
            self._ahead.add(result.machine)
            self._observer.say(
                f"warning: {result.machine}: its clock reads {result.measured_at[:16]} UTC, which is in the future, "
                "so its results are dated by this host's"
            )
        return replace(result, measured_at=now())

    def _drop_silent(self) -> None:
        while self._asked and time.monotonic() - self._asked[node := next(iter(self._asked))] > SILENT_SECONDS:
            del self._asked[node]
            self._end(node, f"no answer from its node for {SILENT_SECONDS:g} s")

    def _end(self, node: Node, failure: str | None) -> None:
        if failure is None:
            self.finished.add(node)
        for name in self._names[node]:
            if failure:
                self.give_up(name, failure)
            del self._done[name]
