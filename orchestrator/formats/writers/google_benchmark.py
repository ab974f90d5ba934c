"""One machine's results as Google Benchmark's JSON, with a repetition for each sample."""

import json
from collections.abc import Sequence
from typing import Any

from kernelfleet.orchestrator.services.results import result_id
from kernelfleet.workers.model.records import CPU, Machine, Result


def document(machine: Machine, results: Sequence[Result]) -> str:
    context = {"date": min(result.measured_at for result in results), "host_name": machine.name}
    context |= {"executable": "kernelfleet", "num_cpus": machine.hardware.usable_cores, "json_schema_version": 1}  # type: ignore[dict-item]
    rows = [row | {"family_index": index} for index, result in enumerate(results) for row in _rows(result)]
    return json.dumps({"context": context, "benchmarks": rows}, indent=1, allow_nan=False) + "\n"


def _rows(result: Result) -> list[dict[str, Any]]:
    name = result_id(result).removesuffix("/default") + ("" if result.device == CPU else f"/{result.device}")
    times = result.samples_ns or [result.median_ns or 0]
    common = {"name": name, "run_name": name, "run_type": "iteration", "per_family_instance_index": 0}
    common |= {"repetitions": len(times), "threads": result.threads or 1, "time_unit": "ns"}
    common["iterations"] = result.calls_per_sample or 1
    if result.status in ("ok", "skipped") and not result.median_ns:
        common |= {"skipped": True, "skip_message": result.reason or "it was verified, and not timed"}
    elif result.status != "ok":
        common |= {"error_occurred": True, "error_message": f"{result.status}: {result.reason}"}
    counts = {"bytes_per_second": result.bytes, "items_per_second": result.items}
    # CPU time is not measured, but the tool's own scripts need the field.
    return [
        common
        | {"repetition_index": index, "real_time": ns, "cpu_time": ns}
        | {k: v / ns * 1e9 for k, v in counts.items() if v and ns}
        for index, ns in enumerate(times)
    ]
