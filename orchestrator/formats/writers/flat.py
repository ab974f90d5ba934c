"""Write results as flat rows, in columns that ``kernelfleet import`` can read back from a CSV."""

from collections.abc import Iterable, Iterator
from typing import TypedDict

from kernelfleet.orchestrator.model.transfer import Incoming, Item
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.records import Machine


class FlatResult(TypedDict):
    time: str
    machine: str
    benchmark: str
    value: float | None
    unit: str
    variant: str
    params: dict[str, bool | int | float | str]
    device: str
    status: str
    reason: str | None
    low_ns: float | None
    high_ns: float | None
    best_ns: float | None
    commit: str | None
    branch: str | None
    hardware: str | None
    commit_time: str | None
    measure: str
    project: str | None


def rows(items: Iterable[Item], every_run: bool, measure: str = TIME) -> Iterator[FlatResult]:
    """Yield a row for each result that has a value of the measure, or has failed.

    Unless ``every_run``, runs that are not part of the history are left out, because a CSV has no way to mark them.
    """
    for item in items:
        if not isinstance(item, Incoming):
            continue
        run = item.run
        is_history = run["kind"] in ("measure", "import") and run["excluded"] is None
        if not (every_run or is_history):
            continue
        hardware = {name: _hardware(machine) for name, machine in item.machines.items()}
        for result in item.results:
            reading, is_time = (result.measures or {}).get(measure), measure == TIME
            if reading or (is_time and result.median_ns) or result.status != "ok":
                yield FlatResult(
                    time=result.measured_at,
                    machine=result.machine,
                    benchmark=result.benchmark,
                    value=reading["value"] if reading else result.median_ns,
                    unit=reading["unit"] if reading else "ns" * is_time,
                    variant=result.variant,
                    params=result.params,
                    device=result.device,
                    status=result.status,
                    reason=result.reason,
                    low_ns=result.low_ns if is_time else None,
                    high_ns=result.high_ns if is_time else None,
                    best_ns=result.best_ns if is_time else None,
                    commit=run["git_commit"],
                    branch=run["git_branch"],
                    hardware=hardware[result.machine],
                    commit_time=run["committed_at"],
                    measure=measure,
                    project=run["project"] or None,
                )


def _hardware(machine: Machine | None) -> str | None:
    """Describe a machine's hardware, if its CPU is known."""
    if machine and (machine.hardware.cpu or machine.hardware.cpu_signature):
        return machine.hardware.summary
    return None
