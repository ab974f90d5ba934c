"""Any machines side by side."""

import math
from collections import Counter, defaultdict

import streamlit as st

from kernelfleet.dashboard import charts, parts
from kernelfleet.orchestrator.formats.text import Row, figure, plain, span
from kernelfleet.orchestrator.services import fastest as ranking
from kernelfleet.orchestrator.services.results import load_ceilings
from kernelfleet.orchestrator.store import Database, history, reading
from kernelfleet.orchestrator.store.scope import Scope
from kernelfleet.workers.model.records import Machine

_MOST_MACHINES, _MOST_CASES, _ALL = 10, 24, "all"


def view(database: Database) -> None:
    machines = {machine.name: machine for machine, _ in reading.list_machines(database)}
    if not machines:
        return parts.missing("No machine has been measured.", "run")
    one_of_each = list({machine.hardware.class_key: name for name, machine in reversed(machines.items())}.values())
    usual = list(machines) if len(machines) <= 6 else sorted(one_of_each)[:6]
    left, middle, right = st.columns([3, 1, 1])
    names = parts.several("Machines", "machine", list(machines), usual, _MOST_MACHINES, left)
    if not names:
        return parts.answer("Choose a machine.")
    baseline = parts.one("Baseline", "baseline", names, where=middle)
    benchmarks = sorted({row["benchmark"] for row in history.catalogue(database)} - set(ranking.LIMITS))
    benchmark = parts.one("Benchmark", "benchmark", [_ALL, *benchmarks], where=right)
    rows = ranking.fastest(database, Scope(names, benchmarks=[] if benchmark == _ALL else [benchmark]), baseline)
    if not rows:
        return parts.missing("These machines have no time for it.", "run")
    shared = {row["case"] for row in rows if row["rank"] == 2}
    if wins := Counter(row["machine"] for row in rows if row["rank"] == 1 and row["case"] in shared).most_common(1):
        score = f"{wins[0][1]:,} of {parts.count(len(shared), 'case')}"
        parts.answer(f"{wins[0][0]} is the fastest on {score}, each machine with its best variant.")
    else:
        parts.answer(f"{parts.count(len(rows), 'case')}, and none that two of these machines have both timed.")
        parts.missing("There is no second machine to compare with.", "run --isa native,sse2")
    rows.sort(key=lambda row: row["case"] not in shared)
    _heat_map([row for row in rows if row["case"] in shared or not shared], names)
    columns = {"case": "case", "machine": "machine", "variant": "best variant", "time": "time"}
    columns |= {
        "speed": parts.number("speed", "%.2f×"),
        "ceiling_share": parts.percent("of ceiling"),
        "ceiling": "ceiling",
    }
    parts.table("fastest", rows, columns, lambda row: {"time": span(row["median_ns"])})
    parts.section("Roofline")
    _roofline(database, rows, names)
    parts.section("What differs")
    _differences([machines[name] for name in names])


def _heat_map(rows: list[Row], names: list[str]) -> None:
    by_case: defaultdict[str, list[Row]] = defaultdict(list)
    for row in (row for row in rows if row["speed"]):
        label = {"label": f"{figure(row['speed'])}×", "time": span(row["median_ns"]), "shade": math.log2(row["speed"])}
        by_case[row["case"]].append(row | label)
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


def _roofline(database: Database, rows: list[Row], names: list[str]) -> None:
    left, _ = st.columns([1, 4])
    threaded = parts.one("Cores", "cores", ["one", "all"], where=left) == "all"
    dots = ranking.roofline(database, names, threaded, {row["benchmark"] for row in rows})
    roofs = []
    for name, by_cores in load_ceilings(database, machines=names).items():
        if (
            (limits := by_cores.get(threaded))
            and "f32" in limits.ops_per_cycle
            and ("read", "memory") in limits.bytes_per_ns
        ):
            peak, rate = limits.ops_per_cycle["f32"] * limits.ghz, limits.bytes_per_ns["read", "memory"]
            across = [dot["flops_per_byte"] for dot in dots] + [peak / rate]
            corners = (min(across) / 2, peak / rate, max(across) * 2)
            roofs += [
                {"machine": name, "flops_per_byte": x, "gflops": min(peak, x * rate), "id": None} for x in corners
            ]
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
    facts = [
        machine.hardware.stable_facts | {"caches": machine.hardware.caches} | machine.environment
        for machine in machines
    ]
    common = set.intersection(*(set(machine.hardware.features) for machine in machines))
    for own in facts:
        own["features"] = [feature for feature in own["features"] if feature not in common]
    rows = [
        {"fact": name} | {f"m{index}": plain(own.get(name)) for index, own in enumerate(facts)}
        for name in dict.fromkeys(name for own in facts for name in own)
        if len({plain(own.get(name)) for own in facts}) > 1
    ]
    if not rows:
        st.text("Nothing in their hardware or environment.")
    titles = {f"m{index}": machine.name for index, machine in enumerate(machines)}
    named = [
        {"fact": row["fact"], "machine": title, "value": row[key]} for row in rows for key, title in titles.items()
    ]
    parts.table("differences", rows, {"fact": "fact"} | titles, downloaded=named)
