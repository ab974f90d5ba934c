"""A run's progress on each host, its failures, and the command that repeats a result."""

import streamlit as st

from kernelfleet.dashboard import charts, parts
from kernelfleet.dashboard.charts import Datum
from kernelfleet.orchestrator.formats.text import count, plain, to_the_second
from kernelfleet.orchestrator.model.runs import RUNNING, RunHead
from kernelfleet.orchestrator.services import runs
from kernelfleet.orchestrator.services.database import Database, connect
from kernelfleet.orchestrator.services.runs import Progress
from kernelfleet.workers.model.records import FAILED, STATUSES

_MOST_RUNS, _MOST_BARS, _MOST_FAILURES, _LIVE_SECONDS = 500, 20, 2_000, 2


def view(database: Database) -> None:
    heads = {row["id"]: row for row in runs.run_heads(database, _MOST_RUNS)}
    if not heads:
        return parts.missing("There has been no run.", "run")
    left, right = st.columns([1, 4], vertical_alignment="bottom")
    number = parts.one("Run", "run", list(heads), where=left)
    first_seen = runs.progress(database, number, _MOST_FAILURES)
    right.text(_described(heads[number]))
    is_running = first_seen.run.status == RUNNING

    @st.fragment(run_every=_LIVE_SECONDS if is_running else None)
    def live() -> None:
        progress = first_seen
        if is_running:
            with connect(read_only=True) as again:  # This outlives the page's own connection.
                progress = runs.progress(again, number, _MOST_FAILURES)
        if progress.run.status != first_seen.run.status:
            st.rerun()
        _progress(progress)

    live()
    parts.section("Repeat a result")
    _repeat(database, number, [row["machine"] for row in first_seen.machines])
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


def _described(head: RunHead) -> str:
    facts = [f"{head['kind']}, started {to_the_second(head['started_at'])}", (head["git_commit"] or "")[:10]]
    facts += [
        head["git_branch"] or "",
        plain(head["labels"]),
        f"excluded: {head['excluded']}" if head["excluded"] else "",
    ]
    return plain(", ".join(filter(None, facts)))


def _progress(progress: Progress) -> None:
    run = progress.run
    rows: list[Datum] = [{name.replace("_", " "): value for name, value in row.items()} for row in progress.machines]
    totals = {name: sum(row[name] for row in rows) for name in (*STATUSES, "to come")}
    counted = ", ".join(f"{total:,} {name}" for name, total in totals.items() if total) or "no results"
    parts.answer(f"Run {run.id} is {run.status} on {count(len(rows), 'machine')}: {counted}.")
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
    if not progress.failures:
        st.text("None.")
    parts.table(
        "failures", progress.failures, {"machine": "machine", "id": "result", "status": "status", "reason": "reason"}
    )


def _repeat(database: Database, number: int, machines: list[str]) -> None:
    left, right = st.columns([1, 3])
    commands = runs.repeat_commands(database, number, parts.one("Machine", "machine", machines, where=left))
    if not commands:
        st.text("This machine has no result yet.")
    elif command := commands[parts.one("Result", "result", list(commands), where=right)]:
        st.code(command, "bash", wrap_lines=True)
        st.caption("Run it on that host, or add `--address` for its cluster.")
    else:
        st.text("It was imported, or made by `ab` or `tune`, so `kernelfleet run` cannot repeat it.")
