"""A file in asv's results folder: one commit, on one machine and in one environment. Its times are seconds."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Incoming, Item
from kernelfleet.workers.model.measures import Reading, is_value
from kernelfleet.workers.model.records import Machine, Result, digest
from kernelfleet.workers.programs.reading import json_output, names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, Notice, left_out
from kernelfleet.workers.programs.reading.timing import SECOND, Measurement

NAME = "asv JSON"
#: A file with no results is not an error. asv's folder also has files that describe the machine and the benchmarks, and
#: a wildcard matches those too.
MAY_BE_EMPTY = True
_BYTES: dict[str, Any] = {"unit": "bytes", "better": "lower"}
#: A benchmark that is not timed. Its prefix names its measure.
_OTHER_NAME = re.compile(r"(?:^|\.)(?:(mem|peakmem|track)_|(Mem|PeakMem|Track)[A-Z_])[^.]*$")
_TIMED_NAME = re.compile(r"(^|\.)(time_|timeraw_|Time[A-Z_])[^.]*$")


def recognises(source: Source) -> bool:
    return source.has_keys("commit_hash", "results") or _is_description(source)


def _is_description(source: Source) -> bool:
    """Say whether this is machine.json or benchmarks.json."""
    describes = source.has_keys("arch", "machine", "ram") or source.has_keys("param_names", "code", "unit")
    return describes and not source.has_keys("results")


def read(source: Source) -> Iterator[Item]:
    if _is_description(source):
        yield Notice("it describes asv's machine or benchmarks, and holds no results")
        return
    outputs = list(json_output.bare_records(source.text, "commit_hash", dict))
    if not any(output.records for output in outputs):
        raise InputError("it is not valid JSON; it may have been cut short")
    for output in outputs:
        yield from output.notices
        for document in output.records:
            try:
                yield from _items_of(source, document)
            except DATA_ERRORS as error:
                raise InputError(left_out("the header", error).text) from None


def _items_of(source: Source, document: JsonObject) -> Iterator[Item]:
    machine, params = _machine_of(source, document.get("params") or {}), _environment_params(document)
    results, others, unknown = [], [], []
    for name, written in document["results"].items():
        try:
            columns = _columns(document, name, written)
            measured_at = _from_milliseconds(columns.get("started_at")) or source.timestamp(None)
            if _TIMED_NAME.search(name) or columns.get("stats_repeat"):
                results += _results(machine.name, measured_at, name, params, columns, _outcome)
            elif kind := _OTHER_NAME.search(name):
                outcome = functools.partial(_other_outcome, (kind[1] or kind[2]).lower())
                others += _results(machine.name, measured_at, name, params, columns, outcome)
            else:
                unknown.append(name)
        except DATA_ERRORS as error:
            yield left_out(f"benchmark {name[:200]!r}", error)
    if unknown:
        yield Notice(f"benchmarks of no known kind, such as {unknown[0][:200]}, were left out: {len(unknown):,}")
    results, others = timing.numbered(results), timing.numbered(others)
    started_at = min((result.measured_at for result in results or others), default=source.written_at)
    commit, committed_at = document["commit_hash"], _from_milliseconds(document.get("date"))
    uid = foreign.uid_from_times(NAME, commit, results)
    if others and not results:
        uid = digest([uid, [(result.key, result.measured_at, result.measures) for result in others]])
    run = foreign.run_of(source, uid, started_at, commit=commit, committed_at=committed_at)
    yield from foreign.unusable_times(results)
    # asv adds to the same file when some benchmarks are run again, so the others may be stored already.
    yield Incoming(run, {machine.name: machine}, results + others, may_be_stored=True)


def _machine_of(source: Source, facts: JsonObject) -> Machine:
    cores = timing.count_of(names.number_or_text(str(facts.get("num_cpu"))))
    hardware = foreign.hardware_of(source, cpu=facts.get("cpu"), architecture=facts.get("arch"), cores=cores)
    return foreign.machine_of(source, facts.get("machine"), hardware, {"os": facts.get("os")})


def _environment_params(document: JsonObject) -> names.Params:
    """Return what tells the environments of asv's matrix apart: Python, the requirements and the variables."""
    matrix = (
        {"python": document.get("python")} | (document.get("requirements") or {}) | (document.get("env_vars") or {})
    )
    return {
        names.exact_name(name): names.exact_name(str(value or "any"))
        for name, value in matrix.items()
        if value is not None
    }


def _columns(document: JsonObject, name: str, written: Any) -> JsonObject:
    """Return a benchmark's entry by column, as version 2 of the format has it."""
    if "result_columns" in document:
        return dict(zip(document["result_columns"], written, strict=False))  # Nulls at the end are left off.
    columns = dict(written) if isinstance(written, dict) else {"result": written}
    if not isinstance(columns["result"], list | None):
        columns["result"] = [columns["result"]]
    for statistic in ("q_25", "q_75", "number", "repeat"):
        columns[f"stats_{statistic}"] = [stats and stats.get(statistic) for stats in columns.get("stats") or []]
    columns["started_at"] = document.get("started_at", {}).get(name)
    columns["version"] = document.get("benchmark_version", {}).get(name)
    return columns


def _results(
    machine: str,
    measured_at: str,
    name: str,
    params: names.Params,
    columns: JsonObject,
    outcome: Callable[[JsonObject], Mapping[str, Any]],
) -> list[Result]:
    """Return a result for each combination of a benchmark's parameters, named as asv prints it."""
    axes = columns.get("params") or []
    count = math.prod(map(len, axes))
    if count > 100_000 or (columns.get("result") and len(columns["result"]) != count):
        raise InputError(f"its results do not match its {count:,} combinations of parameters")
    results = []
    for index, values in enumerate(itertools.product(*axes)):
        cell = {
            column: entries[index]
            for column, entries in columns.items()
            if column != "params" and isinstance(entries, list) and index < len(entries)
        }
        # An object's address differs in every run.
        arguments = re.sub(r" at 0x[0-9a-fA-F]+>", ">", ", ".join(values))
        results.append(
            Result(
                machine,
                names.exact_name(f"{name}({arguments})" if values else name),
                params,
                names.DEFAULT_VARIANT,
                measured_at=measured_at,
                calls_per_sample=timing.count_of(cell.get("stats_number")),
                definition_hash=names.short_name("version", str(columns["version"]))
                if columns.get("version")
                else None,
                **outcome(cell),
            )
        )
    return results


def _outcome(cell: JsonObject) -> Measurement:
    written = cell.get("result")
    if written is None:
        return Measurement(status="crashed", reason="asv recorded that it failed")
    if isinstance(written, float) and math.isnan(written):
        return Measurement(status="skipped", reason="asv recorded that it was skipped")
    samples, count = timing.samples_ns(cell.get("samples"), SECOND), timing.count_of(cell.get("stats_repeat"))
    if samples and len(samples) >= (count or 1):
        return timing.from_samples(samples)
    if not timing.is_time(written, SECOND):
        return timing.unusable(written)
    low, high = (timing.optional_ns(cell.get(quartile), SECOND) for quartile in ("stats_q_25", "stats_q_75"))
    deviation = abs(high - low) / timing.IQR_PER_DEVIATION if low and high else None
    return timing.from_summary(timing.time_ns(written, SECOND), deviation, count)


def _other_outcome(measure: str, cell: JsonObject) -> Mapping[str, Any]:
    """The unit of a tracking benchmark is in another file, and nothing says which way it is better."""
    value = cell.get("result")
    if not is_value(value):
        return _outcome({"result": value if value is None else math.nan})
    reading = Reading(value=cell["result"], unit="", better=None)
    return {"status": "ok", "measures": {measure: reading if measure == "track" else reading | _BYTES}}


def _from_milliseconds(value: Any) -> str | None:
    is_date = type(value) in (int, float) and 0 < value < 1e14
    return datetime.fromtimestamp(value / 1000, UTC).isoformat() if is_date else None
