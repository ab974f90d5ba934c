"""The items that travel between a database and a file, or between two databases."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Required, TypedDict

from kernelfleet.workers.model.records import Machine, Result, digest
from kernelfleet.workers.programs.reading.problems import Notice


class RunRecord(TypedDict, total=False):
    """A run as it is stored, without the number that one database gave it. Times are ISO 8601, in UTC."""

    uid: Required[str]
    started_at: Required[str]
    kind: str
    status: str
    heartbeat_at: str
    finished_at: str | None
    labels: dict[str, str]
    git_commit: str | None
    git_branch: str | None
    git_dirty: bool | None
    committed_at: str | None
    version: str | None
    code_hash: str | None
    driver: dict[str, Any] | None
    plan: dict[str, Any] | None
    hosts: dict[str, Any] | None
    excluded: str | None
    project: str | None
    repository: str | None
    measures: dict[str, Any] | None
    #: Only a database's own record has this. It is never read from a file.
    imported: bool | None


class Setting(NamedTuple):
    """The hardware class and the environment of a machine. Both are None for a machine that was never seen."""

    hardware_facts: dict[str, Any] | None
    environment: dict[str, str] | None


@dataclass
class Incoming:
    """A run with its machines and results. A large run comes as several of these, which share ``run``."""

    run: RunRecord
    #: None stands for a machine that was expected, and never joined.
    machines: dict[str, Machine | None] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    #: By position in ``results``, the hardware and environment of each result for which they differ from ``machines``,
    #: as when a machine changed during the run, or the environment includes a variant's compiler.
    settings: dict[int, Setting] = field(default_factory=dict)
    #: Whether its results may already be stored under other runs, as when a CSV that kernelfleet exported is imported.
    may_be_stored: bool = False
    #: Whether the run's uid comes from all of its times, so that a stored run with that uid has them all.
    is_known_by_times: bool = False

    @property
    def is_foreign(self) -> bool:
        """Whether it is from another tool's file. Such a run has no kind until it is stored."""
        return "kind" not in self.run


@dataclass(frozen=True)
class LastSeen:
    """A machine as it was when it was last seen."""

    machine: Machine
    at: str


class SeriesAlias(NamedTuple):
    """Says that imported results of one name belong to the series of another, such as one that has been renamed."""

    #: The `alias_key` of the name that results arrive with.
    name: str
    #: The machine that it holds for, or "" for all.
    machine: str
    #: It holds for results that were measured up to this time. "" stands for any result in another tool's file.
    until: str
    case_key: str
    variant: str


def alias_key(case_key: str, variant: str) -> str:
    return digest([case_key, variant])


StandaloneKind = Literal["acknowledgement", "former_name", "series_alias", "price", "culprit", "notice"]


@dataclass(frozen=True)
class Standalone:
    """A record that belongs to no run. All of its fields are text."""

    kind: StandaloneKind
    fields: dict[str, str]

    def in_project(self, names: Mapping[str, str]) -> "Standalone":
        """Return it with its project under the name that ``names`` gives for that, if any."""
        project = names.get(self.fields.get("project") or "") if self.fields.get("project") else None
        return Standalone(self.kind, self.fields | {"project": project}) if project else self


Item = Incoming | LastSeen | Standalone | Notice
