"""What the searches of ``tune`` found."""

from typing import TypedDict

from kernelfleet.kernels.api import Params
from kernelfleet.orchestrator.model.results import result_id
from kernelfleet.orchestrator.model.runs import RunHead
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.store import Database, run_lists
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.tuning import Dropped


class TimedConfig(TypedDict):
    config: Params
    #: Its time in the search, relative to the search's fastest configuration.
    relative_time: float


class TuningRow(TypedDict):
    """The search of one variant on one case and machine. Unless its status is ``ok``, it has no configuration."""

    run: int
    machine: str
    device: str
    id: str
    benchmark: str
    params: Params
    variant: str
    status: str
    reason: str | None
    #: The fastest configuration, which is the default unless another was confirmed to beat it.
    config: Params | None
    default: Params | None
    median_ns: float | None
    default_ns: float | None
    #: Relative to the default, from fresh measurements, with its interval. None if the default does not work.
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    #: How many configurations were measured, out of how many there are.
    tried: int
    space: int
    dropped_count: int
    dropped: list[Dropped]
    #: The search's fastest configurations, the fastest first.
    timed: list[TimedConfig]
    #: The macros whose values all built the same machine code.
    idle: list[str]


def tuning_runs(database: Database) -> list[RunHead]:
    """Return the runs in which ``tune`` searched, the last started first."""
    return run_lists.heads_of_kind(database, "tune")


def tuning_rows(database: Database, run_id: int) -> list[TuningRow]:
    """Return a row for each search of a run."""
    return [_row(run_id, result) for result in run_report(database, run_id).results]


def remark_on(row: TuningRow) -> str:
    """Say why a search has no speed-up, or which of its macros did nothing."""
    if row["status"] != "ok":
        return f"{row['status']}: {row['reason']}"
    if row["speedup"] is None:
        return "the default does not work"
    if row["idle"]:
        return f"every value of {' and '.join(row['idle'])} builds the same code"
    return "nothing beat the default" if row["config"] == row["default"] else ""


def _row(run: int, result: Result) -> TuningRow:
    search = result.search
    return TuningRow(
        run=run,
        machine=result.machine,
        device=result.device,
        id=result_id(result),
        benchmark=result.benchmark,
        params=result.params,
        variant=result.variant,
        status=result.status,
        reason=result.reason,
        config=result.config,
        default=search["default"] if search else None,
        median_ns=result.median_ns,
        default_ns=search["default_ns"] if search else None,
        speedup=search["speedup"] if search else None,
        speedup_low=search["low"] if search else None,
        speedup_high=search["high"] if search else None,
        tried=search["tried"] if search else 0,
        space=search["space"] if search else 0,
        dropped_count=search["dropped_count"] if search else 0,
        dropped=search["dropped"] if search else [],
        timed=[TimedConfig(config=config, relative_time=time) for config, time in search["timed"]] if search else [],
        idle=search.get("idle", []) if search else [],
    )
