"""Google Benchmark's JSON.

Repetitions are samples, and aggregates count where the samples are missing or unusable.
"""

import functools
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kernelfleet.workers.measures import tools_reading
from kernelfleet.workers.model.many_results import quick_result
from kernelfleet.workers.model.measures import TIME, Reading, Readings, is_value
from kernelfleet.workers.model.records import Result, digest
from kernelfleet.workers.programs.reading import json_output, names, timing
from kernelfleet.workers.programs.reading.json_output import JsonObject, Output
from kernelfleet.workers.programs.reading.timing import Measurement

NAME = "Google Benchmark JSON"


#: A benchmark whose real time is this many times its CPU time was kept waiting.
WAITING_RATIO = 1.2
#: The last releases that divide a benchmark's real time by its number of threads. 1.9.0 stopped that.
_DIVIDING = re.compile(r"v?1\.8\.[45](?!\d)")
#: The ``definition_hash`` of a result with several threads. It says what the time is, and keeps it apart from stored
#: times that may be either kind.
_ONE_THREADS_ITERATION = digest("Google Benchmark: the time of one iteration on one of the threads")
_AGGREGATE_SUFFIX = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)")
_THREADS = re.compile(r"/threads:(\d{1,9})(?=$|_[A-Za-z]+$)")


#: What the library itself writes in an entry. Any other number is one of the benchmark's counters.
_OWN_KEYS = frozenset(
    {"name", "run_name", "run_type", "family_index", "per_family_instance_index", "repetitions", "repetition_index"}
    | {"threads", "iterations", "real_time", "cpu_time", "time_unit", "aggregate_name", "aggregate_unit", "label"}
)
_RATES = {"bytes_per_second": "bytes", "items_per_second": "items"}


class Entry(NamedTuple):
    """What is kept of one entry in ``benchmarks``. A file may have hundreds of thousands."""

    name: str
    #: ``mean`` or the like; empty for a repetition; None if only the name's suffix can tell, as before 2019.
    aggregate: str | None
    #: The tool's ``family_index``, which tells apart benchmarks that were registered under the same name.
    family: int | None
    #: In nanoseconds, or as it was written if it is no usable time.
    time: Any
    #: Whether its real time is over `WAITING_RATIO` times its CPU time.
    was_waiting: bool
    #: Whether its real time is far below its threads' own CPU time, which only a division by them explains.
    looks_divided: bool
    iterations: int | None
    repetitions: int | None
    threads: int | None
    failure: Measurement | None
    counters: dict[str, float] | None
    label: str | None
    #: The seconds of one iteration on the clock that its rates are counted by.
    rate_seconds: float | None


def outputs(text: str, metric: str) -> Iterator[Output[Entry]]:
    """Yield what each invocation wrote. ``metric`` is the time to take: ``real_time`` or ``cpu_time``."""
    return json_output.documents(text, "benchmarks", "name", functools.partial(entry_of, metric=metric))


def params_of(context: JsonObject) -> names.Params:
    return {"executable": names.program_name(context["executable"])} if context.get("executable") else {}


def entry_of(row: JsonObject, metric: str) -> Entry:
    name = row.get("run_name") or row["name"]
    aggregate = row.get("aggregate_name") or ("" if "run_type" in row else None)
    if not aggregate and row.get("run_type") == "aggregate":
        name, _, aggregate = row["name"].rpartition("_")
    if "real_time" not in row and ("big_o" in row or "rms" in row):
        aggregate = "BigO"
    names.require_text(name)
    failure = None
    if row.get("error_occurred"):
        failure = Measurement(status="crashed", reason=str(row.get("error_message") or "it reported an error"))
    elif row.get("skipped") is True:  # A counter may have that name too.
        failure = Measurement(status="skipped", reason=str(row.get("skip_message") or "it was skipped"))
    time, unit = row.get(metric), timing.unit_ns(row.get("time_unit", "ns"))
    real, cpu, family = row.get("real_time"), row.get("cpu_time"), row.get("family_index")
    threads = timing.count_of(row.get("threads")) if "threads" in row else threads_of(name)
    are_times = real != cpu and timing.is_time(cpu) and timing.is_time(real)
    counters, label = None, row.get("label")
    if not row.keys() <= _OWN_KEYS:
        counters = {
            key: value for key, value in row.items() if key not in _OWN_KEYS and key.strip() and is_value(value)
        }
    return Entry(
        name,
        aggregate,
        family if type(family) is int else None,
        timing.optional_ns(time, unit) or time,
        are_times and row["real_time"] > WAITING_RATIO * row["cpu_time"],
        are_times and threads != 1 and _is_below_cpu_time(row, name),
        timing.count_of(row.get("iterations")),
        timing.count_of(row.get("repetitions")),
        threads,
        failure,
        counters,
        names.exact_name(label) if isinstance(label, str) and label.strip() else None,
        _rate_seconds(row, name, unit) if counters else None,
    )


def _rate_seconds(row: JsonObject, name: str, unit: float) -> float | None:
    time = timing.optional_ns(row.get("real_time" if re.search(r"/(real|manual)_time", name) else "cpu_time"), unit)
    return time and time / timing.SECOND


def threads_of(name: str) -> int | None:
    found = _THREADS.search(name)
    return timing.count_of(int(found[1])) if found else None


def _is_below_cpu_time(row: JsonObject, name: str) -> bool:
    is_plain = threads_of(name) and not re.search(r"/(process|manual)_time/", name)
    return bool(is_plain and not row["name"].endswith(("_stddev", "_cv")) and row["real_time"] < 0.75 * row["cpu_time"])


def has_divided_times(by_name: dict[str, list[Entry]], context: JsonObject, has_version: bool = True) -> bool:
    """Say whether the release that wrote some entries divided the real time by the number of threads.

    A CSV has no version, and JSON's may be empty, or that of the project into which the library was copied. The
    times then decide.
    """
    # The release that began to write json_schema_version, 1.8.4, also began to write its own version.
    is_before_versions = has_version and not context.keys() & {"json_schema_version", "library_version"}
    if is_before_versions or _DIVIDING.match(str(context.get("library_version"))):
        return True
    return any(entry.looks_divided for entries in by_name.values() for entry in entries)


def entries_by_name(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Group the entries by their benchmark's name, leaving out complexity fits."""
    with_deviation = {entry.name.removesuffix("_stddev") for entry in entries if entry.name.endswith("_stddev")}
    by_name = defaultdict(list)
    for entry in entries:
        # A benchmark may really be called BM_mean, so a suffix counts only if there is a BM_stddev too.
        if entry.aggregate is None and with_deviation:
            suffixed = _AGGREGATE_SUFFIX.fullmatch(entry.name)
            if suffixed and suffixed[1] in with_deviation:
                entry = entry._replace(name=suffixed[1], aggregate=suffixed[2])
        if entry.aggregate not in ("BigO", "RMS"):
            by_name[entry.name].append(entry)
    return by_name


def _families(entries: list[Entry]) -> list[list[Entry]]:
    """Split the entries of one name into the benchmarks that share it, in the order in which they were registered."""
    if len(entries) == 1:
        return [entries]
    if all(entry.family is None and entry.repetitions == 1 and not entry.aggregate for entry in entries):
        return [[entry] for entry in entries]  # Releases before 1.5.4 wrote no family_index.
    families = defaultdict(list)
    for entry in entries:
        families[entry.family or 0].append(entry)
    return [families[index] for index in sorted(families)]


def results_of(
    by_name: dict[str, list[Entry]], machine: str, params: names.Params, at: str, is_divided: bool
) -> Iterator[Result]:
    """Yield a result for each benchmark. With several threads, its time is that of one iteration on one of them."""
    # family_index changes whenever another benchmark is added or filtered out. Its rank among the benchmarks of the
    # same name does not.
    namesakes: dict[str, int] = {}
    for written_name, entries in by_name.items():
        name = names.exact_name(written_name)
        for family in _families(entries):
            namesakes[name] = rank = namesakes.get(name, 0) + 1
            first = family[0] if len(family) == 1 else (repetitions_among(family) or family)[0]
            threads = threads_of(written_name) or 1 if first.threads != 1 else 1
            # The CPU time was divided too, but only where it is that of the whole process.
            if threads > 1 and is_divided and ("metric" not in params or "/process_time/" in written_name):
                family = [one._replace(time=one.time * threads) if timing.is_time(one.time) else one for one in family]
            outcome = _outcome(family)
            fields = {
                "machine": machine,
                "benchmark": name,
                "params": params if rank == 1 else params | {"namesake": rank},
                "variant": names.DEFAULT_VARIANT,
                "measured_at": at,
                "threads": first.threads,
                "definition_hash": _ONE_THREADS_ITERATION if threads > 1 else None,
                "calls_per_sample": first.iterations if "samples_ns" in outcome else None,
                **outcome,
            }
            if (first.counters or first.label) and outcome["status"] == "ok":
                fields |= _counted(family, threads)
            yield quick_result(fields)


def _counted(entries: Sequence[Entry], threads: int) -> dict[str, Any]:
    """Return the fields of a result that come from a benchmark's counters, each by the median of its repetitions."""
    medians, means = ([entry for entry in entries if entry.aggregate == kind] for kind in ("median", "mean"))
    used = [entry for entry in repetitions_among(entries) if not entry.failure] or medians or means
    fields: dict[str, Any] = {"label": used[0].label if used else None}
    readings: Readings = {}
    for name in dict.fromkeys(name for entry in used for name in entry.counters or ()):
        values = [(one.counters[name], one.rate_seconds) for one in used if one.counters and name in one.counters]
        value = statistics.median(value for value, _ in values)
        if name not in _RATES:
            readings[f"{TIME}_counter" if name == TIME else names.exact_name(name)[:200]] = tools_reading(name, value)
            continue
        readings[name] = Reading(value=value, unit=f"{_RATES[name]}/s", better="higher")
        if threads == 1 and value > 0 and all(seconds for _, seconds in values):
            # The work of one iteration, without the error of the rate's few digits.
            fields[_RATES[name]] = float(f"{statistics.median(rate * (seconds or 0) for rate, seconds in values):.10g}")
    return fields | {"measures": readings or None}


def repetitions_among(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.aggregate]


def is_one_good_repetition(entries: Sequence[Entry]) -> bool:
    """Say whether the entries are a single, successfully timed repetition. That is the usual case, and a fast path."""
    first = entries[0]
    return len(entries) == 1 and not first.aggregate and first.failure is None and timing.is_time(first.time)


def _outcome(entries: Sequence[Entry]) -> Measurement:
    if is_one_good_repetition(entries):
        return timing.from_samples([entries[0].time])
    repetitions = repetitions_among(entries)
    failures = [entry.failure for entry in repetitions if entry.failure]
    for failure in failures:
        if failure["status"] == "crashed" or len(failures) == len(repetitions):
            return failure
    times = [entry.time for entry in repetitions if not entry.failure]
    are_usable = bool(times) and all(map(timing.is_time, times))
    if are_usable and len(repetitions) >= (repetitions[0].repetitions or 1):
        return timing.from_samples(times)
    aggregates = {entry.aggregate: entry.time for entry in entries if entry.aggregate and timing.is_time(entry.time)}
    if "median" in aggregates or ("mean" in aggregates and not times):
        median = aggregates.get("median") or aggregates["mean"]
        return timing.from_summary(median, aggregates.get("stddev"), entries[0].repetitions, aggregates.get("min"))
    if are_usable:
        return timing.from_samples(times)
    odd_time = next((time for time in times or [e.time for e in entries] if not timing.is_time(time)), None)
    if odd_time == 0:
        return Measurement(status="skipped", reason="its time was too short for the tool to measure")
    return timing.unusable(odd_time)
