"""One machine's results as Google Benchmark's JSON."""

import json
from collections.abc import Iterator, Sequence

from kernelfleet.kernels.api import case_id
from kernelfleet.workers.model.records import CPU, Machine, Result


def document(machine: Machine, results: Sequence[Result]) -> str:
    """Return the JSON text, with a family for each result and a repetition for each sample."""
    context = {
        "date": min(result.measured_at for result in results),
        "host_name": machine.name,
        "executable": "kernelfleet",
        "num_cpus": machine.hardware.usable_cores,
        "json_schema_version": 1,
    }
    entries = [entry for index, result in enumerate(results) for entry in _repetitions(result, index)]
    return json.dumps({"context": context, "benchmarks": entries}, indent=1, allow_nan=False) + "\n"


def _repetitions(result: Result, family_index: int) -> Iterator[dict[str, object]]:
    name = f"{case_id(result.benchmark, result.params)}/{result.variant}".removesuffix("/default")
    if result.device != CPU:
        name += f"/{result.device}"
    times = result.samples_ns or [result.median_ns or 0]
    common: dict[str, object] = {
        "name": name,
        "run_name": name,
        "run_type": "iteration",
        "family_index": family_index,
        "per_family_instance_index": 0,
        "repetitions": len(times),
        "threads": result.threads or 1,
        "time_unit": "ns",
        "iterations": result.calls_per_sample or 1,
    }
    if result.status in ("ok", "skipped") and not result.median_ns:
        common |= {"skipped": True, "skip_message": result.reason or "it was verified, and not timed"}
    elif result.status != "ok":
        common |= {"error_occurred": True, "error_message": f"{result.status}: {result.reason}"}
    counters = {name: reading["value"] for name, reading in (result.measures or {}).items()}
    common = counters | common | ({"label": result.label} if result.label else {})
    counts = {"bytes_per_second": result.bytes, "items_per_second": result.items}
    for index, ns in enumerate(times):
        rates = {rate: count / ns * 1e9 for rate, count in counts.items() if count and ns and rate not in counters}
        # CPU time is not measured, but the tool's own scripts need the field.
        yield {**common, "repetition_index": index, "real_time": ns, "cpu_time": ns, **rates}
