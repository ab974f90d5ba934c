"""nvbench's JSON. A result is one state of a benchmark on one GPU. The file records no host or date."""

from collections.abc import Iterator

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.model.measures import Reading, is_value
from kernelfleet.workers.model.records import CPU, Result
from kernelfleet.workers.programs.reading import json_output, names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject, Output
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, left_out
from kernelfleet.workers.programs.reading.timing import SECOND, Measurement

NAME = "nvbench JSON"
#: The kinds of measurement, the preferred one first, each with the start of its summaries' tags.
_MEASUREMENTS = {"cold": "nv/cold/time/gpu", "batch": "nv/batch/time/gpu", "cpu_only": "nv/cpu_only/time/cpu"}
#: The summaries that are kept as measures, with their names and units. Higher is better for all.
_RATES = {
    "nv/cold/bw/global/bytes_per_second": ("bytes_per_second", "bytes/s"),
    "nv/cold/bw/global/utilization": ("bandwidth_utilization", ""),
    "nv/cold/bw/item_rate": ("items_per_second", "items/s"),
    "nv/cpu_only/bw/global/bytes_per_second": ("bytes_per_second", "bytes/s"),
    "nv/cpu_only/bw/item_rate": ("items_per_second", "items/s"),
}
#: Until the end of 2021, a summary had a title and no tag.
_TAGS_OF_2021 = {
    "Number of Samples (Cold)": "nv/cold/sample_size",
    "Average GPU Time (Cold)": "nv/cold/time/gpu/mean",
    "GPU Relative Standard Deviation (Cold)": "nv/cold/time/gpu/stdev/relative",
    "Average Global Memory Throughput": "nv/cold/bw/global/bytes_per_second",
    "Percent Peak Global Memory Throughput": "nv/cold/bw/global/utilization",
    "Element Throughput": "nv/cold/bw/item_rate",
    "Number of Samples (Batch)": "nv/batch/sample_size",
    "Average GPU Time (Batch)": "nv/batch/time/gpu/mean",
}


def recognises(source: Source) -> bool:
    return source.has_keys("states", "benchmarks", "devices")


def read(source: Source) -> Iterator[Item]:
    for output in json_output.documents(source.text, "benchmarks", "name", dict):
        yield from output.notices
        yield from _items_of(source, output)


def _items_of(source: Source, output: Output[JsonObject]) -> Iterator[Item]:
    started_at = source.timestamp(None)
    try:
        meta = output.header.get("meta") or {}
        gpus = [device["name"] for device in output.header.get("devices") or []]
        environment = {"nvbench": meta.get("version", {}).get("nvbench", {}).get("string")}
        machine = foreign.machine_of(source, None, foreign.hardware_of(source, gpus=gpus), environment)
        program: names.Params = {"executable": names.program_name(meta["argv"][0])} if meta.get("argv") else {}
    except DATA_ERRORS as error:
        yield left_out("the header of a run", error)
        return
    results = []
    for benchmark in output.records:
        states = benchmark.get("states")
        for number, state in enumerate(_listed(states) if isinstance(states, list | dict) else [], start=1):
            try:
                results.append(_result(machine.name, started_at, names.exact_name(benchmark["name"]), program, state))
            except DATA_ERRORS as error:
                yield left_out(f"state {number} of {str(benchmark.get('name'))[:200]!r}", error)
    results = timing.numbered(results)
    uid = foreign.uid_from_times(NAME, source.options.time, results)
    yield from foreign.items_of(foreign.run_of(source, uid, started_at, complete=output.complete), machine, results)


def _result(machine: str, measured_at: str, name: str, program: names.Params, state: JsonObject) -> Result:
    params = {names.exact_name(axis["name"]): _axis_value(axis) for axis in _listed(state.get("axis_values"))}
    params |= program
    summaries = _summaries(state)
    measurement = next((kind for kind, tag in _MEASUREMENTS.items() if f"{tag}/mean" in summaries), "cold")
    if measurement == "batch":  # Back-to-back launches with a warm cache are not the same thing as cold ones.
        params["measurement"] = measurement
    if state.get("is_skipped"):
        outcome = Measurement(status="skipped", reason=str(state.get("skip_reason") or "it was skipped"))
    else:
        outcome = _outcome(summaries, measurement)
    on_gpu = measurement != "cpu_only" and state.get("device") is not None
    device = f"cuda:{int(state['device'])}" if on_gpu else CPU
    clock = "device" if on_gpu else None
    rates = {
        measure: Reading(value=summaries[tag], unit=unit, better="higher")
        for tag, (measure, unit) in _RATES.items()
        if outcome["status"] == "ok" and is_value(summaries.get(tag))
    }
    return Result(
        machine,
        name,
        params,
        names.DEFAULT_VARIANT,
        device=device,
        clock=clock,
        measured_at=measured_at,
        measures=rates or None,
        **outcome,
    )


def _axis_value(axis: JsonObject) -> int | float | str:
    """Return an axis's value. The tool writes numbers as text, so that 64 bits survive."""
    text = names.exact_name(str(axis["value"])) if axis["value"] != "" else ""
    return text if axis.get("type") == "string" else names.number_or_text(text)


def _summaries(state: JsonObject) -> dict[str, float]:
    """Return the value of each numeric summary, by its tag."""
    found: dict[str, float] = {}
    for summary in _listed(state.get("summaries")):
        tag = summary.get("tag") or _TAGS_OF_2021.get(summary["name"], summary["name"])
        fields = _listed(summary.get("data")) or [{"name": "value"} | summary.get("value", {"type": "string"})]
        for field in fields:
            if field["name"] == "value" and field.get("type") != "string":
                found[str(tag)] = float(field["value"])
    return found


def _listed(things: list[JsonObject] | JsonObject | None) -> list[JsonObject]:
    """Return named things as a list. In 2021 the tool wrote them as an object, keyed by their names."""
    if isinstance(things, dict):
        return [thing | {"name": name} if isinstance(thing, dict) else thing for name, thing in things.items()]
    return things or []


def _outcome(summaries: dict[str, float], measurement: str) -> Measurement:
    tag = _MEASUREMENTS[measurement]
    mean = timing.optional_ns(summaries.get(f"{tag}/mean"), SECOND)
    median = timing.optional_ns(summaries.get(f"{tag}/median"), SECOND) or mean  # Only recent releases have a median.
    if median is None:
        return timing.unusable(summaries.get(f"{tag}/mean"))
    deviation = timing.optional_ns(summaries.get(f"{tag}/stdev/relative"), mean or median)
    count = timing.count_of(int(summaries.get(f"nv/{measurement}/sample_size", 1)))
    return timing.from_summary(median, deviation, count, timing.optional_ns(summaries.get(f"{tag}/min"), SECOND))
