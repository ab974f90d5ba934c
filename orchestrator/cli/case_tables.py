"""Draw a run as a table for each case."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.cli import ceilings
from kernelfleet.orchestrator.cli.output import table
from kernelfleet.orchestrator.formats.text import duration, figure, plain, rate
from kernelfleet.orchestrator.model.results import ResultRow, spread_ns
from kernelfleet.orchestrator.services.ceilings import BENCHMARKS as CEILINGS
from kernelfleet.orchestrator.services.results import Report

_NUMBERS = ("time", "rate", "cycles/op", "vs baseline", "vs peer", "of ceiling")
#: Below this time, calling from Python is a visible part of a ratio.
_SHORT_NS = 10_000


def draw(report: Report, rows: Sequence[ResultRow]) -> Iterator[RenderableType]:
    for machine in report.machines.values():
        yield Text(plain(f"{machine.name}: {machine.hardware.summary}"))
    # Beside other benchmarks, the dozens of tiny ceiling cases show as one table, and only their failures as cases.
    has_ceilings = any(row["benchmark"] in CEILINGS and row["median_ns"] for row in rows)
    others = [row for row in rows if row["benchmark"] not in CEILINGS or row["status"] not in ("ok", "skipped")]
    if has_ceilings and report.ceilings.cpus:
        yield Text("\nceilings", "bold")
        yield ceilings.draw(report.ceilings.rows())
    yield from _cases(others if has_ceilings and others else rows, len({row["machine"] for row in rows}) > 1)
    for name, costs in report.block_costs.items():
        for sentence in costs.sentences():
            yield Text("\n" + plain(f"{name}: {sentence}"))
    if any(row["cpu_ghz"] and row["machine"] not in report.ceilings.cpus for row in rows):
        yield Text("\n`kernelfleet run ceilings` adds each result's share of its machine's limit.", "dim")
    if any(row["clock"] == "native" and row["over_peer"] and (row["median_ns"] or 0) < _SHORT_NS for row in rows):
        yield Text("\nAgainst a Python callable, a ratio times both sides from Python, overhead included.", "dim")
    counts = ", ".join(f"{count} {status}" for status, count in Counter(row["status"] for row in rows).items())
    yield Text(f"\nrun {report.run.id}, {report.run.status}: {counts or 'no results'}")


def _cases(rows: Sequence[ResultRow], name_machines: bool) -> Iterator[RenderableType]:
    for title, case in itertools.groupby(rows, lambda row: case_id(row["benchmark"], row["params"])):
        yield Text("\n" + plain(title), "bold")
        lines = (
            [row["machine"] if name_machines else "", row["variant"], _gpu(row), *_numbers(row), _note(row)]
            for row in case
        )
        yield table(lines, "machine", "variant", "GPU", *_NUMBERS, "", right=_NUMBERS)


def _gpu(row: ResultRow) -> str:
    return "" if row["device"] == "cpu" or row["status"] == "skipped" else row["device"]


def _numbers(row: ResultRow) -> list[str]:
    if not row["median_ns"]:
        return [""] * len(_NUMBERS)
    return [
        duration(row["median_ns"], spread_ns(row)),
        _rates(row),
        figure(row["cycles_per_op"]) if row["cycles_per_op"] else "",
        *(f"{figure(ratio)}×" if ratio else "" for ratio in (row["over_baseline"], row["over_peer"])),
        f"{row['ceiling_share']:.0%} {row['ceiling'].removesuffix(', all cores')}" if row["ceiling"] else "",
    ]


def _rates(row: ResultRow) -> str:
    if row["gflops"]:
        return f"{figure(row['gflops'])} {'GOP/s' if row['arithmetic'] == 'int8' else 'GFLOP/s'}"
    rates = []
    if row["gbytes_per_s"]:
        rates.append(f"{figure(row['gbytes_per_s'])} GB/s")
    if row["items_per_s"]:
        rates.append(rate(row["items_per_s"], row["item_unit"] or "items"))
    return ", ".join(rates)


def _note(row: ResultRow) -> Text:
    if row["status"] != "ok":
        return Text(plain(f"{row['status']}: {row['reason']}"), "dim" if row["status"] == "skipped" else "red")
    if not row["median_ns"]:
        return Text("no reference" if row["error"] is None else f"verified, error {row['error']:.1g}")
    parts = [
        Text(row["rank"] or "", "bold green"),
        Text(f"{row['threads']} threads" if (row["threads"] or 1) > 1 else ""),
        Text(f"disturbed ({', '.join(row['noise'])})" if row["noise"] else "", "yellow"),
    ]
    return Text(", ").join(part for part in parts if part.plain)
