"""One benchmark on one machine: its variants and peers across sizes."""

from collections import Counter
from typing import Any

import streamlit as st

from kernelfleet.dashboard import charts, parts
from kernelfleet.dashboard.charts import Datum
from kernelfleet.orchestrator.analysis.break_even import BlockCosts
from kernelfleet.orchestrator.formats.text import count, duration, plain, with_device
from kernelfleet.orchestrator.model.results import ResultRow, spread_ns
from kernelfleet.orchestrator.services import history, machines, runs
from kernelfleet.orchestrator.services.database import Database
from kernelfleet.orchestrator.services.results import run_report

_MOST_CASES, _FEW_CASES, _MOST_FILTERS, _ALL = 30, 8, 5, "all"


def view(database: Database) -> None:
    benchmarks = sorted({row["benchmark"] for row in history.catalogue(database)})
    if not benchmarks:
        return parts.missing("Nothing has been timed.", "run")
    first, second, third = st.columns([2, 2, 1])
    benchmark = parts.one("Benchmark", "benchmark", benchmarks, "linear", first)
    machine = parts.one("Machine", "machine", machines.machines_that_timed(database, [benchmark]), where=second)
    run = parts.one("Run", "run", runs.runs_of(database, machine, benchmark), where=third)
    report = run_report(database, run, machine, benchmark)
    rows = _filtered([_shown(row) for row in report.rows(samples=True) if row["benchmark"] == benchmark])
    timed = [row for row in rows if row["median_ns"]]
    if not timed:
        return parts.answer("No case with those parameters has a time.")
    cases = list(dict.fromkeys(row["case"] for row in timed))
    wins = Counter(row["variant"] for row in timed if row["rank"]).most_common(1)
    lead = f"{wins[0][0]} is the fastest, alone or tied, on {wins[0][1]} of" if wins else "No two variants compete on"
    parts.answer(f"{lead} {count(len(cases), 'case')}.")
    _across_sizes(timed, cases[:_MOST_CASES])
    if len(cases) > _MOST_CASES:
        st.caption(f"The first {_MOST_CASES} of {len(cases):,} cases. Narrow the parameters above to see the others.")
    columns: dict[str, Any] = {"case": "case", "variant": "variant", "time": "time", "rank": "rank"}
    columns |= {f"over_{name}": parts.number(f"over {name}", "%.2f×") for name in ("baseline", "peer")}
    columns |= {
        "ceiling_share": parts.percent("of ceiling"),
        "ceiling": "ceiling",
        "reason": "why there is no time",
    }
    parts.table("results", rows, columns)
    if costs := report.block_costs.get(machine):
        _break_even(costs)
    elif benchmark.startswith("matmul_"):
        _tile_sweep(timed)
    elif benchmark == "packw":
        _packing(timed)
    _samples(timed, cases)


def _shown(row: ResultRow) -> Datum:
    """Add a result's case and its time as text."""
    time = with_device(duration(row["median_ns"], spread_ns(row)), row["device"]) if row["median_ns"] else row["status"]
    return {**row, "case": plain(row["params"]) or row["benchmark"], "time": time}


def _filtered(rows: list[Datum]) -> list[Datum]:
    names = dict.fromkeys(name for row in rows for name in row["params"])
    choices = {name: list(dict.fromkeys(str(row["params"].get(name)) for row in rows)) for name in names}
    varying = [name for name in names if len(choices[name]) > 1 and name.isidentifier()][:_MOST_FILTERS]
    for name, column in zip(varying, st.columns(_MOST_FILTERS) if varying else (), strict=False):
        if (value := parts.one(f"`{name}`", f"p_{name}", [_ALL, *choices[name]], where=column)) != _ALL:
            rows = [row for row in rows if str(row["params"].get(name)) == value]
    return rows


def _across_sizes(rows: list[Datum], cases: list[str]) -> None:
    rows = [row for row in rows if row["case"] in cases]
    units = {
        "flops": "GOP/s" if rows[0]["arithmetic"] == "int8" else "GFLOP/s",
        "bytes": "GB/s",
        "items": "items a nanosecond",
    }
    work = next((name for name in units if all(row[name] for row in rows)), None)
    for row in rows:
        row |= {
            name: row[work] / row[f"{name}_ns"] if work else row[f"{name}_ns"] for name in ("median", "low", "high")
        }
    colours, down = (
        charts.coloured("variant", (row["variant"] for row in rows)),
        charts.category("case", cases, grid=True),
    )
    across = (
        charts.amount("median", f"{units[work]}, with 95% intervals", True) if work else charts.time("median", log=True)
    )
    dots = {"type": "point", "filled": True, "size": 90, "opacity": 0.9}
    tips = charts.tips("case", "variant", "time", "ceiling")
    layers = [
        {
            "mark": {"type": "rule", "strokeWidth": 2},
            "encoding": {"x": across | {"field": "low"}, "x2": {"field": "high"}, "color": colours["color"]},
        },
        {"mark": dots, "encoding": {"x": across} | colours | tips},
    ]
    shares, lanes, height = [row for row in rows if row["ceiling_share"]], {}, 24 * len(cases)
    if len(cases) <= _FEW_CASES:  # There is room to keep the intervals from covering each other.
        lanes = {"yOffset": {"field": "variant", "sort": colours["color"]["scale"]["domain"]}}
        height = max(40, 9 * len({row["variant"] for row in rows})) * len(cases)
        down["scale"] = {"paddingInner": 0.25}
    charts.draw(rows, {"encoding": {"y": down} | lanes, "layer": layers}, height)
    if shares:
        share = charts.amount("ceiling_share", "share of the machine's ceiling", zero=True, format="%")
        charts.draw(shares, {"mark": dots, "encoding": {"x": share, "y": down} | colours | tips}, 24 * len(cases) + 20)
    elif any(row["cpu_ghz"] and (row["flops"] or row["bytes"]) for row in rows):
        parts.missing("These results have no share of a ceiling.", "run ceilings")


def _break_even(costs: BlockCosts) -> None:
    parts.section("Break-even K")
    evens = costs.break_evens()
    if not evens:
        return parts.missing("This run did not time both the iterator and whole blocks.", "run q4k")
    parts.answer(" ".join(costs.sentences()))
    points = [{"variant": "iter", "k": k, "ns": ns} for k, ns in costs.matched().items()]
    points += [{"variant": v, "k": k, "ns": costs.whole[v]} for v in evens for k in (1, 256)]
    encoding = {
        "x": charts.amount("k", "K, values read from a block", True),
        "y": charts.time("ns", "time for a block", True),
    }
    encoding |= charts.coloured("variant", ["iter", *evens], shaped=False)
    charts.draw(points, {"mark": {"type": "line", "point": True}, "encoding": encoding}, 240)


def _tile_sweep(rows: list[Datum]) -> None:
    cubes = [row | {"size": row["params"].get("m")} for row in rows if len(set(row["params"].values())) == 1]
    if cubes := [row for row in cubes if row["cycles_per_multiply_add"] and row["size"]]:
        parts.section("Across the tile sweep")
        encoding = {"x": charts.amount("size", "m = n = k", True, values=sorted({row["size"] for row in cubes}))}
        encoding["y"] = charts.amount("cycles_per_multiply_add", "cycles a multiply-add", True)
        encoding |= charts.coloured("variant", (row["variant"] for row in cubes), shaped=False)
        charts.draw(
            cubes, {"mark": {"type": "line", "point": True}, "encoding": encoding | charts.tips("variant", "time")}, 280
        )


def _packing(rows: list[Datum]) -> None:
    if rows := [
        row | {"model": row["params"]["model"]} for row in rows if "model" in row["params"] and row["gbytes_per_s"]
    ]:
        parts.section("Bandwidth by model")
        variants, models = (list(dict.fromkeys(row[name] for row in rows)) for name in ("variant", "model"))
        rate = charts.amount("gbytes_per_s", "GB/s, median of the model's cases", zero=True) | {"aggregate": "median"}
        encoding = {
            "x": charts.category("model", models, labelAngle=0),
            "xOffset": {"field": "variant", "sort": variants},
            "y": rate,
        }
        charts.draw(
            rows, {"mark": "bar", "encoding": encoding | charts.coloured("variant", variants, shaped=False)}, 260
        )


def _samples(rows: list[Datum], cases: list[str]) -> None:
    parts.section("Raw samples")
    case = parts.one("Case", "case", cases, where=st.columns([2, 3])[0])
    points = [
        {"variant": row["variant"], "round": index, "ns": ns}
        for row in rows
        if row["case"] == case
        for index, ns in enumerate(row["samples_ns"][:2_000], start=1)
    ]
    if not points:
        st.text("The file that this came from had no samples.")
        return
    encoding = {"x": charts.amount("round", "round", format="d", tickMinStep=1), "y": charts.time("ns", log=True)}
    encoding |= charts.coloured("variant", (point["variant"] for point in points))
    charts.draw(points, {"mark": {"type": "point", "filled": True, "size": 35}, "encoding": encoding}, 260)
