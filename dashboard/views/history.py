"""Series with their change points, and two runs compared."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from kernelfleet.dashboard import analyses, charts, parts
from kernelfleet.dashboard.charts import Datum
from kernelfleet.dashboard.findings import findings_table
from kernelfleet.orchestrator.analysis.findings import RegressionRow, what_changed
from kernelfleet.orchestrator.formats.text import count, plain, span, to_the_second, with_device
from kernelfleet.orchestrator.model.history import HistoryRow, SeriesName
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import compare, history, machines, regressions, runs
from kernelfleet.orchestrator.services.database import Database

_MOST_POINTS, _MOST_RUNS = 3_000, 500


def view(database: Database) -> None:
    catalogue = history.catalogue(database)
    if not catalogue:
        return parts.missing("Nothing has been timed.", "run")
    parts.keep_fresh(database, analyses.REGRESSIONS)
    outcome = analyses.REGRESSIONS.answer
    worst = next((row for row in outcome.rows if row["status"] == "open"), None) if outcome else None
    if worst and not st.query_params and "series" not in st.session_state:  # Open on the newest finding.
        st.session_state.update(benchmark=worst["benchmark"], series=worst["id"], machine=worst["machine"])
    first, second, third = st.columns([1, 2, 1])
    benchmark = parts.one("Benchmark", "benchmark", sorted({row["benchmark"] for row in catalogue}), "linear", first)
    entries = {row["id"]: row for row in catalogue if row["benchmark"] == benchmark}
    entry = entries[parts.one("Series", "series", list(entries), where=second)]
    machine = parts.one("Machine", "machine", machines.machines_that_timed(database, [benchmark]), where=third)
    scope = Scope([machine], benchmarks=[benchmark], variants=[entry["variant"]], params=entry["params"])
    rows = [row for row in history.history_rows(database, scope) if row["id"] == entry["id"] and row["median_ns"]]
    if rows:
        _series(rows, [row for row in regressions.regressions(database, scope).rows if row["id"] == entry["id"]])
    else:
        parts.answer(f"{machine} has never timed {entry['id']}.")
    parts.section("Every finding")
    if outcome:
        findings_table([row for row in outcome.rows if row["kind"] != "faster"])
        parts.notes([outcome.headline, *outcome.closing_lines])
    parts.section("Two runs compared")
    _compare(database, machine, benchmark)


def _line_of(row: SeriesName) -> str:
    """Name the line of the chart that a row belongs to."""
    return with_device(row["branch"] or "no branch", row["device"])


def _size_of(change: RegressionRow) -> str:
    return f"{change['ratio'] - 1:+.1%}" if change["ratio"] else "failing"


def _series(rows: list[HistoryRow], changes: list[RegressionRow]) -> None:
    lead, place_of_chart, details = st.container(), st.container(), st.columns([2, 3])
    newest_first = sorted(changes, key=lambda row: row["at"], reverse=True)
    named = {f"{to_the_second(row['at'])}, {_line_of(row)}: {_size_of(row)}": row for row in newest_first}
    chosen = named[parts.one("Change", "change", list(named), where=details[0])] if named else None
    with lead:
        if chosen:
            parts.answer(
                f"{_what_happened(chosen)} from {chosen['at'][:10]}. What changed then: {what_changed([chosen])}."
            )
            details[1].code("\n".join(_facts_of(chosen)), None, wrap_lines=True)
        else:
            latest = span(rows[-1]["median_ns"] or 0).strip()
            parts.answer(f"No change in {count(len(rows), 'result')}. The latest is {latest}.")
            if len(rows) < 5:
                parts.missing("A change takes about five runs to show.", "run")
    _chart(rows[-_MOST_POINTS:], changes, chosen, place_of_chart)
    columns = {"measured_at": "measured (UTC)", "run": "run", "time": "time", "commit": "commit", "branch": "branch"}

    def cells(row: HistoryRow) -> Datum:
        return {
            "time": span(row["median_ns"] or 0),
            "measured_at": row["measured_at"][:19],
            "noise": row["noise"] or None,
        }

    parts.table("history", rows[::-1], columns | {"noise": "disturbed by"}, cells)


def _what_happened(change: RegressionRow) -> str:
    if not change["ratio"]:
        return "It has been failing"
    return f"It took {abs(change['ratio'] - 1):.1%} {'longer' if change['ratio'] > 1 else 'less time'}"


def _facts_of(change: RegressionRow) -> list[str]:
    before, after = change["before_ns"], change["after_ns"]
    has_range = change["from_commit"] != change["to_commit"]
    facts = {
        "time": f"{span(before)} → {span(after)}" if before and after else None,
        "status": change["status"],
        "reason": change["reason"],
        "note": change["note"],
        "runs": f"{change['previous_run']} → {change['run']}" if change["previous_run"] else None,
        "recovered": change["recovered_at"],
        "commits": f"{change['from_commit']}..{change['to_commit']}" if has_range else None,
    }
    facts |= {name: f"{old} → {new}" for name, (old, new) in change["environment"].items()}
    return [plain(f"{name}: {value}") for name, value in facts.items() if value]


def _chart(
    rows: Sequence[HistoryRow], changes: Sequence[RegressionRow], chosen: RegressionRow | None, where: Any
) -> None:
    points: list[Datum] = [
        {
            **row,
            "at": row["measured_at"],
            "line": _line_of(row),
            "time": span(row["median_ns"] or 0),
            "faint": bool(row["noise"]),
        }
        for row in rows
    ]
    rules: list[Datum] = [{"at": row["at"], "change": _size_of(row), "chosen": row is chosen} for row in changes]
    lines = list(dict.fromkeys(map(_line_of, rows)))
    colour = (
        charts.coloured("line", lines, [charts.colour_of(rows[0]["variant"])])
        if len(lines) == 1
        else charts.in_order("line", lines)
    )
    measured, marked, down = [{"filter": "datum.median_ns"}], [{"filter": "datum.change"}], charts.time("median_ns")
    faint = {"opacity": {"condition": {"test": "datum.faint", "value": 0.3}, "value": 1}}
    dashed = {"strokeDash": {"condition": {"test": "datum.chosen", "value": [1, 0]}, "value": [4, 4]}}
    layers = [
        {
            "transform": measured,
            "mark": {"type": "line", "opacity": 0.4},
            "encoding": {"y": down, "color": colour["color"]},
        },
        {
            "transform": measured,
            "mark": {"type": "point", "filled": True, "size": 45},
            "encoding": {"y": down} | colour | faint | charts.tips("run", "time", "commit", "measured_at"),
        },
        {"transform": marked, "mark": {"type": "rule", "color": charts.RED, "strokeWidth": 2}, "encoding": dashed},
        {
            "transform": marked,
            "mark": {"type": "text", "color": charts.RED, "y": 6, "dx": -6, "align": "right", "fontWeight": "bold"},
            "encoding": {"text": {"field": "change"}},
        },
    ]
    across = {
        "field": "at",
        "type": "temporal",
        "title": "measured (UTC)",
        "scale": {"type": "utc", "padding": 12},
        "axis": {
            "tickCount": 8,
            "format": "%Y-%m-%d" if len({row["measured_at"][:10] for row in rows}) > 7 else "%m-%d %H:%M",
        },
    }
    charts.draw(points + rules, {"encoding": {"x": across}, "layer": layers}, 260, where)


def _compare(database: Database, machine: str, benchmark: str) -> None:
    choices = runs.runs_of(database, machine)[:_MOST_RUNS]
    if len(choices) < 2:
        return parts.missing("This machine is in only one run.", "run")
    of_benchmark = runs.runs_of(database, machine, benchmark)
    usual = of_benchmark if len(of_benchmark) > 1 else choices
    first, second, _ = st.columns([1, 1, 2])
    base = parts.one("Base run", "base", choices, usual[1], first)
    head = parts.one("Head run", "head", choices, usual[0], second)
    if base == head:
        return parts.answer("Choose two different runs.")
    outcome = compare.compare(database, f"run:{base}", f"run:{head}", Scope([machine]))
    parts.answer(f"On {machine}, {outcome.headline}.")
    columns: dict[str, Any] = {"id": "case", "verdict": "verdict", "base": "base", "head": "head"}
    for name, title in (("ratio", "ratio"), ("ratio_low", "from"), ("ratio_high", "to")):
        columns[name] = parts.number(title, "%.3f")
    parts.table(
        "comparison",
        outcome.rows,
        columns | {"reason": "note"},
        lambda row: {"base": row["base_ns"] and span(row["base_ns"]), "head": row["head_ns"] and span(row["head_ns"])},
    )
    parts.notes(outcome.closing_lines)
