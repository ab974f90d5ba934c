"""A series, its points, and the names by which it is known."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, TypedDict

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.orchestrator.model.results import Record, record_of
from kernelfleet.workers.model.records import FAILED, SkipKind


class Point(NamedTuple):
    """One result of a series. It is a tuple because a history may hold millions."""

    case_id: int
    machine_id: int
    variant: str
    device: str
    branch: str
    run: int
    commit: str | None
    #: When it was measured, as the database's own text. Parsing them all would double the time to read a history.
    timestamp: str
    status: str
    reason: str | None
    #: Zero unless the status is ``ok``.
    median_ns: float
    low_ns: float | None
    high_ns: float | None
    best_ns: float | None
    #: What disturbed it, with commas between.
    noise: str | None
    threads: int | None
    definition_hash: str | None
    code_hash: str | None
    hardware_class_id: int
    environment_id: int
    skip_kind: SkipKind | None = None

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it has no time, and only records that a program succeeded or was not selected to run.

        A success of this kind ends a streak of failures.
        """
        return (self.status == "ok" and not self.median_ns) or self.skip_kind == "not_chosen"

    @property
    def measured(self) -> datetime:
        return parse_timestamp(self.timestamp)

    @property
    def measured_at(self) -> str:
        return self.measured.isoformat()


def parse_timestamp(text: str) -> datetime:
    """Read a time as either database spells it. SQLite's has no zone, and is in UTC."""
    parsed = datetime.fromisoformat(text)
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


class VariantOnMachine(TypedDict):
    """Names one variant of one case on one machine. Most rows start with these fields."""

    machine: str
    device: str
    id: str
    benchmark: str
    params: Params
    variant: str


class SeriesName(VariantOnMachine):
    branch: str | None


def series_key(row: SeriesName) -> tuple[str, str, str, str | None]:
    """Return what `Record.series` is for the series' results."""
    return row["machine"], row["id"], row["device"], row["branch"]


class CatalogueEntry(TypedDict):
    """A variant of a case that has a time on some machine."""

    id: str
    benchmark: str
    params: Params
    variant: str


class Subject(NamedTuple):
    """Identifies a series, for acknowledgements and notices.

    ``machine`` is a machine's name or a hardware class's key. ``branch`` is "" for results that have no branch.
    """

    case_key: str
    machine: str
    variant: str
    device: str
    branch: str


@dataclass(frozen=True)
class Acknowledgement:
    subject: Subject
    #: When the first result of the accepted change was measured.
    at: str
    note: str
    acknowledged_at: str


@dataclass(frozen=True)
class Series:
    #: A machine's name, or a hardware class's key.
    machine: str
    device: str
    case_key: str
    benchmark: str
    params: Params
    variant: str
    branch: str
    #: The oldest first.
    points: list[Point]
    #: The names behind the ids in its points.
    machine_names: Mapping[int, str]
    class_keys: Mapping[int, str]
    #: If it ends in a failure that was measured outside git, a branch that has had a good result since.
    has_passed_on: str | None = None

    @property
    def id(self) -> str:
        return f"{case_id(self.benchmark, self.params)}/{self.variant}"

    @property
    def subject(self) -> Subject:
        return Subject(self.case_key, self.machine, self.variant, self.device, self.branch)

    @property
    def variant_on_machine(self) -> VariantOnMachine:
        return VariantOnMachine(
            machine=self.machine,
            device=self.device,
            id=self.id,
            benchmark=self.benchmark,
            params=self.params,
            variant=self.variant,
        )

    @property
    def name(self) -> SeriesName:
        return {**self.variant_on_machine, "branch": self.branch or None}

    def records(self) -> list[Record]:
        return [
            record_of(
                {
                    **point._asdict(),
                    "machine": self.machine_names[point.machine_id],
                    "benchmark": self.benchmark,
                    "params": self.params,
                    "branch": self.branch or None,
                    "measured_at": point.measured_at,
                    "median_ns": point.median_ns or None,
                    "noise": point.noise.split(",") if point.noise else [],
                    "hardware_class": self.class_keys.get(point.hardware_class_id),
                }
            )
            for point in self.points
            if not point.is_bookkeeping
        ]


def timed(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if point.median_ns]


def trailing_failures(points: Sequence[Point]) -> list[Point]:
    """Return one failed point for each run in the streak of failures that ends a series, the oldest first.

    The list is empty unless the newest result failed. A lost result is neither a pass nor a failure, so it does not end
    the streak. In a hardware class's series, a run has failed if it failed on any machine.
    """
    failures = []
    for _, run in itertools.groupby(reversed(points), lambda point: point.run):
        reported = [point for point in run if point.status != "lost" and point.skip_kind != "not_chosen"]
        failed = [point for point in reported if point.status in FAILED]
        if reported and not failed:
            break
        failures += failed[:1]
    return failures[::-1]
