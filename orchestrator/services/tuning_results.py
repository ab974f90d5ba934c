"""What the searches of ``tune`` found."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from kernelfleet.kernels.api import Params
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.results import result_id
from kernelfleet.orchestrator.model.runs import RunHead
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.store import Database, run_lists
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.tuning import Dropped
from kernelfleet.workers.stats.significance import THRESHOLD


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
    #: The other configurations that the search timed within 2% of it.
    tied_with: list[Params]
    #: The call path of the two times.
    clock: str | None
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


def headline_of(rows: Sequence[TuningRow]) -> str:
    """Count the gains among the searches that had a working default to beat, and the other searches apart."""
    compared = [row for row in rows if row["speedup"]]
    gains = sum(row["config"] != row["default"] for row in compared)
    sentences = [f"Tuning beat the default in {gains} of {count(len(compared), 'case')}."] if compared else []
    if rescued := sum(row["status"] == "ok" and not row["speedup"] for row in rows):
        sentences.append(
            f"In {count(rescued, 'case')} the default does not work, and tuning found a configuration that does."
        )
    for status, number in Counter(row["status"] for row in rows if row["status"] != "ok").items():
        sentences.append(f"The search has no result in {count(number, 'case')}: {status}.")
    return " ".join(sentences)


def remark_on(row: TuningRow) -> str:
    """Say why a search has no speed-up, or which of its macros did nothing."""
    if row["status"] != "ok":
        return f"{row['status']}: {row['reason']}"
    if row["speedup"] is None:
        return "the default does not work"
    if row["idle"]:
        return f"every value of {' and '.join(row['idle'])} builds the same code"
    return "nothing beat the default" if row["config"] == row["default"] else ""


def _ties(result: Result) -> list[Params]:
    timed = result.search["timed"] if result.search else []
    own = next((time for config, time in timed if config == result.config), None)
    return [config for config, time in timed if own and config != result.config and time < (1 + THRESHOLD) * own]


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
        tied_with=_ties(result),
        clock=result.clock,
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
