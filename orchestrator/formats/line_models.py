"""What each line of our own results file may hold. An unknown field is an error, because it would be lost."""

import json
from dataclasses import field
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic.dataclasses import dataclass

from kernelfleet.orchestrator.formats.timestamps import parse_timestamp
from kernelfleet.orchestrator.model.transfer import Setting, StandaloneKind
from kernelfleet.workers.model.measures import TIME, Better, is_value
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import Hardware, Machine, Result
from kernelfleet.workers.planning.declarations import project_name
from kernelfleet.workers.stats.standings import Standing

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
Timestamp = Annotated[str, AfterValidator(lambda text: parse_timestamp(text))]
Nanoseconds = Annotated[float, Field(strict=True, gt=0, lt=1e18)]
Count = Annotated[int, Field(ge=0, lt=2**63)]


def _refuse_unstorable(value: Any) -> None:
    """Raise ValueError for what PostgreSQL would refuse: NaN in JSON, NUL, or text that is not valid Unicode."""
    encoded = json.dumps(value, allow_nan=False, ensure_ascii=False, default=vars).encode()
    if rb"\u0000" in encoded.replace(rb"\\", b""):
        raise ValueError("text that holds NUL cannot be stored")


class _Line(BaseModel):
    model_config = _CONFIG

    @model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        _refuse_unstorable(vars(self))
        return self


def _checked_value(value: float) -> float:
    if not is_value(value):
        raise ValueError("it is too large")
    return value


Value = Annotated[float, Field(strict=True), AfterValidator(_checked_value)]
ProjectName = Literal[""] | Annotated[str, AfterValidator(project_name)] | None


class _Reading(_Line):
    value: Value
    unit: str
    better: Better | None
    floor: Value = 0
    samples: list[Value] = []


class _Declaration(_Line):
    better: Better = "lower"
    threshold: Annotated[Value, Field(ge=0)] = 0
    judge: bool = True
    exact: bool = False


class _Pruned(_Line):
    samples: Count
    standing: Standing = Standing()
    from_python: tuple[Nanoseconds, Nanoseconds, Nanoseconds] | None = None


def _shaped_like(model: type[BaseModel]) -> AfterValidator:
    """Check an object against a model, and keep it as it was written."""

    def checked(data: dict[str, Any]) -> dict[str, Any]:
        model.model_validate(data)
        return data

    return AfterValidator(checked)


class _OfProject(_Line):
    project: ProjectName = None
    repository: str | None = None
    measures: dict[str, Annotated[dict[str, Any], _shaped_like(_Declaration)]] | None = None


class WorkerRunLine(_OfProject):
    """The first line of a worker's file."""

    uid: str
    started_at: Timestamp
    labels: dict[str, str]
    check: bool
    commit: str | None
    branch: str | None
    dirty: bool | None
    version: str | None
    code_hash: str | None
    committed_at: Timestamp | None = None
    #: How many results each machine is to have, at least.
    planned: Count = 0


class RunLine(_OfProject):
    """A run in an export."""

    uid: str
    kind: str
    status: str
    started_at: Timestamp
    heartbeat_at: Timestamp
    finished_at: Timestamp | None = None
    labels: dict[str, str]
    git_commit: str | None = None
    git_branch: str | None = None
    git_dirty: bool | None = None
    committed_at: Timestamp | None = None
    version: str | None = None
    code_hash: str | None = None
    driver: dict[str, Any] | None = None
    plan: dict[str, Any] | None = None
    hosts: dict[str, Any] | None = None
    excluded: str | None = None

    @field_validator("plan")
    @classmethod
    def _is_a_plan(cls, plan: dict[str, Any] | None) -> dict[str, Any] | None:
        if plan:
            Plan.from_json(plan)
        return plan


class _Gpu(BaseModel):
    """The fields that every GPU has. Each kind of GPU adds its own."""

    name: str | None
    problem: str | None


@dataclass(frozen=True, config=_CONFIG)
class _CheckedHardware(Hardware):
    memory_bytes: Count | None

    @field_validator("gpus")
    @classmethod
    def _are_gpus(cls, gpus: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for gpu in gpus:
            _Gpu.model_validate(gpu)
        return gpus


class MachineLine(_Line):
    name: str
    #: None for a machine that was expected, and never joined.
    hardware: _CheckedHardware | None
    environment: dict[str, str] = {}

    def machine(self, name: str) -> Machine | None:
        return Machine(name, Hardware(**vars(self.hardware)), self.environment) if self.hardware else None


class SeenLine(MachineLine):
    """A machine's hardware and environment when it was last seen, at the time ``at``."""

    at: Timestamp


@dataclass(frozen=True, config=_CONFIG, kw_only=True)
class ResultLine(Result):
    """The fields of `Result`, with narrower types for some."""

    # Before Python 3.12, pydantic cannot read the standard library's TypedDict.
    search: dict[str, Any] | None = None  # type: ignore[assignment]
    measures: dict[str, Annotated[dict[str, Any], _shaped_like(_Reading)]] | None = None  # type: ignore[assignment]
    pruned: Annotated[dict[str, Any], _shaped_like(_Pruned)] | None = None
    params: dict[str, bool | int | float | str]
    measured_at: Timestamp = Field()
    samples_ns: list[Nanoseconds] = field(default_factory=list)
    python_samples_ns: list[Nanoseconds] = field(default_factory=list)
    median_ns: Nanoseconds | None = None
    low_ns: Nanoseconds | None = None
    high_ns: Nanoseconds | None = None
    calls_per_sample: Count | None = None
    written_bytes: Count | None = None
    footprint_bytes: Count | None = None
    threads: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    #: The hardware and environment that it was measured in. None unless they differ from its machine's line in the run.
    setting: Setting | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        summary = (self.median_ns, self.low_ns, self.high_ns)
        if (self.samples_ns or self.python_samples_ns or any(summary)) and not all(summary):
            raise ValueError("a timed result needs median_ns, low_ns and high_ns")
        # The store escapes a reason, and the samples have been checked.
        exempt = ("reason", "samples_ns", "python_samples_ns")
        _refuse_unstorable([value for name, value in vars(self).items() if value and name not in exempt])
        return self

    def result(self, machine: str) -> Result:
        values: dict[str, Any] = vars(self) | {"machine": machine}
        del values["setting"]
        return Result(**values)


class AcknowledgementLine(_Line):
    case_key: str
    machine: str
    variant: str
    device: str
    branch: str
    at: Timestamp
    note: str
    acknowledged_at: Timestamp
    project: str = ""
    measure: str = TIME


class FormerNameLine(_Line):
    name: str
    machine: str


class SeriesAliasLine(_Line):
    name: str
    machine: str
    until: Literal[""] | Timestamp
    case_key: str
    variant: str


class PriceLine(_Line):
    name: str
    per_hour: Annotated[
        str, Field(pattern=r"^[0-9.]*[1-9][0-9.]*(e[+-]?\d\d?)?$"), AfterValidator(lambda text: repr(float(text)))
    ]


class CulpritLine(_Line):
    finding: str
    git_commit: str


class NoticeLine(_Line):
    target: str
    finding: str
    case_key: str
    machine: str
    variant: str
    device: str
    branch: str
    at: Timestamp
    kind: str
    title: str
    project: str = ""
    measure: str = TIME


STANDALONE_LINES: dict[StandaloneKind, type[BaseModel]] = {
    "acknowledgement": AcknowledgementLine,
    "former_name": FormerNameLine,
    "series_alias": SeriesAliasLine,
    "price": PriceLine,
    "culprit": CulpritLine,
    "notice": NoticeLine,
}
