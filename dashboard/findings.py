"""The table of findings, which two pages show."""

import itertools
from collections.abc import Sequence
from typing import Any

import streamlit as st

from kernelfleet.dashboard import parts
from kernelfleet.dashboard.charts import Datum
from kernelfleet.orchestrator.analysis.findings import RegressionRow, what_changed

_MOST_FINDINGS = 200


def findings_table(changes: Sequence[RegressionRow]) -> None:
    """Show a line for each finding, which links to its largest series. The download has every series."""
    groups = itertools.islice(itertools.groupby(changes, lambda row: row["finding"]), _MOST_FINDINGS)
    columns: dict[str, Any] = {
        "link": st.column_config.LinkColumn("", display_text="show"),
        "finding": "finding",
        "at": "since",
        "status": "status",
        "change": parts.percent("at most", 0.001),
        "series": "series",
        "machines": "on",
        "cause": "what changed",
        "worst": "largest in",
        "reason": "note",
    }
    parts.table("findings", [_line(list(rows)) for _, rows in groups], columns, downloaded=changes)


def _line(rows: Sequence[RegressionRow]) -> Datum:
    worst = next((row for row in rows if row["status"] == "open"), rows[0])
    machines = {row["machine"] for row in rows}
    return {
        "link": parts.link("history", benchmark=worst["benchmark"], series=worst["id"], machine=worst["machine"]),
        "finding": worst["finding"],
        "at": min(row["at"] for row in rows)[:10],
        "status": worst["status"],
        "change": worst["ratio"] - 1 if worst["ratio"] else None,
        "series": len(rows),
        "machines": worst["machine"] if len(machines) == 1 else f"{len(machines)} machines",
        "cause": what_changed(rows),
        "worst": worst["id"],
        "reason": worst["reason"],
    }
