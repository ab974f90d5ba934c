"""The output of ggml's ``test-backend-ops perf``, as console text or as SQL.

An operation is a benchmark, and a backend is a variant. Each backend's results are a run of their own.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.csv_output import number_or_none
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.programs.reading import names, timing
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, Notice, left_out
from kernelfleet.workers.programs.reading.timing import Measurement

NAME = "ggml test-backend-ops"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_BACKEND = re.compile(r"Backend \d+/\d+(?:: (.+)| \((.+)\))")
_OPERATION = re.compile(r" *([A-Z][A-Z0-9_]*)\((.*?)\): (.*)")
_TIMING = re.compile(r"(\d+) runs - +(\S+) us/run(?: - +(\S+) ([kMGT])FLOP/run)?")
_INSERT = re.compile(r"INSERT INTO test_backend_ops \((.*?)\) VALUES \('(.*)'\);")
_PREFIXES = {"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_MICROSECOND = 1e3


@dataclass(frozen=True)
class _Measurement:
    #: None if the backend does not support the operation.
    time_us: str | None
    runs: int | None = None
    flops: float | None = None


@dataclass
class _Backend:
    """One backend's part of one output."""

    name: str
    description: str | None = None
    commit: str | None = None
    date: str | None = None
    #: By operation and parameters. The tool's list has some tests twice.
    tests: dict[tuple[str, str], list[_Measurement]] = field(default_factory=lambda: defaultdict(list))
    complete: bool = True


def recognises(source: Source) -> bool:
    if "INTO test_backend_ops (" in source.text or " us/run - " in source.text:
        return True
    return "Testing " in source.text and _BACKEND.search(source.text) is not None


def read(source: Source) -> Iterator[Item]:
    lines = _COLOUR.sub("", source.text).split("\n")
    parts = list(_from_sql(lines) if "INTO test_backend_ops (" in source.text else _from_console(lines))
    measurements = [m for part in parts if isinstance(part, _Backend) for each in part.tests.values() for m in each]
    if not any(measurement.time_us for measurement in measurements):
        raise InputError("it is test-backend-ops's output, but has no times; run `test-backend-ops perf`")
    for part in parts:
        if isinstance(part, Notice):
            yield part
        elif part.tests:
            try:
                yield from _items_of(source, part)
            except DATA_ERRORS as error:
                yield left_out(f"the backend {part.name[:60]!r}", error)


def _from_console(lines: list[str]) -> Iterator[_Backend | Notice]:
    backend = _Backend(names.DEFAULT_VARIANT)
    # Older releases print an operation before they run it, so log lines may come between it and its time.
    waiting: tuple[str, str] | None = None
    for line in [*lines, "Backend 0/0: end"]:
        heading, operation = _BACKEND.search(line), _OPERATION.match(line)
        if waiting and (heading or operation):
            backend.complete = False
            yield Notice(f"{waiting[0]}({waiting[1][:200]}) has no time, so it was left out and its run is incomplete")
            waiting = None
        if heading:
            yield backend
            backend = _Backend(heading[1] or heading[2])
        elif line.strip().startswith("Device description:"):
            backend.description = line.partition(":")[2].strip()
        elif operation:
            waiting = operation[1], operation[2]
        if waiting and (measurement := _measurement_on(line)):
            backend.tests[waiting].append(measurement)
            waiting = None


def _measurement_on(line: str) -> _Measurement | None:
    found = _TIMING.search(line)
    if found is None:
        return _Measurement(None) if "not supported" in line else None
    amount = number_or_none((found[3] or "").replace(",", "."))
    flops = amount * _PREFIXES[found[4]] if amount else None
    return _Measurement(found[2], timing.count_of(number_or_none(found[1])), flops)


def _from_sql(lines: list[str]) -> Iterator[_Backend | Notice]:
    backends: dict[tuple[str, str | None], _Backend] = {}
    for number, line in enumerate(lines, start=1):
        if "CREATE TABLE" in line:
            yield from backends.values()
            backends = {}
        if "INTO test_backend_ops" not in line:
            continue
        try:
            statement = _INSERT.search(line)
            if statement is None:
                raise InputError("the statement is not whole")
            # The tool does not escape quotes, so this is safer than parsing it as SQL.
            row = dict(zip(statement[1].split(", "), statement[2].split("', '"), strict=True))
            if row["test_mode"] == "perf":
                name, commit = row["backend_name"], row.get("build_commit")
                new = _Backend(name, row.get("device_description"), commit, row.get("test_time"))
                backend = backends.setdefault((name, commit), new)
                backend.tests[row["op_name"], row["op_params"]].append(_measurement_in(row))
        except DATA_ERRORS as error:
            yield left_out(f"line {number}", error)
            for backend in backends.values():
                backend.complete = False
    yield from backends.values()


def _measurement_in(row: dict[str, str]) -> _Measurement:
    if row["supported"] == "0":
        return _Measurement(None)
    time_us, rate = (number_or_none(row.get(name, "").replace(",", ".")) for name in ("time_us", "flops"))
    flops = rate * time_us / 1e6 if rate and time_us else None
    return _Measurement(row["time_us"], timing.count_of(number_or_none(row.get("n_runs"))), flops)


def _items_of(source: Source, backend: _Backend) -> Iterator[Item]:
    if backend.name in ("CPU", "BLAS") or not backend.description:
        hardware = foreign.hardware_of(source, cpu=backend.description)
    else:
        hardware = foreign.hardware_of(source, gpus=[backend.description])
    machine = foreign.machine_of(source, None, hardware)
    started_at, variant = source.timestamp(backend.date), names.short_name("backend", backend.name)
    results = [
        Result(
            machine.name,
            names.exact_name(operation),
            _params(arguments),
            variant,
            measured_at=started_at,
            calls_per_sample=measurements[0].runs,
            flops=measurements[0].flops if timing.is_time(measurements[0].flops) else None,
            **_outcome(measurements),
        )
        for (operation, arguments), measurements in backend.tests.items()
    ]
    uid = foreign.uid_from_times(NAME, backend.date or source.options.time, results)
    commit = None if backend.commit == "unknown" else backend.commit
    run = foreign.run_of(source, uid, started_at, commit=commit, complete=backend.complete)
    yield from foreign.items_of(run, machine, results)


def _params(arguments: str) -> names.Params:
    """Parse ``type=f32,ne=[4096,1,1,1]``. A name that comes twice keeps both of its values."""
    params: dict[str, str] = {}
    for argument in filter(str.strip, re.split(r",(?=\w+=)", arguments)):
        name, _, value = names.exact_name(argument).partition("=")
        params[name] = f"{params[name]},{value}" if name in params else value
    return {name: names.number_or_text(value) for name, value in params.items()}


def _outcome(measurements: list[_Measurement]) -> Measurement:
    written = [measurement.time_us for measurement in measurements if measurement.time_us is not None]
    if not written:
        return Measurement(status="skipped", reason="the backend does not support it")
    # printf writes a locale's decimal comma, and never a thousands separator.
    samples = timing.samples_ns([number_or_none(time.replace(",", ".")) for time in written], _MICROSECOND)
    return timing.from_samples(samples) if samples else timing.unusable(written[0])
