"""The history's questions as rows, which the CLI prints, ``frames`` wraps and the dashboard draws."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.analysis import regressions as slowdowns
from kernelfleet.orchestrator.analysis.changes import FEWEST_POINTS
from kernelfleet.orchestrator.analysis.outliers import sick_hosts
from kernelfleet.orchestrator.store import Database, curating, history, reading
from kernelfleet.orchestrator.store.scope import Scope
from kernelfleet.workers.model.records import now

Row = dict[str, Any]


def _findings(database: Database, scope: Scope, by_class: bool) -> tuple[list[tuple[slowdowns.Shift, Row]], int]:
    environments, count, searched = history.environments(database), 0, 0
    shifts: list[slowdowns.Shift] = []
    for series in history.read_series(database, scope, by_class=by_class, brief=True):
        own = replace(series, points=slowdowns.one_per_run(series.points)) if by_class else series
        shifts += slowdowns.shifts_in(own, environments)
        count += 1
        searched += len(own.points) >= FEWEST_POINTS
    return slowdowns.findings(shifts, curating.acknowledgements(database), searched), count


def regressions(database: Database, scope: Scope, by_class: bool = False) -> tuple[list[Row], int]:
    """A row for every change in every series, whatever its status; and how many series there are."""
    found, count = _findings(database, scope, by_class)
    return [row for _, row in found], count


def acknowledge(database: Database, scope: Scope, by_class: bool, finding: str, note: str | None) -> list[Row]:
    """With no note, the finding is open again. Returns its rows."""
    found, _ = _findings(database, scope, by_class)
    members = [(shift, row) for shift, row in found if row["finding"] == finding and row["ratio"] > 1]
    if not members:
        if known := {row["finding"] for _, row in found if row["ratio"] > 1}:
            raise unknown("finding", finding, sorted(known)[:20])
        raise InputError(f"there is no finding {finding!r}, nor any other")
    old = curating.acknowledgements(database)
    stale = [one for one in old if any(slowdowns.covers(one, shift) for shift, _ in members)]
    stamp = {"note": note, "acknowledged_at": now()}
    new = [dict(zip(slowdowns.SUBJECT, shift.subject, strict=True), at=row["at"], **stamp) for shift, row in members]
    curating.replace_acknowledgements(database, stale, [] if note is None else new)
    status = slowdowns.OPEN if note is None else "acknowledged"
    movable = (*slowdowns.UNSETTLED, "acknowledged")
    return [row | {"note": note} | ({"status": status} if row["status"] in movable else {}) for _, row in members]


def outliers(database: Database, scope: Scope) -> tuple[list[Row], int]:
    """The sick hosts among those in the scope, each judged against all its twins; and how many could be judged."""
    machines = {machine.name: machine for machine, _ in reading.list_machines(database)}
    twins = defaultdict(list)
    for name, machine in machines.items():
        twins[machine.hardware.class_key].append(name)
    rows: list[Row] = []
    judged: set[str] = set()
    for names in twins.values():  # A class at a time, so that a large fleet's results are never all in memory.
        sick, hosts = sick_hosts(history.read_latest(database, replace(scope, machines=names)), machines)
        rows, judged = rows + sick, judged | hosts
    rows.sort(key=lambda row: (-row["ratio"], row["machine"]))
    named = history.machines_in(database, scope)
    return [row for row in rows if row["machine"] in named], len(judged & named)


def history_rows(database: Database, scope: Scope) -> Iterator[Row]:
    return (row for series in history.read_series(database, scope, timed=False) for row in series.rows())
