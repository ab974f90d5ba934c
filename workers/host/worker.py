"""Carry out a run's plan on one host, with or without Ray."""

import functools
import itertools
import os
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, cast

from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.host.cache import check_cache
from kernelfleet.workers.detection import caps, machines
from kernelfleet.workers.detection.hardware import choose_cpus, detect_hardware
from kernelfleet.workers.detection.identity import host_name
from kernelfleet.workers.model.events import Event, Remark, Waiting
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.model.project import PROGRAM
from kernelfleet.workers.model.records import Key, Result
from kernelfleet.workers.model.secrets import Secrets
from kernelfleet.workers.runners.choice import runner_for
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.system import perf_events
from kernelfleet.workers.system.cache_limit import limit_bytes
from kernelfleet.workers.system.lock import HostLock


class _HostBusy(Exception):
    """Another run has held the host's lock for longer than this one may wait."""


class Worker:
    def __init__(self, plan: Plan) -> None:
        """Detect the host. ISA caps that it cannot run are left out, and listed in ``impossible_isas``."""
        self._plan, self._secrets = plan, Secrets(plan.projects, os.environ)
        _regain_priority()
        hardware = detect_hardware()
        self._core_class, self._cpus = choose_cpus(hardware, plan.settings.cpus)
        isas = plan.settings.isas or machines.default_isas()
        self.impossible_isas = [isa for isa in isas if not caps.can_run(hardware, isa)]
        self.machines = [machines.describe(hardware, isa) for isa in isas if isa not in self.impossible_isas]

    def run(
        self, names: Collection[str] | None = None, done: Collection[Key] = (), machine_count: int | None = None
    ) -> Generator[Event, None, None]:
        """Measure the plan on the named machines (or all), except for the results in ``done``.

        ``machine_count`` is the number of machines in the whole run, and defaults to the number on this host. ``ab``
        divides its allowed rate of false alarms among them.
        """
        _regain_priority()
        count = (machine_count or len(self.machines)) * self._plan.families
        yield from map(Remark, _uncounted(self._plan))
        with closing(HostLock()) as lock:
            for machine in self.machines:
                if names is None or machine.name in names:
                    with_host_lock = functools.partial(self._with_lock, lock, machine.name)
                    assignment = Assignment(
                        machine, self._plan, self._core_class, self._cpus, count, with_host_lock, done
                    )
                    yield from self._run_on(assignment, list(self._plan.still_to_measure(machine.name, done)))

    def _run_on(self, assignment: Assignment, tasks: list[Task]) -> Iterator[Event]:
        done: set[Key] = set()
        try:
            for runner, group in itertools.groupby(tasks, functools.partial(runner_for, self._plan)):
                with closing(runner(assignment, list(group))) as events:
                    for event in events:
                        if isinstance(event, Result):
                            done.add(event.key)
                            event = self._secrets.hidden_in_result(event)
                        yield event
        except _HostBusy:
            reason = f"another run held this host for more than {self._plan.settings.wait:g} s; raise --wait"
            yield from replace(self._plan, tasks=tasks).lost([assignment.machine.name], done, reason)

    def _with_lock(self, lock: HostLock, machine: str, work: Iterator[Event]) -> Generator[Event, None, Any]:
        """Wait for the host's lock, then run ``work`` while holding it. Raise `_HostBusy` after ``--wait`` seconds."""
        deadline = time.monotonic() + self._plan.settings.wait
        announced = False
        while not lock.try_acquire():
            if time.monotonic() > deadline:
                raise _HostBusy
            yield None if announced else Waiting(machine)
            announced = True
            time.sleep(0.05)
        try:
            return (yield from cast(Generator[Event, None, Any], work))
        finally:
            lock.release()


def _uncounted(plan: Plan) -> Iterator[str]:
    """Say which of ``--counters`` this host will not count, and why."""
    by_cause: dict[str, list[str]] = {}
    for name in plan.settings.counters:
        if cause := perf_events.why_unavailable(name):
            by_cause.setdefault(cause, []).append(name)
    for cause, names in by_cause.items():
        yield f"warning: {host_name()} cannot count {', '.join(names)}: {cause}"
    formats = {name: one["format"] for project in plan.projects.values() for name, one in project["programs"].items()}
    tools = {task.benchmark for task in plan.tasks if task.origin == PROGRAM and formats[task.benchmark] != "time"}
    if tools and plan.settings.counters:
        yield f"warning: --counters leaves out {', '.join(sorted(tools))}: a tool chooses how often it repeats its work"


def _regain_priority() -> None:
    """Undo Ray's lowering of its workers' priority. On Linux this acts on one thread and the processes it starts."""
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))


def check_this_host(plan: Plan) -> None:
    """Refuse settings that this host cannot meet, before anything slow starts."""
    hardware = detect_hardware()
    if not host_name().isprintable() or len(host_name()) > 200:
        raise InputError(f"KERNELFLEET_MACHINE must be at most 200 printable characters, not {host_name()[:40]!r}")
    choose_cpus(hardware, plan.settings.cpus)
    for isa in plan.settings.isas or machines.default_isas():
        caps.capped(hardware, isa)
    check_cache()
    limit_bytes()
