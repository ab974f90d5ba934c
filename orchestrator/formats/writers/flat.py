"""Results as flat rows, with the columns that a CSV to import has."""

from collections.abc import Iterable, Iterator
from typing import Any

from kernelfleet.orchestrator.model.transfer import Incoming, Item


def rows(items: Iterable[Item], every_run: bool) -> Iterator[dict[str, Any]]:
    """Unless ``every_run``, only of runs that are history: a CSV has no way to say that a run is not."""
    for item in (item for item in items if isinstance(item, Incoming)):
        run = item.run
        if every_run or (run["kind"] in ("measure", "import") and run["excluded"] is None):
            for result in (result for result in item.results if result.median_ns or result.status != "ok"):
                machine = item.machines[result.machine]
                known = machine and (machine.hardware.cpu or machine.hardware.cpu_signature)
                yield {
                    "time": result.measured_at,
                    "machine": result.machine,
                    "benchmark": result.benchmark,
                    "value": result.median_ns,
                    "unit": "ns",
                    **{name: getattr(result, name) for name in ("variant", "params", "device", "status", "reason")},
                    **{name: getattr(result, name) for name in ("low_ns", "high_ns", "best_ns")},
                    "commit": run["git_commit"],
                    "branch": run["git_branch"],
                    "hardware": machine.hardware.summary if machine and known else None,
                }
