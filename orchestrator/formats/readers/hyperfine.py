"""hyperfine's JSON. A result is a command, and its runs are the samples. The file records no machine."""

from collections.abc import Iterator
from dataclasses import replace

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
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
    return Result(
        "", names.exact_name(row.get("name") or row["command"]), params, names.DEFAULT_VARIANT, **_outcome(row)
    )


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
