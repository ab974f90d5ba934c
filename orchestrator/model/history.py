"""A series, its points, and the names by which it is known."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple, TypedDict

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.orchestrator.model.results import Record, record_of
from kernelfleet.workers.model.measures import TIME, Reading, Readings
from kernelfleet.workers.model.records import FAILED, SkipKind


class Extras(NamedTuple):
    """What a result has besides its time. It is read only when it is needed."""

    measures: Readings
    label: str | None
    role: str | None
    #: In the series of a measure other than time, the result's reading of that.
    reading: Reading | None = None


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
    #: Zero unless the status is ``ok``, and in the series of another measure.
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
    extras: Extras | None = None

    @property
    def reading(self) -> Reading | None:
        """Its reading in the series of a measure other than time."""
        return self.extras.reading if self.extras else None

    @property
    def value(self) -> float:
        """Its value in its series' measure, if it is among the `timed` points."""
        return reading["value"] if (reading := self.reading) else self.median_ns

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it has no time, and only records that a program succeeded or was not selected to run.

        A success of this kind ends a streak of failures.
        """
        return (self.status == "ok" and not self.median_ns and not self.reading) or self.skip_kind == "not_chosen"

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
    project: str | None
    measure: str


class SeriesName(VariantOnMachine):
    branch: str | None


def series_key(row: SeriesName) -> tuple[str, str, str, str | None, str | None]:
    """Return what `Record.series` is for the series' results."""
    return row["machine"], row["id"], row["device"], row["branch"], row["project"]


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
    project: str = ""
    measure: str = TIME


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
    project: str = ""
    measure: str = TIME

    @property
    def id(self) -> str:
        return f"{case_id(self.benchmark, self.params)}/{self.variant}"

    @property
    def subject(self) -> Subject:
        return Subject(self.case_key, self.machine, self.variant, self.device, self.branch, self.project, self.measure)

    @property
    def variant_on_machine(self) -> VariantOnMachine:
        return VariantOnMachine(
            machine=self.machine,
            device=self.device,
            id=self.id,
            benchmark=self.benchmark,
            params=self.params,
            variant=self.variant,
            project=self.project or None,
            measure=self.measure,
        )

    @property
    def name(self) -> SeriesName:
        return {**self.variant_on_machine, "branch": self.branch or None}

    @property
    def other_measures(self) -> list[str]:
        """The measures that its points have besides time, if they were read with their `Point.extras`."""
        return sorted({name for point in self.points if point.extras for name in point.extras.measures})

    def of_measure(self, measure: str) -> "Series":
        """Return the same results as the series of one measure. They must have been read with their extras."""
        if measure == TIME:
            return self

        def turned(point: Point) -> Point:
            measures, label, role, _ = point.extras or Extras({}, None, None)
            extras = Extras(measures, label, role, measures.get(measure))
            # Other work on the host disturbs a time, and little else.
            return Point(*point[:10], 0.0, None, None, None, None, *point[15:-1], extras)

        return replace(self, points=list(map(turned, self.points)), measure=measure)

    def records(self) -> list[Record]:
        return [
            self.record_of(point, self.machine_names[point.machine_id])
            for point in self.points
            if not point.is_bookkeeping
        ]

    def record_of(self, point: Point, machine: str) -> Record:
        values = {
            **point._asdict(),
            "machine": machine,
            "benchmark": self.benchmark,
            "params": self.params,
            "branch": self.branch or None,
            "measured_at": point.measured_at,
            "median_ns": point.median_ns or None,
            "noise": point.noise.split(",") if point.noise else [],
            "hardware_class": self.class_keys.get(point.hardware_class_id),
            "project": self.project or None,
            "measure": self.measure,
        }
        if extras := values.pop("extras"):
            values.update(measures=extras.measures, label=extras.label, role=extras.role)
        return record_of(values)


def timed(points: Sequence[Point]) -> list[Point]:
    """Return the points that have a value of their series' measure."""
    return [point for point in points if point.median_ns or (point.extras and point.extras.reading)]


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
