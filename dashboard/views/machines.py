"""Any machines side by side."""

import math
from collections import Counter, defaultdict
from typing import Any

import streamlit as st

from kernelfleet.dashboard import charts, parts
from kernelfleet.dashboard.charts import Datum
from kernelfleet.orchestrator.formats.text import count, figure, span
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import ceilings, fastest, history
from kernelfleet.orchestrator.services.database import Database
from kernelfleet.orchestrator.services.fastest import FastestRow
from kernelfleet.orchestrator.services.machines import list_machines, what_differs
from kernelfleet.workers.model.records import Machine

_MOST_MACHINES, _MOST_CASES, _ALL = 10, 24, "all"


def view(database: Database) -> None:
    machines = {machine.name: machine for machine, _ in list_machines(database)}
    if not machines:
        return parts.missing("No machine has been measured.", "run")
    one_of_each = list({machine.hardware.class_key: name for name, machine in reversed(machines.items())}.values())
    usual = list(machines) if len(machines) <= 6 else sorted(one_of_each)[:6]
    left, middle, right = st.columns([3, 1, 1])
    names = parts.several("Machines", "machine", list(machines), usual, _MOST_MACHINES, left)
    if not names:
        return parts.answer("Choose a machine.")
    baseline = parts.one("Baseline", "baseline", names, where=middle)
    benchmarks = sorted({row["benchmark"] for row in history.catalogue(database)} - set(ceilings.BENCHMARKS))
    benchmark = parts.one("Benchmark", "benchmark", [_ALL, *benchmarks], where=right)
    answer = fastest.fastest(database, Scope(names, benchmarks=[] if benchmark == _ALL else [benchmark]), baseline)
    if not answer.rows:
        parts.notes(answer.notes)
        return parts.missing("These machines have no time for it.", "run")
    # Of a case's rankings on different clocks, the one with the most machines stands for it.
    sizes = Counter((row["case"], row["ranking"]) for row in answer.rows)
    widest = {case: number for (case, number), _ in reversed(sizes.most_common())}
    shared = [
        row for row in answer.rows if row["ranking"] == widest[row["case"]] and sizes[row["case"], row["ranking"]] > 1
    ]
    _lead(shared, len(widest))
    _heat_map(shared or [row for row in answer.rows if row["ranking"] == 1], names)
    columns: dict[str, Any] = {"case": "case", "machine": "machine", "variant": "best variant", "time": "time"}
    columns |= {"speed": parts.number("speed", "%.2f×"), "ceiling_share": parts.percent("of ceiling")}
    columns |= {"ceiling": "ceiling", "clock": "clock", "branch": "branch", "remarks": "remarks"}
    rows = sorted(answer.rows, key=lambda row: sizes[row["case"], widest[row["case"]]] == 1)
    parts.table(
        "fastest",
        rows,
        columns,
        lambda row: {"time": span(row["median_ns"]), "remarks": fastest.remarks_on(row) or None},
    )
    parts.notes(answer.notes)
    parts.section("Roofline")
    _roofline(database, rows, names)
    parts.section("What differs")
    _differences([machines[name] for name in names])


def _lead(shared: list[FastestRow], cases: int) -> None:
    """Name the machines that win the most of the cases that several have timed."""
    if not shared:
        parts.answer(f"{count(cases, 'case')}, and none that two of these machines have both timed.")
        return parts.missing("There is no second machine to compare with.", "run --isa native,sse2")
    wins = Counter(row["machine"] for row in shared if row["rank"] == 1)
    leaders = sorted(name for name, won in wins.items() if won == max(wins.values()))
    who = f"{leaders[0]} is" if len(leaders) == 1 else f"Each of {', '.join(leaders)} is"
    score = f"{wins[leaders[0]]:,} of {count(len({row['case'] for row in shared}), 'case')}"
    parts.answer(f"{who} the fastest on {score}, alone or tied, each machine with its best variant.")


def _heat_map(rows: list[FastestRow], names: list[str]) -> None:
    by_case: defaultdict[str, list[Datum]] = defaultdict(list)
    for row in rows:
        if speed := row["speed"]:
            label = {"label": f"{figure(speed)}×", "time": span(row["median_ns"]), "shade": math.log2(speed)}
            by_case[row["case"]].append({**row, **label})
    if not by_case:
        return
    widest = sorted(by_case, key=lambda case: by_case[case][-1]["speed"] / by_case[case][0]["speed"])[:_MOST_CASES]
    cells = [cell for case in sorted(widest) for cell in by_case[case]]
    scale = {"domain": [-2, 0, 2], "range": [charts.ORANGE, "#F2F2F2", charts.SKY], "clamp": True, "interpolate": "rgb"}
    legend = {
        "title": "speed over baseline",
        "values": [-2, -1, 0, 1, 2],
        "labelExpr": "pow(2, datum.value) + '×'",
        "gradientLength": 120,
    }
    shade = {"color": {"field": "shade", "type": "quantitative", "scale": scale, "legend": legend}}
    layers = [
        {"mark": {"type": "rect", "stroke": "white", "strokeWidth": 0.5}, "encoding": shade},
        {"mark": {"type": "text", "color": "black"}, "encoding": {"text": {"field": "label"}}},
    ]
    across = charts.category("machine", names, orient="top", labelAngle=0, labelLimit=640 // len(names))
    encoding = {"x": across, "y": charts.category("case", sorted(widest))} | charts.tips(
        "case", "machine", "variant", "time"
    )
    charts.draw(cells, {"encoding": encoding, "layer": layers}, 24 * len(widest))
    if len(by_case) > len(widest):
        st.caption(
            f"The {len(widest)} cases of {len(by_case):,} on which the machines differ most. The table has them all."
        )


def _roofline(database: Database, rows: list[FastestRow], names: list[str]) -> None:
    left, _ = st.columns([1, 4])
    threaded = parts.one("Cores", "cores", ["one", "all"], where=left) == "all"
    roofline = fastest.roofline(database, names, sorted({row["benchmark"] for row in rows}), threaded)
    dots: list[Datum] = [dict(point) for point in roofline.points]
    roofs: list[Datum] = []
    for roof in roofline.roofs:
        peak, rate = roof["peak_gflops"], roof["memory_gbytes_per_s"]
        across = [point["flops_per_byte"] for point in roofline.points] + [peak / rate]
        for x in (min(across) / 2, peak / rate, max(across) * 2):
            roofs.append({"machine": roof["machine"], "flops_per_byte": x, "gflops": min(peak, x * rate), "id": None})
    if not roofs:
        parts.missing("These machines have no ceilings.", "run ceilings")
    if not dots:
        return parts.missing("None of these results counts float32 arithmetic.", "run linear")
    colours = charts.in_order("machine", names)
    encoding = {
        "x": charts.amount("flops_per_byte", "FLOP for each byte", True),
        "y": charts.amount("gflops", "GFLOP/s", True),
    }
    layers = [
        {"transform": [{"filter": "!datum.id"}], "mark": "line", "encoding": {"color": colours["color"]}},
        {
            "transform": [{"filter": "datum.id"}],
            "mark": {"type": "point", "filled": True, "size": 55},
            "encoding": colours | charts.tips("machine", "id", "gflops"),
        },
    ]
    charts.draw(dots + roofs, {"encoding": encoding, "layer": layers}, 320)
    st.caption(
        "Each point is a case's best float32 variant. The slope is memory's read rate, which a case in cache can pass."
    )


def _differences(machines: list[Machine]) -> None:
    facts = what_differs(machines)
    if not facts:
        st.text("Nothing in their hardware or environment.")
    columns = {machine.name: f"m{index}" for index, machine in enumerate(machines)}
    lines: dict[str, Datum] = {}
    for row in facts:
        lines.setdefault(row["fact"], {"fact": row["fact"]})[columns[row["machine"]]] = row["value"]
    titles = {"fact": "fact"} | {column: name for name, column in columns.items()}
    parts.table("differences", list(lines.values()), titles, downloaded=facts)
