"""Hardware classes and machines, sick hosts, and open regressions."""

import itertools
from collections import Counter

import streamlit as st

from kernelfleet.dashboard import analyses, charts, parts
from kernelfleet.dashboard.charts import Datum
from kernelfleet.dashboard.findings import findings_table
from kernelfleet.orchestrator.analysis.outliers import SickHost
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.services.database import Database
from kernelfleet.orchestrator.services.machines import list_machines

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
    machines = list_machines(database)
    if not machines:
        return parts.missing("No machine has been measured.", "run")
    parts.keep_fresh(database, analyses.OUTLIERS, analyses.CEILINGS, analyses.REGRESSIONS)
    outliers, ceilings, regressions = analyses.OUTLIERS.answer, analyses.CEILINGS.answer, analyses.REGRESSIONS.answer
    sick = outliers.rows if outliers else []
    still_open = [row for row in regressions.rows if row["status"] == "open"] if regressions else []
    states = {row["machine"]: "has a regression" for row in still_open}
    states |= {row["machine"]: "sick" for row in sick if row["ratio"]}
    usual_state = "no finding" if outliers and regressions else "not analysed yet"
    limits = {(row["machine"], row["ceiling"]): row["value"] for row in ceilings or [] if row["threads"] == 1}
    rows: list[Datum] = [
        {
            "machine": machine.name,
            "state": states.get(machine.name, usual_state),
            "hardware": machine.hardware.summary,
            "hardware_class": machine.hardware.class_key,
            "last_seen": last_seen,
            **{name: limits.get((machine.name, name)) for name in _LIMITS},
            "features": [name for name in machine.hardware.features if name not in _EVERYDAY]
            + machine.hardware.accelerators,
        }
        for machine, last_seen in machines
    ]
    classes = Counter(row["hardware_class"] for row in rows)
    sentences = [f"{count(len(rows), 'machine')} in {count(len(classes), 'hardware class')}"]
    sentences += [outcome.headline for outcome in (outliers, regressions) if outcome]
    parts.answer(". ".join(sentences) + ".")
    _classes(rows, [key for key, _ in classes.most_common(_MOST_CLASSES)])
    seen = st.column_config.DatetimeColumn("last seen (UTC)", format="YYYY-MM-DD HH:mm", timezone="UTC")
    columns = {"machine": "machine", "state": "state", "hardware": "hardware", "last_seen": seen}
    columns |= {name: parts.number(title, "%.0f") for name, title in _LIMITS.items()}
    rows.sort(key=lambda row: -list(_STATES).index(row["state"]))
    parts.table("machines", rows, columns | {"hardware_class": "class", "features": "capabilities"})
    if ceilings == []:
        parts.missing("No ceiling has been measured.", "run ceilings")

    parts.section("Sick hosts")
    columns = {"machine": "machine", "trouble": "likely trouble", "ratio": parts.number("slower by", "%.2f×")}
    columns |= {"slow": "slow kernels", "judged": "of", "worst": "the worst", "differs": "differs from its twins"}
    parts.table("sick hosts", sick, columns | {"failing": "failing variants"}, _about_sick)
    if outliers:
        parts.notes([outliers.headline, *outliers.closing_lines])

    parts.section("Open regressions")
    findings_table(still_open)
    if regressions:
        parts.notes([regressions.headline, *regressions.closing_lines])
        if regressions.inconclusive:
            st.text("Some changes are not yet certain among so many series. The History page lists them.")


def _about_sick(row: SickHost) -> Datum:
    differs = (f"{name} {own or 'none'}, not {theirs or 'none'}" for name, (theirs, own) in row["environment"].items())
    return {
        "worst": row["kernels"][0]["id"] if row["kernels"] else None,
        "differs": "; ".join(differs) or None,
        "failing": [variant["id"] for variant in row["failing"]] or None,
    }


def _classes(rows: list[Datum], shown: list[str]) -> None:
    names = {row["hardware_class"]: f"{row['hardware']} ({row['hardware_class'][:6]})" for row in rows}
    counts = Counter((row["hardware_class"], row["state"]) for row in rows)
    bars = [
        {"class": names[key], "state": state, "machines": counts[key, state]}
        for key, state in itertools.product(shown, _STATES)
        if counts[key, state]
    ]
    states = [state for state in _STATES if any(bar["state"] == state for bar in bars)]
    ticks: charts.Spec = {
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
