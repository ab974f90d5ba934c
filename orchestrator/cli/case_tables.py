"""Draw a run as a table for each case, or as one table if no case has rival variants."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.cli import ceilings, wording
from kernelfleet.orchestrator.formats.text import duration, figure, is_rough, plain, rate, readings_in_words, span
from kernelfleet.orchestrator.formats.winners import devices_used
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.orchestrator.panels.blocks import Block, Heading, Line, Notes, table
from kernelfleet.orchestrator.services.results import Report
from kernelfleet.orchestrator.services.winners import ComparedRow, compared_rows
from kernelfleet.workers.model.project import DEFAULT_VARIANT, PROGRAM
from kernelfleet.workers.model.records import CEILING

_NUMBERS = ("time", "from Python", "rate", "cycles/op", "vs baseline", "vs peer", "of ceiling")


def draw(report: Report, rows: Sequence[Record]) -> Iterator[Block]:
    for machine in report.machines.values():
        yield Line(f"{machine.name}: {machine.hardware.summary}")
        if devices := devices_used((result for result in report.results if result.machine == machine.name), machine):
            yield Line(f"Other devices: {devices}")
    # Beside other benchmarks, the dozens of tiny ceiling cases show as one table, and only their failures as cases.
    has_ceilings = any(row.role == CEILING and row.median_ns for row in rows)
    others = [row for row in rows if row.role != CEILING or row.status not in ("ok", "skipped")]
    if has_ceilings and report.ceilings.cpus:
        yield Heading("ceilings")
        yield ceilings.draw(report.ceilings.rows())
    shown = others if has_ceilings and others else rows
    lines = compared_rows(report, shown)
    yield from _tables(lines, len({row.machine for row in rows}) > 1)
    if others := [row for row in shown if row.role != CEILING and (row.label or row.measures)]:
        yield from (Heading("other measures"), _other_measures(others))
    for name, costs in report.block_costs.items():
        for sentence in costs.sentences():
            yield from (Line(), Line(f"{name}: {sentence}"))
    if any(row.cpu_ghz and row.machine not in report.ceilings.cpus for row in rows):
        yield Notes(["", "`kernelfleet run ceilings` adds each result's share of its machine's limit."])
    for note in _footnotes(lines):
        yield Notes(["", *wording.wrapped(note)])
    counts = ", ".join(f"{count} {status}" for status, count in Counter(row.status for row in rows).items())
    yield Line()
    yield Line(f"run {report.run.id}, {report.run.status}: {counts or 'no results'}")


def _other_measures(rows: Sequence[Record]) -> Block:
    name_machines = len({row.machine for row in rows}) > 1
    cells = (
        [
            row.machine if name_machines else "",
            row.id.removesuffix(f"/{DEFAULT_VARIANT}"),
            _device(row),
            readings_in_words(row.readings),
            row.label,
        ]
        for row in rows
    )
    return table(cells, "machine", "result", "device", "measures", "label")


def _footnotes(lines: Sequence[ComparedRow]) -> Iterator[str]:
    if any(line.python_ns for line in lines):
        yield "Ranks, and ratios to a Python callable, use the times from Python if any rival can be called only so."
    if any(lead and lead.uncertain_range for line in lines for lead in line.leads):
        yield wording.RANGE_NOTE
    if any(is_rough(line.row.median_ns or 0, line.row.spread_ns) for line in lines):
        yield wording.ROUGH_NOTE
    if any(line.row.standing.rank == "undecided" for line in lines):
        yield "Undecided variants may differ by over 5%, but were too noisy to rank. A larger --budget can settle that."
    if flags := [flag for line in lines for flag in line.row.noise]:
        yield wording.noise_note(flags, "where a result is marked noisy", any(line.row.standing.rank for line in lines))


def _tables(lines: Sequence[ComparedRow], name_machines: bool) -> Iterator[Block]:
    if lines and all(line.row.role in (None, PROGRAM) for line in lines) and _have_no_rivals(lines):
        yield Line()
        yield _one_table(lines, name_machines)
        return
    for title, case in itertools.groupby(lines, lambda line: case_id(line.row.benchmark, line.row.params)):
        yield Heading(title)
        cells = (
            [
                line.row.machine if name_machines else "",
                line.row.variant,
                _device(line.row),
                *_numbers(line),
                _note(line),
            ]
            for line in case
        )
        yield table(cells, "machine", "variant", "device", *_NUMBERS, "", numbers=_NUMBERS)


def _have_no_rivals(lines: Sequence[ComparedRow]) -> bool:
    return len({line.row.key[:2] for line in lines}) == len(lines)


def _one_table(lines: Sequence[ComparedRow], name_machines: bool) -> Block:
    """Draw another tool's results, with a line for each."""
    cells = (
        [
            line.row.machine if name_machines else "",
            line.row.id.removesuffix(f"/{DEFAULT_VARIANT}"),
            _device(line.row),
            *_numbers(line),
            _note(line),
        ]
        for line in lines
    )
    return table(cells, "machine", "case", "device", *_NUMBERS, "", numbers=_NUMBERS)


def _device(row: Record) -> str:
    return "" if row.device == "cpu" or row.status == "skipped" else row.device


def _numbers(line: ComparedRow) -> list[str]:
    row = line.row
    if not row.median_ns:
        return [""] * len(_NUMBERS)
    return [
        duration(row.median_ns, row.spread_ns),
        span(line.python_ns) if line.python_ns else "",
        _rates(row),
        figure(row.cycles_per_op) if row.cycles_per_op else "",
        *(wording.lead_text(lead) if lead else "" for lead in line.leads),
        wording.share_text(row.telling_share) if row.telling_share else "",
    ]


def _rates(row: Record) -> str:
    if row.gflops:
        return f"{figure(row.gflops)} {'GOP/s' if row.arithmetic == 'int8' else 'GFLOP/s'}"
    rates = []
    if row.gbytes_per_s:
        rates.append(f"{figure(row.gbytes_per_s)} GB/s")
    if row.items_per_s and (row.item_unit or not rates):  # Without a unit, GB/s says enough.
        rates.append(rate(row.items_per_s, row.item_unit or "items"))
    return ", ".join(rates)


def _note(line: ComparedRow) -> Line:
    row = line.row
    if row.status != "ok":
        return Line(plain(f"{row.status}: {row.reason}"), "faint" if row.status == "skipped" else "bad")
    if not row.median_ns and row.measures:
        return Line("no time")
    if not row.median_ns:
        return Line("no reference" if row.error is None else f"verified, error {row.error:.1g}")
    rank = row.standing.rank
    parts = [rank, f"{row.threads} threads" if (row.threads or 1) > 1 else "", "noisy" if row.noise else ""]
    is_doubtful = rank == "undecided" or row.noise
    return Line(", ".join(filter(None, parts)), "warning" if is_doubtful else "good" if rank else "plain")
