"""Series with their change points, and two runs compared."""

import itertools
from typing import Any

import streamlit as st

from kernelfleet.dashboard import charts, parts
from kernelfleet.orchestrator.analysis.regressions import what_changed
from kernelfleet.orchestrator.formats.text import Row, plain, span
from kernelfleet.orchestrator.services import compare as comparisons
from kernelfleet.orchestrator.services import regressions as questions
from kernelfleet.orchestrator.store import Database, browsing, history
from kernelfleet.orchestrator.store.scope import Scope

_MOST_POINTS, _MOST_FINDINGS, _MOST_RUNS = 3_000, 200, 500


def findings_table(changes: list[Row]) -> None:
    """A line for each finding, which links to its largest series. The download has every series."""
    lines = []
    for name, group in itertools.islice(itertools.groupby(changes, lambda row: row["finding"]), _MOST_FINDINGS):
        rows = list(group)
        worst, machines = rows[0], {row["machine"] for row in rows}
        where = {"benchmark": worst["benchmark"], "series": worst["id"], "machine": worst["machine"]}
        line = {
            "link": parts.link("history", **where),
            "finding": name,
            "at": worst["at"][:10],
            "status": worst["status"],
        }
        line |= {"change": worst["ratio"] - 1, "series": len(rows), "cause": what_changed(rows), "worst": worst["id"]}
        lines.append(line | {"machines": worst["machine"] if len(machines) == 1 else f"{len(machines)} machines"})
    columns: dict[str, Any] = {
        "link": st.column_config.LinkColumn("", display_text="show"),
        "finding": "finding",
        "at": "since",
    }
    columns |= {"status": "status", "change": parts.percent("at most", 0.001), "series": "series", "machines": "on"}
    parts.table("findings", lines, columns | {"cause": "what changed", "worst": "largest in"}, downloaded=changes)


def view(database: Database) -> None:
    catalogue = history.catalogue(database)
    if not catalogue:
        return parts.missing("Nothing has been timed.", "run")
    [found] = parts.analysed(database, "regressions")
    worst = next((row for row in found[0] if row["status"] == "open"), None) if found else None
    if worst and not st.query_params and "series" not in st.session_state:  # Open on the newest finding.
        st.session_state.update(benchmark=worst["benchmark"], series=worst["id"], machine=worst["machine"])
    first, second, third = st.columns([1, 2, 1])
    benchmark = parts.one("Benchmark", "benchmark", sorted({row["benchmark"] for row in catalogue}), "linear", first)
    entries = {row["id"]: row for row in catalogue if row["benchmark"] == benchmark}
    entry = entries[parts.one("Series", "series", list(entries), where=second)]
    machine = parts.one("Machine", "machine", browsing.machines_that_timed(database, [benchmark]), where=third)
    scope = Scope([machine], benchmarks=[benchmark], variants=[entry["variant"]], params=entry["params"])
    rows = [row for row in questions.history_rows(database, scope) if row["id"] == entry["id"] and row["median_ns"]]
    if rows:
        _series(rows, [row for row in questions.regressions(database, scope)[0] if row["id"] == entry["id"]])
    else:
        parts.answer(f"{machine} has never timed {entry['id']}.")
    parts.section("Every finding")
    if found:
        slower = [row for row in found[0] if row["ratio"] > 1]
        if not slower:
            st.text(f"Nothing has got slower in any of the {found[1]:,} series.")
        findings_table(slower)
    parts.section("Two runs compared")
    _compare(database, machine, benchmark)


def _series(rows: list[Row], changes: list[Row]) -> None:
    lead = st.container()
    for row in (*rows, *changes):
        row["line"] = " on ".join(
            filter(None, (row["branch"] or "no branch", row["device"] != "cpu" and row["device"]))
        )
    named = {
        f"{row['at'][:19]}Z, {row['line']}: {row['ratio'] - 1:+.1%}": row
        for row in sorted(changes, key=lambda row: row["at"])
    }
    spot, details = st.container(), st.columns([2, 3])
    chosen = named[parts.one("Change", "change", list(named)[::-1], where=details[0])] if named else None
    with lead:
        if chosen:
            how = f"{abs(chosen['ratio'] - 1):.1%} {'longer' if chosen['ratio'] > 1 else 'less time'}"
            parts.answer(f"It took {how} from {chosen['at'][:10]}. What changed then: {what_changed([chosen])}.")
        else:
            parts.answer(
                f"No change in {parts.count(len(rows), 'result')}. The latest is {span(rows[-1]['median_ns']).strip()}."
            )
            if len(rows) < 5:
                parts.missing("A change takes about five runs to show.", "run")
    if chosen:
        facts = {
            "time": f"{span(chosen['before_ns'])} → {span(chosen['after_ns'])}",
            "status": chosen["status"],
            "note": chosen["note"],
        }
        facts |= {"runs": f"{chosen['previous_run']} → {chosen['run']}", "recovered": chosen["recovered_at"]}
        facts["commits"] = (
            chosen["from_commit"] != chosen["to_commit"] and f"{chosen['from_commit']}..{chosen['to_commit']}"
        )
        facts |= {name: f"{old} → {new}" for name, (old, new) in chosen["environment"].items()}
        details[1].code(
            "\n".join(plain(f"{name}: {value}") for name, value in facts.items() if value), None, wrap_lines=True
        )
    _chart(rows[-_MOST_POINTS:], changes, chosen, spot)
    columns = {
        "measured_at": "measured (UTC)",
        "run": "run",
        "time": "time",
        "commit": "commit",
        "branch": "branch",
        "noise": "disturbed by",
    }
    parts.table(
        "history",
        rows[::-1],
        columns,
        lambda row: {
            "time": span(row["median_ns"]),
            "measured_at": row["measured_at"][:19],
            "noise": row["noise"] or None,
        },
    )


def _chart(rows: list[Row], changes: list[Row], chosen: Row | None, where: Any) -> None:
    points = [
        row | {"at": row["measured_at"], "time": span(row["median_ns"]), "faint": bool(row["noise"])} for row in rows
    ]
    rules = [{"at": row["at"], "change": f"{row['ratio'] - 1:+.1%}", "chosen": row is chosen} for row in changes]
    lines = list(dict.fromkeys(row["line"] for row in rows))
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
    runs = browsing.runs_of(database, machine)[:_MOST_RUNS]
    if len(runs) < 2:
        return parts.missing("This machine is in only one run.", "run")
    usual = timed if len(timed := browsing.runs_of(database, machine, benchmark)) > 1 else runs
    first, second, _ = st.columns([1, 1, 2])
    chosen = parts.one("Base run", "base", runs, usual[1], first), parts.one("Head run", "head", runs, usual[0], second)
    if chosen[0] == chosen[1]:
        return parts.answer("Choose two different runs.")
    base, head = (comparisons.Side("run", str(run), frozenset([run])) for run in chosen)
    rows = comparisons.by_urgency(comparisons.compare(database, base, head, Scope([machine])))
    parts.answer(f"On {machine}, {head} against {base}: {comparisons.tally(rows)}.")
    columns: dict[str, Any] = {"id": "case", "verdict": "verdict", "base": "base", "head": "head"}
    columns |= {
        name: parts.number(title, "%.3f")
        for name, title in (("ratio", "ratio"), ("ratio_low", "from"), ("ratio_high", "to"))
    }
    parts.table(
        "comparison",
        rows,
        columns | {"reason": "note"},
        lambda row: {s: row[f"{s}_ns"] and span(row[f"{s}_ns"]) for s in ("base", "head")},
    )
