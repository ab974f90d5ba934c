"""hyperfine's JSON. A result is a command, and its runs are the samples. The file records no machine."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.model.measures import Reading, Readings, is_value
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.programs.reading import json_output, names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject
from kernelfleet.workers.programs.reading.timing import Measurement

NAME = "hyperfine JSON"
_WALL_CLOCK = "time_wall_clock"


def recognises(source: Source) -> bool:
    has_times = source.has_keys("mean") or source.has_keys(_WALL_CLOCK)
    return has_times and source.has_keys("command", "results") and not source.has_keys("benchmarks")


def read(source: Source) -> Iterator[Item]:
    machine = foreign.machine_of(source, None, foreign.hardware_of(source))
    for output in json_output.documents(source.text, "results", "command", _result):
        yield from output.notices
        metadata = output.header.get("metadata")
        date = metadata.get("start_time") if isinstance(metadata, dict) else None  # From release 2.
        started_at = source.timestamp(date)
        results = timing.numbered([replace(r, machine=machine.name, measured_at=started_at) for r in output.records])
        uid = foreign.uid_from_times(NAME, started_at if date else source.options.time, results)
        yield from foreign.items_of(foreign.run_of(source, uid, started_at, complete=output.complete), machine, results)


def _result(row: JsonObject) -> Result:
    """Read a command's record. Release 1 writes the name that ``-n`` gave in place of the command, and 2 beside it."""
    values = {
        name: one["value"] if isinstance(one, dict) else one for name, one in (row.get("parameters") or {}).items()
    }
    params = {
        names.exact_name(name): names.number_or_text(names.exact_name(str(value))) if value != "" else ""
        for name, value in values.items()
    }
    outcome = _outcome(row)
    measures = (outcome["status"] == "ok" and _memory(row)) or None
    name = names.exact_name(row.get("name") or row["command"])
    return Result("", name, params, names.DEFAULT_VARIANT, measures=measures, **outcome)


def _memory(row: JsonObject) -> Readings:
    """Return the median over the runs of each figure of memory, under the tool's own name for it."""
    written = row.get("memory_usage_byte")
    values = {"memory_usage_byte": written if isinstance(written, list) else []}
    for run in row.get("measurements") or []:
        for name, figure in run.items():
            if name.startswith("memory") and isinstance(figure, dict) and figure.get("unit", "byte") == "byte":
                values.setdefault(names.short_name("measure", name), []).append(figure.get("value"))
    return {
        name: Reading(value=statistics.median(found), unit="bytes", better="lower")
        for name, found in values.items()
        if found and all(map(is_value, found)) and any(found)  # It writes zeros where the system does not tell it.
    }


def _outcome(row: JsonObject) -> Measurement:
    if "measurements" not in row and "summary" not in row:
        return _from_runs(row.get("exit_codes") or [], row.get("times"), row, "second")
    runs, summary = row.get("measurements") or [], (row.get("summary") or {}).get(_WALL_CLOCK) or {}
    times = [run.get(_WALL_CLOCK) or {} for run in runs]
    unit = (times[0] if times else summary).get("unit", "second")
    return _from_runs([run.get("exit_code", 0) for run in runs], [time.get("value") for time in times], summary, unit)


def _from_runs(codes: list[int | None], times: object, summary: JsonObject, unit_name: str) -> Measurement:
    failures = [code for code in codes if code != 0]
    if failures:  # Only --ignore-failure lets these through. A command that fails may have skipped its work.
        how = "was killed by a signal" if failures[0] is None else f"exited with {failures[0]}"
        return Measurement(status="crashed", reason=f"it {how}; {len(failures)} of {len(codes)} runs failed")
    unit = timing.unit_ns(unit_name)
    samples = timing.samples_ns(times, unit)
    if samples and len(samples) >= len(codes):
        return timing.from_samples(samples)
    written = summary.get("median", summary.get("mean"))
    median = timing.optional_ns(written, unit)
    if median is None:
        return timing.unusable(written)
    deviation, best = timing.optional_ns(summary.get("stddev"), unit), timing.optional_ns(summary.get("min"), unit)
    return timing.from_summary(median, deviation, len(codes) or timing.count_of(summary.get("count")), best)
