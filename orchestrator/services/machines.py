"""Describe this host, and list, compare and rename the machines that a database knows."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any, NotRequired, TypedDict, cast

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.analysis.short_lived import OnlyRun, short_lived
from kernelfleet.orchestrator.formats.readers.prices import HIGHEST
from kernelfleet.orchestrator.formats.text import in_a_sentence, plain
from kernelfleet.orchestrator.model.history import CatalogueEntry
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store import Database, annotations, benchmarks, machines
from kernelfleet.orchestrator.store.machines import SeenMachine
from kernelfleet.workers.model.records import Machine, case_key
from kernelfleet.workers.programs import llama_bench

_LONGEST_NAME = 200


class MachineRow(TypedDict):
    """A machine's name, class and environment, with the fields of its `Hardware`."""

    machine: str
    hardware_class: str
    architecture: str
    cpu: str | None
    cpu_signature: str | None
    features: list[str]
    usable_cores: int | None
    core_classes: dict[str, list[int]]
    caches: dict[str, int]
    all_caches: dict[str, int]
    numa_nodes: int | None
    memory_bytes: int | None
    gpus: list[dict[str, str | int | bool | None]]
    accelerators: list[str]
    isa: str
    environment: dict[str, str]
    last_seen: NotRequired[str]
    #: Why it is taken to be missing from the newest runs, if it is.
    missing: NotRequired[str | None]


class Renamed(TypedDict):
    machine: str
    was: str


class Price(TypedDict):
    name: str
    price_per_hour: float | None


class DifferingFact(TypedDict):
    fact: str
    machine: str
    value: str


def machine_row(machine: Machine, last_seen: str | None = None, missing: str | None = None) -> MachineRow:
    row: dict[str, object] = {"machine": machine.name, "hardware_class": machine.hardware.class_key}
    row |= asdict(machine.hardware) | {"environment": machine.environment}
    return cast(MachineRow, row | {"last_seen": last_seen, "missing": missing} if last_seen else row)


def detect(isas: str | None) -> list[Machine]:
    """Describe this host, under each of a list of ISA caps or else under its own default ones."""
    from kernelfleet.workers.detection import caps
    from kernelfleet.workers.detection.hardware import detect_hardware
    from kernelfleet.workers.detection.machines import default_isas, describe

    hardware = detect_hardware()
    return [describe(hardware, isa) for isa in (caps.parse_isas(isas) if isas else default_isas())]


def list_machines(database: Database) -> list[SeenMachine]:
    """Return each machine that has been measured, as it was last seen."""
    return machines.list_machines(database)


def short_lived_hosts(database: Database) -> dict[str, str]:
    """Return the hardware class of each host that existed for only one job, by the host's name."""
    by_name, prices = machines.machines_by_name(database), annotations.read_prices(database)
    return short_lived(
        OnlyRun(by_name[name], commit, datetime.fromisoformat(started_at))
        for name, (commit, started_at) in machines.only_runs(database).items()
        if name in by_name and name not in prices
    )


def as_ranked(database: Database, every: Sequence[Machine]) -> list[Machine]:
    """Return machines as `fastest` names them: one for each class of short-lived hosts, in place of those."""
    classes = short_lived_hosts(database)
    renamed = (replace(machine, name=classes.get(machine.name, machine.name)) for machine in every)
    return list({machine.name: machine for machine in renamed}.values())


def ranked_machines(database: Database) -> list[Machine]:
    return as_ranked(database, [seen.machine for seen in list_machines(database)])


def machines_that_tried(database: Database, entry: CatalogueEntry) -> list[str]:
    """Return the machines that have timed a variant of a case, or failed at it."""
    return machines.names_that_tried(database, case_key(entry["benchmark"], entry["params"]), entry["variant"])


def machines_with_results(database: Database, benchmark: str) -> list[str]:
    """Return the machines that have any result of a benchmark. Those that only skipped it come last."""
    return benchmarks.machines_of(database, benchmark)


def machines_in(database: Database, scope: Scope) -> list[Machine]:
    """Return the machines that a scope's names and hardware classes choose."""
    names = machines.names_matching(database, scope.machines)
    return [
        machine
        for machine, _ in machines.list_machines(database)
        if machine.name in names
        if any(fnmatchcase(machine.hardware.class_key, pattern) for pattern in scope.hardware_classes or ["*"])
    ]


def a_few_of(every: Sequence[Machine], most: int) -> list[str]:
    """Choose up to ``most`` machines to show by default: all if they fit, and otherwise one of each hardware class."""
    if len(every) <= most:
        return [machine.name for machine in every]
    first_of_class = {machine.hardware.class_key: machine.name for machine in reversed(every)}
    return sorted(first_of_class.values())[:most]


def rename(database: Database, old: str, new: str) -> list[Renamed]:
    """Give a machine's history to another name, joining the two if that has a history already."""
    if not (new == new.strip() and 0 < len(new) <= _LONGEST_NAME and new.isprintable()):
        raise InputError(f"a machine's name must be 1 to {_LONGEST_NAME} printable characters, not {new[:40]!r}")
    return [Renamed(machine=after, was=before) for before, after in machines.rename(database, old, new).items()]


def set_price(database: Database, name: str, per_hour: float) -> Price:
    """Say what an hour of a machine, or of any machine of a hardware class, costs. Zero takes the price away."""
    if not 0 <= per_hour < HIGHEST:
        raise InputError(f"the price of an hour must be a positive number, or 0 to remove it, not {per_hour:g}")
    known = names_for_prices(database)
    if name not in known:
        raise unknown("machine or hardware class", name, known)
    annotations.set_prices(database, {name: per_hour or None})
    return Price(name=name, price_per_hour=per_hour or None)


def names_for_prices(database: Database) -> set[str]:
    """Return the name of each machine and hardware class."""
    every = machines.machines_by_name(database).values()
    return {key for machine in every for key in (machine.name, machine.hardware.class_key)}


def of_unknown_hardware(database: Database) -> set[str]:
    """Return the machines whose hardware class may hold quite different ones.

    llama-bench gives a CPU's name and not its cores, and clouds sell each CPU in many sizes.
    """
    without_cores = machines.names_that_counted(database, llama_bench.ITEM_UNIT)
    return {
        name
        for name, machine in machines.machines_by_name(database).items()
        if not (machine.hardware.cpu_name or machine.hardware.cpu_signature)
        or (name in without_cores and not machine.hardware.usable_cores)
    }


def notes_on_classes(database: Database, by_class: bool) -> list[str]:
    """Say which machines a gate takes to be alike only because it was told to."""
    doubtful = sorted(of_unknown_hardware(database)) if by_class else []
    note = f"warning: --by-class joins machines whose hardware is unknown: {in_a_sentence(doubtful)}"
    return [note] if len(doubtful) > 1 else []


def prices_by_machine(database: Database) -> dict[str, float]:
    """Return each machine's own price, or else that of its host without the ISA cap, or else that of its class."""
    prices, found = annotations.read_prices(database), {}
    for name, machine in machines.machines_by_name(database).items() if prices else ():
        keys = [key for key in (name, name.partition("+")[0], machine.hardware.class_key) if key in prices]
        if keys:
            found[name] = prices[keys[0]]
    return found


def what_differs(compared: Sequence[Machine]) -> list[DifferingFact]:
    """Return each machine's value of every fact of hardware or environment on which the machines do not all agree."""
    common_features = set.intersection(*(set(machine.hardware.features) for machine in compared))
    facts: dict[str, dict[str, Any]] = {}
    for machine in compared:
        own_features = [feature for feature in machine.hardware.features if feature not in common_features]
        hardware = machine.hardware.stable_facts | {"features": own_features, "caches": machine.hardware.caches}
        facts[machine.name] = hardware | machine.environment
    return [
        DifferingFact(fact=fact, machine=name, value=plain(machine_facts.get(fact)))
        for fact in dict.fromkeys(fact for machine_facts in facts.values() for fact in machine_facts)
        if len({plain(machine_facts.get(fact)) for machine_facts in facts.values()}) > 1
        for name, machine_facts in facts.items()
    ]
