"""A run's progress on each host, its failures, and the command that repeats a result."""

import streamlit as st

from kernelfleet.dashboard import charts, parts
from kernelfleet.orchestrator.formats.text import Row, plain
from kernelfleet.orchestrator.services.repeating import command_for
from kernelfleet.orchestrator.services.results import result_id
from kernelfleet.orchestrator.store import Database, browsing, open_database, reading
from kernelfleet.orchestrator.store.runs import RUNNING, Run, find_run
from kernelfleet.workers.model.records import FAILED, STATUSES

_MOST_RUNS, _MOST_BARS, _MOST_FAILURES, _LIVE_SECONDS = 500, 20, 2_000, 2


def view(database: Database) -> None:
    heads = {row["id"]: row for row in browsing.run_heads(database, _MOST_RUNS)}
    if not heads:
        return parts.missing("There has been no run.", "run")
    left, right = st.columns([1, 4], vertical_alignment="bottom")
    run = find_run(database, parts.one("Run", "run", list(heads), where=left))
    assert run is not None
    head = heads[run.id]
    facts = [f"{head['kind']}, started {head['started_at'][:19]}Z", (head["git_commit"] or "")[:10], head["git_branch"]]
    right.text(
        plain(
            ", ".join(
                filter(None, [*facts, plain(head["labels"]), head["excluded"] and f"excluded: {head['excluded']}"])
            )
        )
    )

    @st.fragment(run_every=_LIVE_SECONDS if run.status == RUNNING else None)
    def live() -> None:
        with open_database(read_only=True) as again:  # It outlives the page's own.
            if (now := find_run(again, run.id)) and now.status != run.status:
                st.rerun()
            _progress(again, run)

    live()
    parts.section("Repeat a result")
    _repeat(database, run)
    parts.section("All runs")
    columns = {
        "id": "run",
        "started_at": "started (UTC)",
        "kind": "kind",
        "git_commit": "commit",
        "git_branch": "branch",
    }
    columns |= {"labels": "labels", "excluded": "excluded"}
    parts.table(
        "runs",
        list(heads.values()),
        columns,
        lambda row: {"started_at": row["started_at"][:19], "labels": row["labels"] or None},
    )


def _progress(database: Database, run: Run) -> None:
    rows: list[Row] = [
        {"machine": name}
        | {status: counts[status] for status in STATUSES}
        | {"to come": max(0, run.plan.size - counts.total())}
        for name, counts in browsing.statuses_by_machine(database, run.id).items()
    ]
    totals = {name: sum(row[name] for row in rows) for name in (*STATUSES, "to come")}
    counted = ", ".join(f"{count:,} {name}" for name, count in totals.items() if count) or "no results"
    parts.answer(f"Run {run.id} is {run.status} on {parts.count(len(rows), 'machine')}: {counted}.")
    rows.sort(key=lambda row: -sum(row[name] for name in (*FAILED, "lost", "to come")))
    colours = {
        name: colour for name, colour in (charts.STATUS_COLOURS | {"to come": charts.SAND}).items() if totals[name]
    }
    bars = [
        {"machine": row["machine"], "status": name, "results": row[name], "order": place}
        for row in rows[:_MOST_BARS]
        for place, name in enumerate(colours)
    ]
    encoding = {"y": charts.category("machine", (bar["machine"] for bar in bars)), "order": {"field": "order"}}
    encoding["x"] = charts.amount("results", "results", zero=True, format="d", tickMinStep=1)
    encoding |= charts.coloured("status", colours, colours.values(), shaped=False) | charts.tips(
        "machine", "status", "results"
    )
    if bars:
        charts.draw(bars, {"mark": "bar", "encoding": encoding}, 24 * len(rows[:_MOST_BARS]))
    if len(rows) > _MOST_BARS:
        st.caption(f"The {_MOST_BARS} machines with the most failed or still to come. The table has them all.")
    parts.table("progress", rows, {name: name for name in ("machine", *colours)})
    parts.section("Failures")
    failures = browsing.failures_of(database, run.id, _MOST_FAILURES)
    if not failures:
        st.text("None.")
    lines = [{"machine": r.machine, "id": result_id(r), "status": r.status, "reason": r.reason} for r in failures]
    parts.table("failures", lines, {"machine": "machine", "id": "result", "status": "status", "reason": "reason"})


def _repeat(database: Database, run: Run) -> None:
    left, right = st.columns([1, 3])
    machine = parts.one("Machine", "machine", sorted(browsing.machines_in_runs(database, [run.id])), where=left)
    stored = sorted(reading.results_of(database, run.id, machine), key=lambda result: result.status not in FAILED)
    if not (results := {result_id(result): result for result in stored}):
        st.text("This machine has no result yet.")
        return
    result = results[parts.one("Result", "result", list(results), where=right)]
    if command := command_for(run, result, reading.machines_of(database, run.id).get(machine)):
        st.code(command, "bash", wrap_lines=True)
        st.caption("Run it on that host, or add `--address` for its cluster.")
    else:
        st.text("It was imported, or made by `kernelfleet ab`, so `kernelfleet run` cannot repeat it.")
