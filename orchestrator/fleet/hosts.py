"""The nodes of a cluster, and which of their machines a run is to measure."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import Protocol

from kernelfleet.kernels.api.needs import Needs
from kernelfleet.kernels.api.spelling import composed
from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.detection.capabilities import capabilities
from kernelfleet.workers.detection.identity import machine_name
from kernelfleet.workers.model.events import Event
from kernelfleet.workers.model.records import NATIVE, Key, Machine

#: The callback through which a `WorkerLink` passes on a worker's reply.
Deliver = Callable[[list[Event]], None]
#: A worker answers a request for events within this time, even if it has nothing to say.
POLL_SECONDS = 3.0


class WorkerLink(Protocol):
    """The connection to one node's worker. Each request is answered by one call of ``deliver``, from any thread.

    ``start`` makes the worker measure the machines in ``names``, leaving out the results in ``done``. ``machine_count``
    is the number of machines in the whole run. ``collect`` asks for the worker's next events.
    """

    def start(self, run_uid: str, names: list[str], done: set[Key], machine_count: int, deliver: Deliver) -> None: ...

    def collect(self, deliver: Deliver) -> None: ...


@dataclass(eq=False)
class Node:
    host: str
    link: WorkerLink
    machines: list[Machine] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    boot_id: str = ""
    #: What Ray calls it, which is all that is known of a node whose worker never started.
    hostname: str = ""
    #: The ISA caps that it was asked for, and the ones among them that its CPU cannot run.
    isas: list[str] = field(default_factory=lambda: [NATIVE])
    impossible_isas: list[str] = field(default_factory=list)
    #: Why it cannot measure at all.
    problem: str | None = None

    @property
    def names(self) -> list[str]:
        if self.problem:
            return [machine_name(self.host, isa) for isa in self.isas]
        return [machine.name for machine in self.machines]

    @property
    def aliases(self) -> set[str]:
        """Return every name that ``--expect`` could use for this node."""
        hosts = (self.host, self.hostname)
        return {*self.names, *hosts, *(machine_name(host, isa) for host in hosts for isa in self.isas)}


class Hosts(Protocol):
    """The nodes that a run can use."""

    nodes: list[Node]

    def gather(
        self, missing: Callable[[Sequence[Node]], list[str]], seconds: float, say: Callable[[str], None]
    ) -> None:
        """Fill ``nodes``, and wait up to ``seconds`` for more while ``missing`` names any."""

    def send_files(self, nodes: Collection[Node]) -> None:
        """Give some nodes the files of the plan's projects."""

    def dismiss(self, stored: Collection[Node]) -> None:
        """Stop every worker. Nodes in ``stored`` have all their results in the database, so may delete their copies."""


@dataclass(frozen=True)
class Wanted:
    """``--on``, ``--one-per-class`` and ``--expect``. An expected entry is a host's name or a number of hosts."""

    on: list[str] = field(default_factory=list)
    one_per_class: bool = False
    expect: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for names in ("on", "expect"):  # Hosts report their names in Unicode's composed form (NFC).
            object.__setattr__(self, names, [composed(name) for name in getattr(self, names)])

    def admits(self, node: Node) -> bool:
        candidates = list(zip_longest(node.names, node.machines))
        return any(
            not self.on or any(_matches(text, name, node, found) for text in self.on) for name, found in candidates
        )

    def missing(self, nodes: Sequence[Node]) -> list[str]:
        seen = {name for node in nodes for name in node.aliases}
        hosts = len({node.host for node in nodes if self.admits(node)})
        return [
            expected
            for expected in self.expect
            if expected not in seen and not (expected.isdecimal() and hosts >= int(expected))
        ]


@dataclass
class Allocation:
    #: The machines that each node is to measure.
    work: dict[Node, list[Machine]] = field(default_factory=dict)
    #: Machines that belong to the run and cannot be measured, each with the reason.
    absent: dict[str, str] = field(default_factory=dict)
    #: When a run is resumed: machine names that were guessed from ``--expect``, for hosts that have now joined under
    #: other names.
    replaced: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Why the run is incomplete even if every result arrives.
    shortfalls: list[str] = field(default_factory=list)

    @property
    def machines(self) -> list[Machine]:
        return [machine for machines in self.work.values() for machine in machines]


NEVER_JOINED = "it is not in the cluster; a node needs the head's Ray version, and its Python version to the patch"


def assign(
    nodes: Sequence[Node], wanted: Wanted, isas: Sequence[str], enrolled: Sequence[str] = (), seen: Collection[str] = ()
) -> Allocation:
    """Choose the machines of a run, and the node that measures each.

    For a run that is being resumed, ``enrolled`` names the machines that were chosen when it started, and ``seen``
    those of them that have joined it. The name of one that never joined was only guessed from ``--expect``.
    """
    assignment = Allocation()
    owners = _owners(nodes, assignment)
    machines = {machine.name: machine for node in nodes for machine in node.machines if owners[machine.name] is node}
    missing = wanted.missing(nodes)
    assignment.shortfalls += [
        f"{entry} hosts were expected, and fewer joined" for entry in missing if entry.isdecimal()
    ]
    chosen = list(enrolled)
    if not enrolled:
        chosen = _choose(owners, machines, wanted, strict=not missing)
        for host in (entry for entry in missing if not entry.isdecimal()):
            chosen += [host] if "+" in host else [machine_name(host, isa) for isa in isas or [NATIVE]]
    elif any(entry.isdecimal() for entry in wanted.expect):  # With a count, new hosts may join on resuming.
        chosen += [name for name in _choose(owners, machines, wanted, strict=False) if name not in enrolled]
    for guess in [name for name in enrolled if name not in seen and name not in owners]:
        if real := [name for node in nodes if guess in node.aliases and not node.problem for name in node.names]:
            assignment.replaced.append(guess)
            chosen = [name for name in dict.fromkeys(chosen + real) if name != guess]
    for name in chosen:
        if name in machines:
            assignment.work.setdefault(owners[name], []).append(machines[name])
        else:
            assignment.absent[name] = str(owners[name].problem) if name in owners else NEVER_JOINED
    for node in nodes:
        if node.problem and not assignment.absent.keys() & node.names:
            assignment.notes.append(f"{node.host} is left out: {node.problem}")
        if not node.names and node.aliases & set(wanted.expect):
            assignment.shortfalls.append(f"{node.host} was expected, and can measure nothing")
        assignment.notes += [f"{node.host} cannot run the {isa} instruction set" for isa in node.impossible_isas]
    return assignment


def _owners(nodes: Sequence[Node], assignment: Allocation) -> dict[str, Node]:
    """Choose one node for each machine name, a working one if there is one."""
    owners: dict[str, Node] = {}
    for node in sorted(nodes, key=lambda node: (bool(node.problem), node.host, node.boot_id)):
        for name in node.names:
            first = owners.setdefault(name, node)
            if first is not node and first.boot_id == node.boot_id:
                assignment.notes.append(f"{name} runs more than one Ray node, and is measured once")
            elif first is not node and not node.problem:
                raise InputError(f"two hosts are both named {name!r}; give each its own KERNELFLEET_MACHINE")
    return owners


def _choose(owners: dict[str, Node], machines: dict[str, Machine], wanted: Wanted, strict: bool) -> list[str]:
    """Return the names of the wanted machines. With ``strict``, an ``--on`` that matches nothing is an error."""
    matched: set[str] = set() if wanted.on else set(owners)
    for text in wanted.on:
        found = {name for name, node in owners.items() if _matches(text, name, node, machines.get(name))}
        if strict and not found:
            raise InputError(f"--on {text!r} matches none of {', '.join(sorted(owners)[:20])}")
        matched |= found
    expected = {name for name, node in owners.items() if {name, node.host, node.hostname} & set(wanted.expect)}
    if wanted.one_per_class:
        # By name, so that the same host stands for its class in every run.
        first: dict[str, str] = {}
        for name in sorted(matched & machines.keys(), key=lambda name: (name not in expected, name)):
            first.setdefault(machines[name].hardware.class_key, name)
        matched = set(first.values())
    return [name for name in owners if name in matched | expected]


def _matches(text: str, name: str, node: Node, machine: Machine | None) -> bool:
    """Match one ``--on``: a name or pattern, a Ray label as ``KEY=VALUE``, a hardware class, or a ``needs`` text."""
    key, equals, value = text.partition("=")
    if any(text == one or fnmatchcase(one, text) for one in (name, node.host)):
        return True
    if equals or machine is None:
        return bool(equals) and node.labels.get(key) == value
    if text == machine.hardware.class_key:
        return True
    try:
        needs = Needs.parse(text)
    except InputError:
        return False
    words = capabilities(machine.hardware, machine.environment.get("os", ""), machine.hardware.usable_cores or 1)
    return bool(needs.clauses) and not needs.unmet(words.__contains__)
