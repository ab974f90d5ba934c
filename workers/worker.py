"""One host's share of a run, with or without Ray."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.detection import caps, machines
from kernelfleet.workers.detection.hardware import choose_cpus, detect_hardware
from kernelfleet.workers.host_lock import HostLock
from kernelfleet.workers.plan import Plan, Task
from kernelfleet.workers.records import Machine, Result, result_key
from kernelfleet.workers.supervisor import Supervisor

Key = tuple[str, str, str]


@dataclass(frozen=True)
class Began:
    """A case is being measured."""

    machine: str
    task: Task


@dataclass(frozen=True)
class Waiting:
    """Another run or node is measuring on this host."""

    machine: str


#: None only shows that the worker is alive, and lets its consumer stop it.
Event = Result | Began | Waiting | None


def still_to_measure(plan: Plan, machine: str, done: Collection[Key]) -> Iterator[Task]:
    for task in plan.tasks:
        if variants := [v for v in task.variants if result_key(machine, task.benchmark, task.params, v) not in done]:
            yield replace(task, variants=variants)


class Worker:
    def __init__(self, plan: Plan) -> None:
        """Detects the host. Caps that it cannot run are left out, and listed in ``impossible_isas``."""
        self._plan = plan
        with suppress(PermissionError):  # Ray lowers its workers' priority.
            os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))
        hardware = detect_hardware()
        self._core_class, self._cpus = choose_cpus(hardware, plan.settings.cpus)
        isas = plan.settings.isas or machines.default_isas()
        self.impossible_isas = [isa for isa in isas if not caps.can_run(hardware, isa)]
        self.machines = [machines.describe(hardware, isa) for isa in isas if isa not in self.impossible_isas]

    def run(self, names: Collection[str] | None = None, done: Collection[Key] = ()) -> Iterator[Event]:
        """Measure the plan on the named machines (or all), but for the results in ``done``."""
        with closing(HostLock()) as lock:
            for machine in self.machines:
                if names is None or machine.name in names:
                    yield from self._run_on(machine, list(still_to_measure(self._plan, machine.name, done)), lock)

    def _run_on(self, machine: Machine, tasks: list[Task], lock: HostLock) -> Iterator[Event]:
        patience = self._plan.settings.wait
        with closing(Supervisor(machine, self._plan, self._core_class, self._cpus)) as supervisor:
            for position, task in enumerate(tasks):
                deadline, said = time.monotonic() + patience, False
                while not lock.try_acquire():
                    if time.monotonic() > deadline:
                        reason = f"another run held this host for more than {patience:g} s"
                        for rest in tasks[position:]:
                            yield from rest.unmeasured(machine.name, "lost", reason)
                        return
                    yield None if said else Waiting(machine.name)
                    said = True
                    time.sleep(0.05)
                yield Began(machine.name, task)
                yield from supervisor.measure(task)
                lock.release()


def check_this_host(plan: Plan) -> None:
    """Refuse settings that this host cannot meet, before anything slow starts."""
    hardware = detect_hardware()
    machines.host_name()
    choose_cpus(hardware, plan.settings.cpus)
    for isa in plan.settings.isas or machines.default_isas():
        if not caps.can_run(hardware, isa):
            raise InputError(f"this host ({hardware.cpu}) cannot run the {isa} instruction set")
