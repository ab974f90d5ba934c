"""Read the generic CSV. Rows with the same time and commit are a run, and rows that repeat a result are its samples."""

import functools
import json
import math
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.formats import cells, foreign, spreadsheet_rows
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.formats.spreadsheet_rows import REQUIRED, Cells, Header
from kernelfleet.orchestrator.formats.timestamps import order_shown
from kernelfleet.orchestrator.model.transfer import Incoming, Item
from kernelfleet.workers.measures import tools_reading
from kernelfleet.workers.model.many_results import quick_result
from kernelfleet.workers.model.measures import TIME, is_value
from kernelfleet.workers.model.records import CPU, STATUSES, Machine, Result, case_key, digest
from kernelfleet.workers.programs.reading import names, timing
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, left_out
from kernelfleet.workers.programs.reading.timing import Measurement

NAME = "CSV"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class _Series(NamedTuple):
    machine: str
    case_key: str
    variant: str
    device: str


class _RunKey(NamedTuple):
    started_at: str
    commit: str
    branch: str


@dataclass(slots=True)
class _Run:
    committed_at: str | None = None
    machines: dict[str, Machine] = field(default_factory=dict)
    #: The samples of each result, or how it failed.
    results: dict[_Series, list[float] | Measurement] = field(default_factory=dict)
    #: The unit and the values of each result's other measures.
    others: dict[_Series, dict[str, tuple[str, list[float]]]] = field(default_factory=dict)


def recognises(source: Source) -> bool:
    return set(spreadsheet_rows.find_header(source.text).missing) <= {"machine"}


def read(source: Source) -> Iterator[Item]:
    if not source.text.isascii() and (bad_byte := _NOT_UTF8.search(source.text)):
        line = source.text.count("\n", 0, bad_byte.start()) + 1
        raise InputError(f"line {line}: it is not UTF-8 text; save it as UTF-8")
    header = _checked_header(source)
    if source.options.machine:
        _refuse_several_machines(source, header)
    table = _Table(source, header)
    for line, row in spreadsheet_rows.rows(source.text, header):
        try:
            if isinstance(row, InputError):
                raise row
            table.add(row)
        except DATA_ERRORS as error:
            yield left_out(f"line {line}", error)
    yield from table.runs()


def _checked_header(source: Source) -> Header:
    header = spreadsheet_rows.find_header(source.text)
    missing = [name for name in header.missing if not (name == "machine" and source.options.machine)]
    if len(missing) > 3:
        raise InputError(f"it is not JSON, nor CSV with the columns {', '.join(REQUIRED)}")
    if missing:
        raise InputError(f"line {header.line}: the header lacks {' and '.join(missing)}")
    twice = [name for name in Cells._fields if header.columns.count(name) > 1]
    if twice:
        raise InputError(f"line {header.line}: the header has {twice[0]} twice")
    return header


def _readable_rows(source: Source, header: Header) -> Iterator[Cells]:
    return (row for _, row in spreadsheet_rows.rows(source.text, header) if isinstance(row, Cells))


def _refuse_several_machines(source: Source, header: Header) -> None:
    written = {row.machine for row in _readable_rows(source, header)}
    machines = {names.tidy(name) for name in written if name}
    if len(machines) > 1:
        raise InputError(f"it holds {len(machines)} machines, so --machine would mix them; leave --machine out")


class _Table:
    """Gathers rows into runs. Most cells repeat those of earlier rows, so each distinct one is read once."""

    def __init__(self, source: Source, header: Header) -> None:
        self._source = source
        self._header = header
        self._decimal = source.options.decimal or cells.decimal_mark(
            row.value for row in _readable_rows(source, header)
        )
        self._runs: dict[_RunKey, _Run] = {}
        self._cases: dict[str, tuple[str, names.Params]] = {}
        self._run_key = functools.lru_cache(4096)(self._read_run_key)
        self._machine = functools.cache(self._read_machine)
        self._series = functools.cache(self._read_series)

    def add(self, row: Cells) -> None:
        key = self._run_key(row.time, row.commit, row.branch)
        machine = self._machine(row.machine, row.hardware, row.environment)
        series = self._series(machine.name, row.benchmark, row.params, row.variant, row.device)
        is_time = not row.measure or row.measure.casefold() == TIME
        measured = self._read_value(row, is_time)
        run = self._runs.get(key) or _Run()
        if row.commit_time and not run.committed_at and row.commit in ("", key.commit):  # --commit may be another.
            run.committed_at = self._timestamp(row.commit_time)
        if not is_time and isinstance(measured, list) and _status(run.results.get(series, [])) == "ok":
            value, unit = _in_plain_unit(measured.pop(), row.unit)
            known_unit, values = run.others.setdefault(series, {}).setdefault(
                names.short_name("measure", row.measure), (unit, [])
            )
            if unit != known_unit:
                raise InputError(f"an earlier row of the same result, time and measure is in {known_unit or 'no unit'}")
            values.append(value)
        earlier = run.results.setdefault(series, measured)
        if earlier is not measured:
            if _status(earlier) != _status(measured):
                raise InputError(f"an earlier row of the same result and time is {_status(earlier)}")
            if isinstance(earlier, list) and isinstance(measured, list):
                earlier += measured
        run.machines[machine.name] = machine
        self._runs[key] = run

    def runs(self) -> Iterator[Incoming]:
        for key in sorted(self._runs):
            gathered = self._runs.pop(key)
            uid = digest([NAME, key.started_at, [key.commit, key.branch, self._source.options.labels]])
            run = foreign.run_of(
                self._source,
                uid,
                key.started_at,
                commit=key.commit,
                committed_at=gathered.committed_at,
                branch=key.branch,
            )
            results = [self._result(series, gathered, key.started_at) for series in gathered.results]
            yield Incoming(run, dict(gathered.machines), results, may_be_stored=True)

    def _result(self, series: _Series, run: _Run, measured_at: str) -> Result:
        benchmark, params = self._cases[series.case_key]
        outcome = measured = run.results[series]
        if isinstance(measured, list):
            outcome = timing.from_samples(measured) if measured else Measurement(status="ok")
        assert not isinstance(outcome, list)
        others = run.others.get(series, {}).items()
        readings = {name: tools_reading(name, statistics.median(values), unit) for name, (unit, values) in others}
        return quick_result(
            {
                "machine": series.machine,
                "benchmark": benchmark,
                "params": params,
                "variant": series.variant,
                "device": series.device,
                "measured_at": measured_at,
                "measures": readings or None,
                **outcome,
            }
        )

    def _timestamp(self, text: str) -> str:
        if self._source.options.dates or order_shown(text) is None:
            return self._source.timestamp(text)
        return self._source_with_date_order.timestamp(text)

    @functools.cached_property
    def _source_with_date_order(self) -> Source:
        """The source, with the order of day and month that any of its dates shows. This reads all the rows."""
        dates = {date for row in _readable_rows(self._source, self._header) for date in (row.time, row.commit_time)}
        options = replace(self._source.options, dates=cells.date_order(sorted(dates)))
        return replace(self._source, options=options)

    def _read_run_key(self, time: str, commit: str, branch: str) -> _RunKey:
        if not time:
            raise InputError("it has no time")
        options = self._source.options
        return _RunKey(
            self._timestamp(time),
            options.commit or (commit and names.short_name("commit", commit)),
            options.branch or (branch and names.short_name("branch", branch)),
        )

    def _read_machine(self, name: str, hardware: str, environment: str) -> Machine:
        name = names.short_name("machine", self._source.options.machine or name)
        facts = _flat_object("environment", environment)
        return foreign.machine_of(self._source, name, foreign.hardware_of(self._source, cpu=hardware), facts)

    def _read_series(self, machine: str, benchmark: str, params: str, variant: str, device: str) -> _Series:
        if not benchmark:
            raise InputError("it names no benchmark")
        case = names.exact_name(names.single_spaced(benchmark)), _flat_object("params", params)
        key = case_key(*case)
        self._cases.setdefault(key, case)
        variant = names.short_name("variant", variant or names.DEFAULT_VARIANT)
        return _Series(machine, key, variant, names.short_name("device", device or CPU))

    def _read_value(self, row: Cells, is_time: bool) -> list[float] | Measurement:
        status: Any = row.status.casefold() if row.status else "ok"
        if status not in STATUSES:
            raise unknown("status", status[:60], STATUSES)
        if status != "ok":
            return Measurement(status=status, reason=row.reason or "no reason was given")
        if not is_time:
            return [cells.signed_number(row.value, self._decimal, self._header.delimiter)]
        value = cells.number(row.value, self._decimal, self._header.delimiter)
        try:
            unit = timing.unit_ns(row.unit)
        except InputError as error:
            raise InputError(f"{error}, or name another measure in a column called measure") from None
        return [timing.time_ns(value, unit)]


def _in_plain_unit(value: float, unit: str) -> tuple[float, str]:
    """Turn a size such as MiB into bytes, so that one series may be written in several."""
    if not is_value(value):
        raise InputError("the value is too large")
    if size := re.fullmatch(r"(?:([kKMGT])(i?))?B|[Bb]ytes?", unit):
        return value * (1024 if size[2] else 1000) ** " KMGT".index((size[1] or " ").upper()), "bytes"
    return value, unit and names.short_name("unit", unit)


def _status(measured: list[float] | Measurement) -> str:
    return "ok" if isinstance(measured, list) else measured["status"]


def _flat_object(column: str, text: str) -> names.Params:
    """Parse a JSON object whose values are numbers, booleans or text, or else ``a=1, b=two``."""
    found: dict[str, Any] = {}
    if text.startswith("{"):
        try:
            found = json.loads(text)
        except RecursionError:
            raise InputError(f"{column} must be a flat JSON object, but it is nested too deeply") from None
    else:
        for pair in filter(None, re.split(r"[,;\s]+(?=[^\s,;=]+\s*=)", text)):
            name, equals, value = pair.partition("=")
            found[name] = names.number_or_text(value.strip()) if equals else None
    params: names.Params = {}
    for name, value in found.items():
        is_usable = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
        if not is_usable or (isinstance(value, str) and not names.tidy(value).isprintable()):
            raise InputError(f"{column} must be a=1, b=two or a flat JSON object, not {text[:60]!r}")
        params[names.short_name(column, name)] = names.tidy(value) if isinstance(value, str) else value
    return params
