"""The machines that a ranking may have: as they were when each result was measured, with their prices and filters."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.orchestrator.services.machines import prices_by_machine
from kernelfleet.orchestrator.store import Database, machines
from kernelfleet.workers.model.records import Machine


@dataclass(frozen=True)
class MachineFilter:
    """Chooses machines by words in the names of their hardware, and by price."""

    cpu: str | None = None
    #: Also ``any`` or ``none``.
    gpu: str | None = None
    max_price: float | None = None

    def __post_init__(self) -> None:
        if self.max_price is not None and not self.max_price > 0:
            raise InputError(f"the highest price must be a positive number, not {self.max_price:g}")

    def __str__(self) -> str:
        gpu = {"any": "a GPU", "none": "no GPU"}.get((self.gpu or "").lower(), f"a GPU named {self.gpu!r}")
        parts = [self.cpu and f"a CPU named {self.cpu!r}", self.gpu and gpu]
        parts.append(f"a price of at most {self.max_price:g}" if self.max_price else None)
        return " and ".join(filter(None, parts))

    def allows(self, machine: Machine | None, price: float | None) -> bool:
        if self.max_price and not (price and price <= self.max_price):
            return False
        if self.cpu and not (machine and _has_words(machine.hardware.cpu_name or "unknown", self.cpu)):
            return False
        if not self.gpu:
            return True
        gpus = machine.hardware.gpu_summary if machine else ""
        return {"any": bool(gpus), "none": not gpus}.get(self.gpu.lower(), _has_words(gpus, self.gpu))


ANY_MACHINE = MachineFilter()


def _has_words(name: str, text: str) -> bool:
    """Match whole words, so that an L4 is not an L40S."""
    return set(re.findall(r"\w+", text.casefold())) <= set(re.findall(r"\w+", name.casefold()))


class Entrants:
    def __init__(self, database: Database, wanted: MachineFilter) -> None:
        self.by_name, self.prices = machines.machines_by_name(database), prices_by_machine(database)
        self._wanted, self._facts = wanted, machines.facts_by_class(database)
        self._as_measured: dict[tuple[str, str | None], Machine | None] = {}
        self._allowed: dict[tuple[str, str | None], bool] = {}

    def as_measured(self, host: str, hardware_class: str | None) -> Machine | None:
        """Return a machine with the CPU and the GPUs that it had in some class. A CPU-only build reports no GPU."""
        if (host, hardware_class) not in self._as_measured:
            machine, facts = self.by_name.get(host), self._facts.get(hardware_class or "")
            if machine and facts and facts != machine.hardware.stable_facts:
                are_same = facts["gpus"] == machine.hardware.stable_facts["gpus"]
                gpus = (
                    machine.hardware.gpus if are_same else [{"name": name, "problem": None} for name in facts["gpus"]]
                )
                machine = replace(machine, hardware=replace(machine.hardware, cpu=facts["cpu"], gpus=gpus))
            self._as_measured[host, hardware_class] = machine
        return self._as_measured[host, hardware_class]

    def allows(self, row: Record) -> bool:
        key = (row.machine, row.hardware_class)
        if key not in self._allowed:
            self._allowed[key] = self._wanted.allows(self.as_measured(*key), self.prices.get(row.machine))
        return self._allowed[key]

    def check_baseline(self, baseline: str | None, classes: Collection[str]) -> None:
        if baseline is not None and baseline not in self.by_name and baseline not in classes:
            raise unknown("machine", baseline, self.by_name)

    def refuse_if_filtered_out(self, baseline: str | None) -> None:
        """Call this once `allows` has seen every result. ``baseline`` is a machine or a hardware class."""
        if self._allowed and not any(self._allowed.values()):
            raise InputError(f"no machine has {self._wanted}; `kernelfleet machines` lists them")
        of_baseline = [is_allowed for key, is_allowed in self._allowed.items() if baseline and baseline in key]
        if of_baseline and not any(of_baseline):
            raise InputError(f"the baseline, {baseline}, is not among the machines that have {self._wanted}")
