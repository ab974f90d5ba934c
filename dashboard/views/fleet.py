"""Hardware classes and machines, sick hosts, and open regressions."""

import itertools
from collections import Counter

import streamlit as st

from kernelfleet.dashboard import charts, parts
from kernelfleet.dashboard.views.history import findings_table
from kernelfleet.orchestrator.formats.text import Row
from kernelfleet.orchestrator.store import Database, reading

_MOST_CLASSES = 20
#: Features that tell no two current machines apart, or that come with a listed one.
_EVERYDAY = {"sse3", "ssse3", "sse4_1", "sse4_2", "avx", "f16c", "bmi2", "avx512bw", "avx512dq", "avx512vl", "amx_tile"}
_LIMITS = {"f32 peak": "f32 GFLOP/s, one core", "memory read": "memory GB/s, one core"}
_STATES = {
    "no finding": charts.BLUE,
    "has a regression": charts.ORANGE,
    "sick": charts.RED,
    "not analysed yet": charts.GREY,
}


def view(database: Database) -> None:
    machines = reading.list_machines(database)
    if not machines:
        return parts.missing("No machine has been measured.", "run")
    outliers, ceilings, regressions = parts.analysed(database, "outliers", "ceilings", "regressions")
    sick, judged = outliers or ([], 0)
    still_open = [row for row in regressions[0] if row["status"] == "open"] if regressions else []
    state = {row["machine"]: "has a regression" for row in still_open} | {row["machine"]: "sick" for row in sick}
    limits = {(row["machine"], row["ceiling"]): row["value"] for row in ceilings or [] if row["threads"] == 1}
    rows: list[Row] = [
        {
            "machine": m.name,
            "state": state.get(m.name, "no finding" if outliers and regressions else "not analysed yet"),
        }
        | {"hardware": m.hardware.summary, "hardware_class": m.hardware.class_key, "last_seen": seen}
        | {name: limits.get((m.name, name)) for name in _LIMITS}
        | {"features": [name for name in m.hardware.features if name not in _EVERYDAY] + m.hardware.accelerators}
        for m, seen in machines
    ]
    classes = Counter(row["hardware_class"] for row in rows)
    sentence = f"{parts.count(len(rows), 'machine')} in {parts.count(len(classes), 'hardware class')}."
    sentence += f" {parts.count(len(sick), 'host')} sick, of {judged} with twins." * bool(judged)
    sentence += f" {parts.count(len({row['finding'] for row in still_open}), 'open regression')}." * bool(regressions)
    parts.answer(sentence)
    _classes(rows, [key for key, _ in classes.most_common(_MOST_CLASSES)])
    seen = st.column_config.DatetimeColumn("last seen (UTC)", format="YYYY-MM-DD HH:mm", timezone="UTC")
    columns = {"machine": "machine", "state": "state", "hardware": "hardware", "last_seen": seen}
    columns |= {name: parts.number(title, "%.0f") for name, title in _LIMITS.items()}
    rows.sort(key=lambda row: -list(_STATES).index(row["state"]))
    parts.table("machines", rows, columns | {"hardware_class": "class", "features": "capabilities"})
    if ceilings == []:
        parts.missing("No ceiling has been measured.", "run ceilings")

    parts.section("Sick hosts")
    if outliers and not judged:
        parts.missing("A host is judged against at least two twins that ran the same code.", "run --address auto")
    elif outliers and not sick:
        st.text("No host stands apart from its twins.")
    columns = {"machine": "machine", "trouble": "likely trouble", "ratio": parts.number("slower by", "%.2f×")}
    columns |= {"slow": "slow kernels", "judged": "of", "worst": "the worst", "differs": "differs from its twins"}
    parts.table("sick hosts", sick, columns, _about_sick)

    parts.section("Open regressions")
    if regressions and not still_open:
        st.text(f"None, in {regressions[1]:,} series.")
    if regressions and (waiting := {row["finding"] for row in regressions[0] if row["status"] == "unconfirmed"}):
        st.text(f"{len(waiting):,} possible, but not yet certain among so many series. The History page lists them.")
    findings_table(still_open)


def _about_sick(row: Row) -> Row:
    differs = (f"{name} {own or 'none'}, not {theirs or 'none'}" for name, (theirs, own) in row["environment"].items())
    return {"worst": row["kernels"][0]["id"], "differs": "; ".join(differs) or None}


def _classes(rows: list[Row], shown: list[str]) -> None:
    names = {row["hardware_class"]: f"{row['hardware']} ({row['hardware_class'][:6]})" for row in rows}
    counts = Counter((row["hardware_class"], row["state"]) for row in rows)
    bars = [
        {"class": names[key], "state": state, "machines": counts[key, state]}
        for key, state in itertools.product(shown, _STATES)
        if counts[key, state]
    ]
    states = [state for state in _STATES if any(bar["state"] == state for bar in bars)]
    ticks: Row = {
        "format": "d",
        "tickMinStep": 1,
        "tickCount": min(10, max(Counter(row["hardware_class"] for row in rows).values())),
    }
    encoding = {
        "y": charts.category("class", map(names.__getitem__, shown)),
        "x": charts.amount("machines", "machines", zero=True, **ticks),
    }
    encoding |= charts.coloured("state", states, map(_STATES.__getitem__, states), shaped=False)
    charts.draw(
        bars, {"mark": "bar", "encoding": encoding | charts.tips("class", "state", "machines")}, 28 * len(shown)
    )
