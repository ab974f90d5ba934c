"""Google Benchmark's JSON, as a run on a machine. `reading.google_benchmark` reads its results."""

import operator
import re
import statistics
from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.model.records import Machine, digest
from kernelfleet.workers.programs.reading import timing
from kernelfleet.workers.programs.reading.google_benchmark import (
    NAME,
    WAITING_RATIO,
    Entry,
    entries_by_name,
    has_divided_times,
    is_one_good_repetition,
    outputs,
    params_of,
    repetitions_among,
    results_of,
)
from kernelfleet.workers.programs.reading.json_output import JsonObject, Output
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, Notice, left_out

_ENVIRONMENT = ("library_version", "library_build_type", "cpu_scaling_enabled")
#: A benchmark that asks for one of these clocks expects to wait, as for a GPU or for other threads.
_EXPECTS_TO_WAIT = re.compile(r"/(real_time|manual_time)(/|$)")


def recognises(source: Source) -> bool:
    return source.has_keys("benchmarks", "context") and not source.has_keys("machine_info", "fullname")


def read(source: Source) -> Iterator[Item]:
    for output in outputs(source.text, source.options.metric):
        yield from items_of(source, output)


def items_of(source: Source, output: Output[Entry], tool: str = NAME) -> Iterator[Item]:
    """Yield the run that one output holds."""
    yield from output.notices
    try:
        context = output.header["context"]
        started_at = source.timestamp(context.get("date"))
        machine = _machine_of(source, context)
        params = params_of(context)
    except DATA_ERRORS as error:
        yield left_out("the context of a run", error)
        return
    if source.options.metric != "real_time":
        params["metric"] = source.options.metric
    by_name = entries_by_name(output.records)
    output.records.clear()
    times = ((name, _time_in_uid(entries)) for name, entries in by_name.items())
    uid = foreign.uid_from_named_times(
        tool, started_at if context.get("date") else source.options.time, machine.name, times
    )
    run = foreign.run_of(source, uid, started_at, complete=output.complete)
    is_divided = has_divided_times(by_name, context, has_version=tool == NAME)
    yield from foreign.items_of(run, machine, results_of(by_name, machine.name, params, started_at, is_divided))
    if source.options.metric == "real_time":
        yield from _waiting_notice(by_name)


def _machine_of(source: Source, context: JsonObject) -> Machine:
    caches = context.get("caches")
    for cache in caches or ():
        if isinstance(cache.get("size"), float):  # A locale wrote 32768 as 32.768.
            cache["size"] = round(cache["size"] * 1000) if cache["size"] < 1000 else cache["size"]
    # The tool names no CPU, but its caches tell most CPUs apart.
    signature = digest(caches) if caches else None
    hardware = foreign.hardware_of(source, cores=timing.count_of(context.get("num_cpus")), signature=signature)
    environment = {name: context.get(name) for name in _ENVIRONMENT}
    return foreign.machine_of(source, context.get("host_name"), hardware, environment)


def _waiting_notice(by_name: dict[str, list[Entry]]) -> Iterator[Notice]:
    waiting = []
    was_waiting = operator.attrgetter("was_waiting")
    for name, entries in by_name.items():
        if not any(map(was_waiting, entries)):
            continue
        timed = repetitions_among(entries) or [entry for entry in entries if entry.aggregate in ("median", "mean")]
        if 2 * sum(entry.was_waiting for entry in timed) >= len(timed) > 0 and not _EXPECTS_TO_WAIT.search(name):
            waiting.append(name)
    if waiting:
        yield Notice(
            f"real_time is over {WAITING_RATIO - 1:.0%} above cpu_time in {len(waiting):,} of {len(by_name):,} "
            f"benchmarks, such as {waiting[0][:200]}; unless they wait on purpose, the host was busy, and "
            "--metric cpu_time is steadier"
        )


def _time_in_uid(entries: Sequence[Entry]) -> float:
    """Return the one time that stands for the entries of one name in their run's uid, or 0."""
    if is_one_good_repetition(entries):
        return float(entries[0].time)
    times, aggregates = [], {}
    for entry in entries:
        if entry.aggregate:
            aggregates[entry.aggregate] = entry.time
        elif entry.failure is None:
            times.append(entry.time)
        elif entry.failure["status"] == "crashed":
            return 0
    times = times or [aggregates.get("median", aggregates.get("mean"))]
    return statistics.median(times) if all(map(timing.is_time, times)) else 0
