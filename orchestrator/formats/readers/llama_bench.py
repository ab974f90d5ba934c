"""llama-bench's JSON and JSON Lines. A time is that of the whole test, and its settings are the case's parameters."""

import itertools
import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source, at, parse_json
from kernelfleet.orchestrator.formats.timestamps import moment
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.workers.model.records import Key, Machine, Result

NAME = "llama-bench JSON"
Row = dict[str, Any]
_NOT_SETTINGS = re.compile(r"(build|model|avg|stddev|samples)_.*|.*_info|backends|test_time|n_(prompt|gen|depth)")
#: A setting at its default is left out, as is one that is off, so that a release that adds one starts no new series.
_DEFAULTS = {"cpu_mask": "0x0", "poll": 50, "split_mode": "layer", "tensor_split": "0.00", "use_mmap": True}
_DEFAULTS |= {"tensor_buft_overrides": "none", "type_k": "f16", "type_v": "f16"}


def recognises(source: Source) -> bool:
    return source.has_key("n_prompt") and source.has_key("avg_ns")


def _records(source: Source) -> Iterator[tuple[str, Row]]:
    """The backends' log lines often come first, or between JSON Lines."""
    start = re.search(r"^\s*(\[\s*\{|\{)", source.text, re.MULTILINE)
    if start and start[1] != "{":
        rows = parse_json(source.text[start.start() :], 1 + source.text.count("\n", 0, start.start()))
        return ((f"test {index}", row) for index, row in enumerate(rows, start=1))
    lines = enumerate(source.text.split("\n"), start=1)
    return ((f"line {number}", parse_json(line, number)) for number, line in lines if line.lstrip().startswith("{"))


def read(source: Source) -> Iterator[Incoming]:
    tests, invocation, seen = [], 0, set[Key]()
    for place, row in _records(source):
        with at(place):
            machine, result = _test(source, row)
            commit = row.get("build_commit") and foreign.name_of("commit", row["build_commit"])
        if result.key in seen:  # A log that several runs were appended to.
            invocation, seen = invocation + 1, set()
        seen.add(result.key)
        tests.append(((invocation, commit, machine), result))
    for (_, commit, machine), group in itertools.groupby(tests, lambda test: test[0]):
        results = [result for _, result in group]
        # By its first test alone, so that a log which has grown since adds only its new ones.
        identity = [*results[0].key, commit]
        yield foreign.run_of(source, NAME, results[0].measured_at, [machine], results, identity, commit)


def _test(source: Source, row: Row) -> tuple[Machine, Result]:
    gpus = [
        {"name": foreign.name_of("GPU", name), "problem": None, "tensor_cores": None}
        for name in (row.get("gpu_info") or "").split(",")
        if name.strip()
    ]
    machine = foreign.machine_of(source, None, {}, cpu=row.get("cpu_info"), gpus=gpus)
    prompt, generated, depth = int(row["n_prompt"]), int(row["n_gen"]), int(row.get("n_depth", 0))
    work = "+".join(f"{kind}{count}" for kind, count in (("pp", prompt), ("tg", generated)) if count)
    name = foreign.name_of("name", f"{row['model_type']} {work}" + f" @ d{depth}" * bool(depth))
    params = {
        foreign.name_of("setting", key): int(value) if isinstance(value, int) else foreign.name_of(key, str(value))
        for key, value in row.items()
        if not _NOT_SETTINGS.fullmatch(key) and value not in ("auto", _DEFAULTS.get(key, value if not value else None))
    }
    if file := PureWindowsPath(row.get("model_filename") or "").name:  # Many models share a type.
        params["model"] = foreign.name_of("model", file)
    times = foreign.from_samples(list(map(foreign.time_ns, row.get("samples_ns") or [row["avg_ns"]])))
    times |= {"items": float(prompt + generated), "threads": foreign.count_of(row.get("n_threads"))}
    variant = foreign.name_of("backends", row.get("backends") or foreign.DEFAULT)
    return machine, Result(machine.name, name, params, variant, "ok", measured_at=moment(row["test_time"]), **times)
