"""A run as a table for each case."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.analysis import ceilings as cpu_ceilings
from kernelfleet.orchestrator.analysis import gpu_ceilings
from kernelfleet.orchestrator.analysis.break_even import block_costs
from kernelfleet.orchestrator.cli import ceilings
from kernelfleet.orchestrator.cli.output import Row, duration, figure, plain, table
from kernelfleet.orchestrator.services.results import Report

_CEILINGS = cpu_ceilings.BENCHMARKS + gpu_ceilings.BENCHMARKS
_NUMBERS = ("time", "rate", "cycles/op", "vs baseline", "vs peer", "of ceiling")


def draw(report: Report, rows: list[Row]) -> Iterator[Any]:
    for machine in report.machines.values():
        yield Text(plain(f"{machine.name}: {machine.hardware.summary}"))
    several = len({row["machine"] for row in rows}) > 1
    # Beside other benchmarks, the dozens of tiny ceiling cases show as one table, and only their failures as cases.
    folded = {row["id"] for row in rows if row["benchmark"] in _CEILINGS and row["median_ns"]}
    listed = [row for row in rows if row["benchmark"] not in _CEILINGS or row["status"] not in ("ok", "skipped")]
    if not (listed and folded):
        listed = rows
    if folded and report.ceilings:
        yield Text("\nceilings", "bold")
        yield ceilings.draw(ceilings.ceiling_rows(report.ceilings, report.gpu_ceilings))
    for title, case in itertools.groupby(listed, lambda row: case_id(row["benchmark"], row["params"])):
        yield Text("\n" + plain(title), "bold")
        lines = (
            [row["machine"] if several else "", row["variant"], _gpu(row), *_numbers(row), _note(row)] for row in case
        )
        yield table(lines, "machine", "variant", "GPU", *_NUMBERS, "", right=_NUMBERS)
    for name, costs in block_costs(report.results).items():
        points = {variant: costs.break_even(variant) for variant in ("simd", "scalar")}
        if found := [f"{k:.1f} against {variant}" for variant, k in points.items() if k is not None]:
            yield Text("\n" + plain(f"{name}: the Q4_K iterator breaks even at K = {', '.join(found)}"))
    if any(row["cpu_ghz"] and row["machine"] not in report.ceilings for row in rows):
        yield Text("\n`kernelfleet run ceilings` adds each result's share of its machine's limit.", "dim")
    if any(row["clock"] == "native" and row["over_peer"] and row["median_ns"] < 10_000 for row in rows):
        yield Text("\nAgainst a Python callable, a ratio times both sides from Python, overhead included.", "dim")
    counts = ", ".join(f"{count} {status}" for status, count in Counter(row["status"] for row in rows).items())
    yield Text(f"\nrun {report.run.id}, {report.run.status}: {counts or 'no results'}")


def _gpu(row: Row) -> str:
    return "" if row["device"] == "cpu" or row["status"] == "skipped" else row["device"]


def _numbers(row: Row) -> list[str]:
    if not (time := row["median_ns"]):
        return [""] * len(_NUMBERS)
    return [
        duration(time, max(row["high_ns"] - time, time - row["low_ns"])),
        _rate(row),
        figure(row["cycles_per_op"]) if row["cycles_per_op"] else "",
        *(f"{figure(row[name])}×" if row[name] else "" for name in ("over_baseline", "over_peer")),
        f"{row['ceiling_share']:.0%} {row['ceiling'].removesuffix(', all cores')}" if row["ceiling"] else "",
    ]


def _rate(row: Row) -> str:
    if row["gflops"]:
        return f"{figure(row['gflops'])} {'GOP/s' if row['arithmetic'] == 'int8' else 'GFLOP/s'}"
    rates = [f"{figure(row['gbytes_per_s'])} GB/s"] if row["gbytes_per_s"] else []
    return ", ".join(rates + ([f"{figure(row['items_per_s'] / 1e6)} M/s"] if row["items_per_s"] else []))


def _note(row: Row) -> Text:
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
