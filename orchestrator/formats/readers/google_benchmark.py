"""Google Benchmark's JSON. Repetitions are samples, and aggregates count only where there are none."""

import re
from collections.abc import Iterator
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source, at
from kernelfleet.orchestrator.formats.timestamps import moment
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.workers.model.records import Result, digest

NAME = "Google Benchmark JSON"
Row = dict[str, Any]
_SUFFIX = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)")


def recognises(source: Source) -> bool:
    return source.has_key("context") and source.has_key("benchmarks") and not source.has_key("machine_info")


def read(source: Source) -> Iterator[Incoming]:
    document = source.document
    with at("context"):
        context = document["context"]
        when, cores = moment(context["date"]), foreign.count_of(context.get("num_cpus"))
        facts = {name: context.get(name) for name in ("library_version", "library_build_type", "cpu_scaling_enabled")}
        # It names no CPU, but its caches tell most apart.
        caches = context.get("caches") and digest(context["caches"])
        machine = foreign.machine_of(source, context.get("host_name"), facts, usable_cores=cores, cpu_signature=caches)
    with at("benchmarks"):
        grouped = _grouped(document["benchmarks"])
    results = []
    for name, (repetitions, aggregates) in grouped.items():
        with at(f"benchmark {name!r}"):
            if outcome := _outcome(repetitions, aggregates):
                title = foreign.name_of("name", name)
                results.append(Result(machine.name, title, {}, foreign.DEFAULT, measured_at=when, **outcome))
    yield foreign.run_of(source, NAME, when, [machine], results)


def _grouped(rows: list[Row]) -> dict[str, tuple[list[Row], dict[str, Row]]]:
    if not isinstance(rows, list):
        raise InputError("it must be a list")
    names = {row.get("name") for row in rows}
    found: dict[str, tuple[list[Row], dict[str, Row]]] = {}
    for index, row in enumerate(rows):
        with at(f"entry {index + 1}"):
            name, kind = row.get("run_name") or row["name"], row.get("aggregate_name")
            # Before 2019 only a suffix marks an aggregate, and a benchmark may really be called BM_mean.
            marked = "run_type" not in row and (split := _SUFFIX.fullmatch(name)) and f"{split[1]}_stddev" in names
            if "aggregate_name" not in row and (marked or row.get("run_type") == "aggregate"):
                name, _, kind = row["name"].rpartition("_")
            if kind in ("BigO", "RMS") or ("real_time" not in row and row.keys() & {"big_o", "rms"}):
                continue
            repetitions, aggregates = found.setdefault(name, ([], {}))
            if kind:
                aggregates[kind] = row
            else:
                repetitions.append(row)
    return found


def _outcome(repetitions: list[Row], aggregates: dict[str, Row]) -> Row | None:
    def ns(row: Row) -> float:
        return foreign.time_ns(row["real_time"], foreign.unit_ns(row.get("time_unit", "ns")))

    timed = [row for row in repetitions if row.get("skipped") is not True]  # A counter may have that name too.
    if failed := next((row for row in repetitions if row.get("error_occurred")), None):
        return {"status": "crashed", "reason": str(failed.get("error_message") or "it reported an error")}
    if repetitions and not timed:
        return {"status": "skipped", "reason": str(repetitions[0].get("skip_message") or "it was skipped")}
    if not (one := timed[0] if timed else aggregates.get("median") or aggregates.get("mean")):
        return None
    if any(row["real_time"] == 0 for row in timed or [one]):
        return {"status": "skipped", "reason": "its time was too short for the tool to measure"}
    facts = {"status": "ok", "threads": foreign.count_of(one.get("threads"))}
    if timed:
        return (
            facts
            | foreign.from_samples(list(map(ns, timed)))
            | {"calls_per_sample": foreign.count_of(one.get("iterations"))}
        )
    spread, best = (
        ns(row) if (row := aggregates.get(kind)) and row["real_time"] > 0 else None for kind in ("stddev", "min")
    )
    return facts | foreign.from_summary(ns(one), spread or 0, foreign.count_of(one.get("repetitions")) or 1, best)
