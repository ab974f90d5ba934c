"""hyperfine's JSON. A result is a command, and its runs are the samples. The file records no machine or date."""

import functools
from collections.abc import Iterator

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.programs.reading import json_output, names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject
from kernelfleet.workers.programs.reading.timing import SECOND, Measurement

NAME = "hyperfine JSON"


def recognises(source: Source) -> bool:
    return source.has_keys("command", "results", "mean") and not source.has_keys("benchmarks")


def read(source: Source) -> Iterator[Item]:
    machine = foreign.machine_of(source, None, foreign.hardware_of(source))
    started_at = source.timestamp(None)
    convert = functools.partial(_result, machine.name, started_at)
    for output in json_output.documents(source.text, "results", "command", convert):
        yield from output.notices
        results = timing.numbered(output.records)
        uid = foreign.uid_from_times(NAME, source.options.time, results)
        yield from foreign.items_of(foreign.run_of(source, uid, started_at, complete=output.complete), machine, results)


def _result(machine: str, measured_at: str, row: JsonObject) -> Result:
    params = {
        names.exact_name(name): names.number_or_text(names.exact_name(str(value))) if value != "" else ""
        for name, value in (row.get("parameters") or {}).items()
    }
    name = names.exact_name(row["command"])
    return Result(machine, name, params, names.DEFAULT_VARIANT, measured_at=measured_at, **_outcome(row))


def _outcome(row: JsonObject) -> Measurement:
    codes = row.get("exit_codes") or []
    failures = [code for code in codes if code != 0]
    if failures:  # Only --ignore-failure lets these through. A command that fails may have skipped its work.
        how = "was killed by a signal" if failures[0] is None else f"exited with {failures[0]}"
        return Measurement(status="crashed", reason=f"it {how}; {len(failures)} of {len(codes)} runs failed")
    samples = timing.samples_ns(row.get("times"), SECOND)
    if samples and len(samples) >= len(codes):
        return timing.from_samples(samples)
    written = row.get("median", row.get("mean"))
    median = timing.optional_ns(written, SECOND)
    if median is None:
        return timing.unusable(written)
    deviation, best = timing.optional_ns(row.get("stddev"), SECOND), timing.optional_ns(row.get("min"), SECOND)
    return timing.from_summary(median, deviation, len(codes), best)
