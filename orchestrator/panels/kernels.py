"""Panels for one benchmark on one machine: its variants and peers across sizes, and what failed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kernelfleet.kernels.api import Params
from kernelfleet.orchestrator.analysis.break_even import BlockCosts
from kernelfleet.orchestrator.analysis.ceilings import impossible_shares
from kernelfleet.orchestrator.formats.text import duration, figure, percent, plain, span, times, with_device
from kernelfleet.orchestrator.formats.winners import CALL_PATHS, caveats_of
from kernelfleet.orchestrator.model.results import SAMPLES_VIEW, Record
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Chart, Column, Heading, Hint, Mark, Notes, Table
from kernelfleet.orchestrator.panels.runs import reasons
from kernelfleet.orchestrator.services import winners
from kernelfleet.orchestrator.services.results import Report
from kernelfleet.orchestrator.services.winners import CaseSummary, ComparedRow
from kernelfleet.workers.model.records import FAILED

_MOST_CASES = 30
_FEW_CASES = 8
_MOST_REASONS = 5


def case_of(row: Record) -> str:
    return plain(row.params) or row.benchmark


def _by_size(params: Params) -> list[tuple[str, float]]:
    return [(value, 0) if isinstance(value, str) else ("", value) for value in params.values()]


def _variant_of(row: Record) -> str:
    return with_device(row.variant, row.device)


def _mark(row: Record) -> Mark:
    time = duration(row.time_ns, row.spread_ns)
    share = row.ceiling_share and f"{percent(row.ceiling_share)} of {row.ceiling}"
    return {"case": case_of(row), "variant": _variant_of(row), "time": time, "share": share}


def variants(report: Report, rows: Sequence[Record]) -> Iterator[Block]:
    """Name the winner on each device, say what failed and why, and show every result. The rows are one machine's."""
    rows = sorted(rows, key=lambda row: _by_size(row.params))
    timed = [row for row in rows if row.median_ns]
    failed = [row for row in rows if row.status in FAILED]
    cases = winners.winners_of(report, winners.results_behind(report, rows))
    cases.sort(key=lambda case: _by_size(case.verdict.winner.params))
    yield Answer(winners.winners_in_words(cases, rows, report.machines.get(rows[0].machine)))
    to_explain = failed or ([] if timed else rows)
    yield from reasons((f"{row.id} is {row.status}", row.reason) for row in to_explain[:_MOST_REASONS] if row.reason)
    yield Notes(["The table has the rest."] if len(to_explain) > _MOST_REASONS else [])
    yield Notes(impossible_shares(rows))
    if any(case.verdict.lead for case in cases):
        yield from _winners(cases)
        yield Heading("Every variant")
    if timed:
        yield from _across_sizes(timed)
    yield _results(winners.compared_rows(report, [*failed, *(row for row in rows if row.status not in FAILED)]))


def _winners(cases: Sequence[CaseSummary]) -> Iterator[Block]:
    """List each case's winner as ``run`` does, with the two times that were compared."""
    columns = [
        *(Column(name, name) for name in ("case", "winner")),
        Column("time", "time_ns", span),
        Column("lead", "lead", times),
        Column("over", "rival"),
        Column("its time", "rival_ns", span),
        Column("timed from", "timed_from"),
        Column("share", "ceiling_share", percent),
        Column("of the ceiling", "ceiling"),
        Column("remarks", "remarks", is_prose=True),
    ]
    yield Table("winners", [_winner(case) for case in cases], columns)
    if any(case.verdict.is_retimed_from_python for case in cases):
        note = (
            "Where one variant can only be called from Python, all are compared from there, call overhead included. "
            "The shares and the charts use each variant's own time, which for compiled code has no such overhead."
        )
        yield Notes([note])


def _winner(case: CaseSummary) -> Mark:
    verdict, lead, winner = case.verdict, case.verdict.lead, case.verdict.winner
    remarks = [caveats_of(verdict)]
    if bounds := lead.uncertain_range if lead else None:
        remarks.append(f"the host's speed varied, so the lead is {' to '.join(map(times, bounds))}")
    return {
        "case": plain(winner.params) or winner.benchmark,
        "winner": with_device(winner.variant, winner.device),
        "time_ns": verdict.time_ns,
        "lead": lead.ratio if lead and not bounds else None,
        "rival": lead.rival.variant if lead else None,
        "rival_ns": lead.rival_ns if lead else None,
        "timed_from": CALL_PATHS.get(verdict.path or ""),
        "ceiling_share": case.share.share if case.share else None,
        "ceiling": case.share.ceiling if case.share else None,
        "remarks": "; ".join(filter(None, remarks)),
    }


def _results(compared: Sequence[ComparedRow]) -> Table:
    def of_row(title: str, value: Callable[[Record], object], form: Callable[[Any], str] | None = None) -> Column:
        return Column(title, lambda entry: value(entry.row), form)

    columns = [
        of_row("case", case_of),
        of_row("variant", _variant_of),
        Column("time", "row.median_ns", span),
        Column("from Python", "python_ns", span),
        Column("rank", "row.standing.rank"),
        Column("over baseline", "row.standing.over_baseline", times),
        Column("over best peer", "row.standing.over_peer", times),
        of_row("share", lambda row: row.telling_share and row.ceiling_share, percent),
        of_row("of the ceiling", lambda row: row.telling_share and row.ceiling),
        of_row("per second", lambda row: row.items_per_s if row.item_unit else None, figure),
        Column("counting", "row.item_unit"),
        Column("program", "row.program"),
        of_row("answer", lambda row: "not checked" if row.median_ns and not row.was_verified else None),
        Column(
            "why there is no time", lambda one: one.row.reason and f"{one.row.status}: {one.row.reason}", is_prose=True
        ),
    ]
    return Table("results", compared, columns, download=[SAMPLES_VIEW(entry.row) for entry in compared])


def _work_of(rows: Sequence[Record]) -> tuple[list[float], str] | None:
    """Return each result's amount of work, and a unit such as GB/s in which work divided by nanoseconds is a rate.

    Return None unless all the results count the same kind of work.
    """
    if all(row.flops for row in rows):
        return [row.flops or 0 for row in rows], "GOP/s" if rows[0].arithmetic == "int8" else "GFLOP/s"
    if all(row.items and row.item_unit for row in rows):
        return [1e9 * (row.items or 0) for row in rows], f"{rows[0].item_unit}/s"
    if all(row.bytes for row in rows):
        return [row.bytes or 0 for row in rows], "GB/s"
    return None


def _across_sizes(timed: Sequence[Record]) -> Iterator[Block]:
    every_case = list(dict.fromkeys(map(case_of, timed)))
    cases = every_case[:_MOST_CASES]
    rows = [row for row in timed if case_of(row) in cases]
    work = _work_of(rows)
    marks = []
    for place, row in enumerate(rows):
        median = row.median_ns or 0
        ends = {"median": median, "low": row.low_ns or median, "high": row.high_ns or median}
        values = {name: work[0][place] / ns if work else ns for name, ns in ends.items()}
        marks.append(_mark(row) | values | {"of_ceiling": row.ceiling_share})
    colours = encodings.colours_of(map(_variant_of, rows))
    dots = {"type": "point", "filled": True, "size": 90, "opacity": 0.9}
    looks = encodings.coloured("variant", colours, shaped=True) | encodings.tips("case", "variant", "time", "share")
    across = encodings.amount("median", work[1], log=True) if work else encodings.time("median", log=True)
    interval = {"x": across | {"field": "low"}, "x2": {"field": "high"}, "color": looks["color"]}
    layers = [
        {"mark": {"type": "rule", "strokeWidth": 2}, "encoding": interval},
        {"mark": dots, "encoding": {"x": across} | looks},
    ]
    down = encodings.category("case", cases, grid=True)
    lanes, height = {"y": down}, 24 * len(cases)
    if len(cases) <= _FEW_CASES:  # There is room to keep the intervals from covering each other.
        lanes = {"y": down | {"scale": {"paddingInner": 0.25}}, "yOffset": {"field": "variant", "sort": list(colours)}}
        height = max(40, 8 * len(colours)) * len(cases)
    caption = f"Further {'right' if work else 'left'} is faster. The line through a point is its 95% interval."
    if len(every_case) > len(cases):
        caption += f" These are the first {len(cases)} of {len(every_case):,} cases; choose parameters to see others."
    yield Chart(marks, {"encoding": lanes, "layer": layers}, height, caption=caption)
    if shares := [mark for mark in marks if mark["of_ceiling"]]:
        share = encodings.amount("of_ceiling", "share of the machine's ceiling", zero=True, format="%")
        yield Chart(shares, {"mark": dots, "encoding": {"x": share, "y": down} | looks}, 24 * len(cases) + 20)
    elif any(row.cpu_ghz and (row.flops or row.bytes) for row in rows):
        yield Hint("These results have no share of a ceiling.", "run ceilings")


def break_even(costs: BlockCosts) -> Iterator[Block]:
    yield Heading("Iterator or whole block?")
    evens = costs.break_evens()
    if not evens:
        yield Hint("This run did not time both the iterator and whole blocks.", "run q4k")
        return
    points: list[Mark] = [{"variant": "iter", "k": k, "ns": ns} for k, ns in costs.matched().items()]
    points += [{"variant": name, "k": k, "ns": costs.whole[name]} for name in evens for k in (1, 256)]
    encoding = {
        "x": encodings.amount("k", "values read from a block", log=True),
        "y": encodings.time("ns", "time for a block", log=True),
    }
    encoding |= encodings.coloured("variant", encodings.colours_of(["iter", *evens]))
    yield Answer(" ".join(costs.sentences()))
    yield Chart(points, {"mark": {"type": "line", "point": True}, "encoding": encoding}, 240)


def tile_sweep(rows: Sequence[Record]) -> Iterator[Block]:
    """Chart the cycles per multiply-add of each variant against the size of a square matrix product."""
    cubes = [row for row in rows if row.cycles_per_multiply_add and len(set(row.params.values())) == 1]
    marks = [_mark(row) | {"size": row.params.get("m"), "cycles": row.cycles_per_multiply_add} for row in cubes]
    if len(sizes := sorted({mark["size"] for mark in marks if mark["size"]})) > 1:
        encoding = {
            "x": encodings.amount("size", "m = n = k", log=True, values=sizes),
            "y": encodings.amount("cycles", "cycles for a multiply-add", log=True),
        }
        encoding |= encodings.coloured("variant", encodings.colours_of(map(_variant_of, cubes)))
        encoding |= encodings.tips("variant", "time")
        yield Heading("Across square sizes")
        yield Chart(marks, {"mark": {"type": "line", "point": True}, "encoding": encoding}, 280)


def packing_by_model(rows: Sequence[Record]) -> Iterator[Block]:
    bars = [
        {"model": str(row.params["model"]), "variant": row.variant, "rate": row.gbytes_per_s}
        for row in rows
        if "model" in row.params and row.gbytes_per_s
    ]
    if bars:
        colours = encodings.colours_of(str(bar["variant"]) for bar in bars)
        encoding = {
            "x": encodings.category("model", (str(bar["model"]) for bar in bars), labelAngle=-30),
            "xOffset": {"field": "variant", "sort": list(colours)},
            "y": encodings.amount("rate", "GB/s, median of the model's cases", zero=True) | {"aggregate": "median"},
        }
        yield Heading("Bandwidth by model")
        yield Chart(bars, {"mark": "bar", "encoding": encoding | encodings.coloured("variant", colours)}, 260)
