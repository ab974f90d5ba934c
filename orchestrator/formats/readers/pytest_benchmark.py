"""pytest-benchmark's JSON. Its times are seconds for one call."""

from collections import Counter
from collections.abc import Iterator

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source, at
from kernelfleet.orchestrator.formats.timestamps import moment
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.workers.model.records import Result

NAME = "pytest-benchmark JSON"
_ENVIRONMENT = {"system": "os", "release": "kernel", "python_version": "python", "python_compiler": "python_compiler"}


def recognises(source: Source) -> bool:
    return source.has_key("machine_info") or (source.has_key("fullname") and source.has_key("stats"))


def read(source: Source) -> Iterator[Incoming]:
    document = source.document
    with at("its header"):
        info, code, when = document["machine_info"], document.get("commit_info") or {}, moment(document["datetime"])
        cpu = info["cpu"] if isinstance(info.get("cpu"), dict) else {}
        hardware = {"cpu": cpu.get("brand_raw") or cpu.get("brand"), "usable_cores": foreign.count_of(cpu.get("count"))}
        facts = {ours: info.get(theirs) for theirs, ours in _ENVIRONMENT.items()}
        machine = foreign.machine_of(source, info.get("node"), facts, architecture=info.get("machine"), **hardware)
        uses = Counter(row["name"] for row in document["benchmarks"])
    results: dict[str, Result] = {}
    for index, row in enumerate(document["benchmarks"]):
        with at(f"benchmark {index + 1} ({row['name']!r})"):
            name, stats = (
                foreign.name_of("name", row["name"] if uses[row["name"]] == 1 else row["fullname"]),
                row["stats"],
            )
            if name in results:
                raise InputError("it is there twice")
            if stats.get("data"):
                times = foreign.from_samples([foreign.time_ns(value, 1e9) for value in stats["data"]])
            else:
                median, best = (foreign.time_ns(stats[kind], 1e9) for kind in ("median", "min"))
                times = foreign.from_summary(median, stats["iqr"] * 1e9 / 1.349, stats["rounds"] or 1, best)
            times["calls_per_sample"] = foreign.count_of(stats.get("iterations"))
            results[name] = Result(machine.name, name, {}, foreign.DEFAULT, "ok", measured_at=when, **times)
    with at("commit_info"):
        known = {name: code.get(key) for name, key in (("commit", "id"), ("branch", "branch"), ("dirty", "dirty"))}
        known = {k: v for k, v in known.items() if v not in ("unversioned", "unknown", "(unknown)", "(detached head)")}
        known["committed_at"] = moment(code["time"]) if code.get("time") else None
        run = foreign.run_of(source, NAME, when, [machine], list(results.values()), **known)
    yield run
