"""One host's share of a run, with or without Ray."""

import os
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.detection import caps, machines
from kernelfleet.workers.detection.hardware import choose_cpus, detect_hardware
from kernelfleet.workers.events import Began, Event, Waiting
from kernelfleet.workers.host_lock import HostLock
from kernelfleet.workers.identity import host_name
from kernelfleet.workers.plan import Plan, Task
from kernelfleet.workers.records import Key, Machine
from kernelfleet.workers.supervisor import Supervisor


def _regain_priority() -> None:
    """Ray lowers its workers' priority. On Linux this acts on one thread, and on the processes that it starts."""
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))


class Worker:
    def __init__(self, plan: Plan) -> None:
        """Detects the host. Caps that it cannot run are left out, and listed in ``impossible_isas``."""
        self._plan = plan
        _regain_priority()
        hardware = detect_hardware()
        self._core_class, self._cpus = choose_cpus(hardware, plan.settings.cpus)
        isas = plan.settings.isas or machines.default_isas()
        self.impossible_isas = [isa for isa in isas if not caps.can_run(hardware, isa)]
        self.machines = [machines.describe(hardware, isa) for isa in isas if isa not in self.impossible_isas]

    def run(self, names: Collection[str] | None = None, done: Collection[Key] = ()) -> Generator[Event, None, None]:
        """Measure the plan on the named machines (or all), but for the results in ``done``."""
        _regain_priority()
        with closing(HostLock()) as lock:
            for machine in self.machines:
                if names is None or machine.name in names:
                    yield from self._run_on(machine, list(self._plan.still_to_measure(machine.name, done)), lock)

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
    if not host_name().isprintable() or len(host_name()) > 200:
        raise InputError(f"KERNELFLEET_MACHINE must be at most 200 printable characters, not {host_name()[:40]!r}")
    choose_cpus(hardware, plan.settings.cpus)
    for isa in plan.settings.isas or machines.default_isas():
        caps.capped(hardware, isa)
