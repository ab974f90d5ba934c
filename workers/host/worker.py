"""One host's share of a run, with or without Ray."""

import os
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.detection import caps, machines
from kernelfleet.workers.detection.hardware import choose_cpus, detect_hardware
from kernelfleet.workers.detection.identity import host_name
from kernelfleet.workers.host.lock import HostLock
from kernelfleet.workers.host.supervisor import Supervisor
from kernelfleet.workers.model.events import Began, Event, Waiting
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.model.records import NATIVE, Key, Machine, Result
from kernelfleet.workers.runners.pairs import Duel


def _regain_priority() -> None:
    """Ray lowers its workers' priority. On Linux this acts on one thread, and on the processes that it starts."""
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))


def _gpus_of(machine: Machine) -> list[str | None]:
    """Those that a scheduler has left visible, or else all that work. A cap changes nothing on a GPU."""
    working = [str(index) for index, gpu in enumerate(machine.hardware.gpus) if not gpu["problem"]]
    if not working or machine.hardware.isa != NATIVE:
        return []
    return list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(working)).split(",")))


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

    def run(
        self, names: Collection[str] | None = None, done: Collection[Key] = (), machine_count: int | None = None
    ) -> Generator[Event, None, None]:
        """Measure the plan on the named machines (or all), but for the results in ``done``.

        ``machine_count`` is the number of machines in the whole run, if it has others than this host's.
        """
        _regain_priority()
        with closing(HostLock()) as lock:
            for machine in self.machines:
                if names is None or machine.name in names:
                    yield from self._run_on(
                        machine,
                        list(self._plan.still_to_measure(machine.name, done)),
                        lock,
                        machine_count or len(self.machines),
                    )

    def _run_on(self, machine: Machine, tasks: list[Task], lock: HostLock, machine_count: int) -> Iterator[Event]:
        gpus = (_gpus_of(machine) if any(task.on_gpu for task in tasks) else []) or [None]

        def start(plan: Plan, path: Sequence[str] = (), gpu: str | None = gpus[0]) -> Supervisor:
            return Supervisor(machine, plan, self._core_class, self._cpus, gpu, path)

        def in_turn(work: Iterator[Event]) -> Iterator[Event]:
            deadline, said = time.monotonic() + self._plan.settings.wait, False
            while not lock.try_acquire():
                if time.monotonic() > deadline:
                    raise _HostHeld
                yield None if said else Waiting(machine.name)
                said = True
                time.sleep(0.05)
            yield from work
            lock.release()

        done: set[Key] = set()
        with ExitStack() as held:
            if self._plan.duel:
                events = Duel(machine.name, self._plan, machine_count, start, in_turn).run(tasks)
            else:
                supervisors = [held.enter_context(closing(start(self._plan, gpu=gpu))) for gpu in gpus]
                events = (event for task in tasks for event in in_turn(_measure(machine.name, task, supervisors)))
            try:
                for event in events:
                    done |= {event.key} if isinstance(event, Result) else set()
                    yield event
            except _HostHeld:
                reason = f"another run held this host for more than {self._plan.settings.wait:g} s"
                yield from replace(self._plan, tasks=tasks).lost([machine.name], done, reason)


class _HostHeld(Exception):
    pass


def _measure(machine: str, task: Task, supervisors: Sequence[Supervisor]) -> Iterator[Event]:
    """There is a supervisor for each GPU. The planned results come last, so a case that has them is done on all."""
    on_gpu = [variant for variant in task.variants if variant in task.on_gpu]
    for index, supervisor in enumerate(supervisors[1:] if on_gpu else [], start=1):
        yield Began(machine, task)
        yield from supervisor.measure(replace(task, variants=on_gpu, gpu=index))
    yield Began(machine, task)
    yield from supervisors[0].measure(task)


def check_this_host(plan: Plan) -> None:
    """Refuse settings that this host cannot meet, before anything slow starts."""
    hardware = detect_hardware()
    if not host_name().isprintable() or len(host_name()) > 200:
        raise InputError(f"KERNELFLEET_MACHINE must be at most 200 printable characters, not {host_name()[:40]!r}")
    choose_cpus(hardware, plan.settings.cpus)
    for isa in plan.settings.isas or machines.default_isas():
        caps.capped(hardware, isa)
