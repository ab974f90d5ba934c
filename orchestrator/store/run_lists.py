"""Queries that list runs, and count how far they got."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any, cast

import sqlalchemy as sa

from kernelfleet.orchestrator.model.runs import (
    BISECT,
    COMPLETE,
    RUNNING,
    STEP,
    Attendance,
    MachineProgress,
    RunHead,
    RunRow,
    StatusCounts,
    UnfinishedRun,
)
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.runs import LAST_STARTED_FIRST, STATUS_COLUMNS, status_of
from kernelfleet.orchestrator.store.schema import (
    IN_HISTORY,
    IS_SHOWN,
    IS_TUNED,
    RUN_ORDER,
    acknowledgements,
    cases,
    culprits,
    machines,
    prices,
    results,
    run_machines,
    runs,
    series,
)
from kernelfleet.orchestrator.store.scope import among, ids_matching, in_project, resolve, run_conditions
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.project import PROGRAM
from kernelfleet.workers.model.records import FAILED, PLANNED_DEVICES, STATUSES, digest, horizon

#: Runs that start within this time of each other count as one night's, as when each host has a run of its own.
ONE_NIGHT = timedelta(hours=12)
_NEWEST_FIRST = tuple(column.desc() for column in RUN_ORDER)
_TO_COME = "to come"
_IS_LISTED = runs.c.kind != STEP
_HEAD = (
    *STATUS_COLUMNS,
    *runs.c["kind", "started_at", "git_commit", "git_branch", "git_dirty", "labels", "excluded", "project"],
    IN_HISTORY.label("in_history"),
)


def list_runs(database: Database, limit: int | None = None, steps_too: bool = False) -> list[RunRow]:
    """Return the runs, the last started first, each with its machines and its count of results by status.

    Without ``steps_too``, a ``bisect`` is one row, which counts all its steps and ends as the last one did.
    """
    if steps_too:
        return _run_rows(database, sa.true(), limit)
    rows = _run_rows(database, _IS_LISTED, limit)
    searches = {row["labels"].get(BISECT): row for row in rows if row["kind"] == BISECT}
    if searches:
        is_theirs = sa.and_(~_IS_LISTED, runs.c.started_at >= min(row["started_at"] for row in searches.values()))
        for step in reversed(_run_rows(database, is_theirs, None)):
            if search := searches.get(step["labels"].get(BISECT)):
                totals = {status: search[status] + step[status] for status in STATUSES}  # type: ignore[literal-required]
                cast(dict[str, Any], search).update(totals, status=step["status"], finished_at=step["finished_at"])
    return rows


def _run_rows(database: Database, wanted: sa.ColumnElement[bool], limit: int | None) -> list[RunRow]:
    newest = sa.select(*(column for column in runs.c if column.name not in ("plan", "hosts"))).where(
        wanted, in_project(database)
    )
    newest = newest.order_by(*LAST_STARTED_FIRST).limit(limit)
    with database.reading() as connection:
        rows = connection.execute(newest).all()
        tallies = _tallies(connection, rows)
    return [
        {
            "run": row.id,
            "status": status_of(row),
            "kind": row.kind,
            "started_at": row.started_at,
            "finished_at": row.finished_at,
            "machines": list(tallies[row.id]),
            "labels": row.labels,
            "commit": row.git_commit,
            "branch": row.git_branch,
            "dirty": row.git_dirty,
            "version": row.version,
            "excluded": row.excluded,
            "project": row.project or None,
            **_by_status(sum(tallies[row.id].values(), Counter())),
        }
        for row in rows
    ]


def _tallies(connection: sa.Connection, heads: Sequence[sa.Row[Any]]) -> defaultdict[int, dict[str, Counter[str]]]:
    """Count each run's results by machine and status. What it still lacks is `_TO_COME`, or lost if its driver died."""
    ids = [head.id for head in heads]
    tallies: defaultdict[int, dict[str, Counter[str]]] = defaultdict(dict)
    members = sa.select(run_machines.c.run_id, machines.c.id, machines.c.name).join(machines)
    by_ids = {}
    for run_id, machine_id, name in connection.execute(
        members.where(among(run_machines.c.run_id, ids)).order_by("name")
    ):
        by_ids[run_id, machine_id] = tallies[run_id][name] = Counter[str]()
    tally = sa.select(results.c.run_id, results.c.machine_id, results.c.status, sa.func.count())
    tally = tally.group_by(*results.c["run_id", "machine_id", "status"])
    for run_id, machine_id, status, count in connection.execute(tally.where(among(results.c.run_id, ids), IS_SHOWN)):
        by_ids[run_id, machine_id][status] = count
    # A program is planned as one result, however many it reports.
    is_planned = (results.c.device.in_(PLANNED_DEVICES), results.c.program.is_(None) | (results.c.role == PROGRAM))
    for head in (head for head in heads if head.status == RUNNING):
        plan = connection.scalar(sa.select(runs.c.plan).where(runs.c.id == head.id))
        lacking = dict.fromkeys((key for key in by_ids if key[0] == head.id), Plan.from_json(plan).size if plan else 0)
        for run_id, machine_id, _, count in connection.execute(tally.where(results.c.run_id == head.id, *is_planned)):
            lacking[run_id, machine_id] -= count
        for key, count in lacking.items():
            by_ids[key][_TO_COME if status_of(head) == RUNNING else "lost"] += max(0, count)
    return tallies


def _by_status(counts: Counter[str]) -> StatusCounts:
    return cast(StatusCounts, {status: counts[status] for status in STATUSES})


def run_heads(
    database: Database, limit: int | None = None, in_history_order: bool = False, offset: int = 0
) -> list[RunHead]:
    """Return the runs without counting their results, the last started first.

    With ``in_history_order``, the newest in the history comes first, which goes by the commit's time where that is
    known.
    """
    order = _NEWEST_FIRST if in_history_order else LAST_STARTED_FIRST
    return _heads(database, sa.select(*_HEAD).where(_IS_LISTED).order_by(*order).limit(limit).offset(offset))


def heads_of_kind(database: Database, kind: str) -> list[RunHead]:
    """Return the runs of one kind, the last started first."""
    return _heads(database, sa.select(*_HEAD).where(runs.c.kind == kind).order_by(*LAST_STARTED_FIRST))


def _heads(database: Database, query: sa.Select[Any]) -> list[RunHead]:
    with database.reading() as connection:
        rows = connection.execute(query.where(in_project(database))).all()
    heads = [
        {name: getattr(row, name) for name in RunHead.__annotations__} | {"status": status_of(row)} for row in rows
    ]
    return cast(list[RunHead], heads)


def count_runs(database: Database) -> int:
    with database.reading() as connection:
        return connection.execute(
            sa.select(sa.func.count()).select_from(runs).where(_IS_LISTED, in_project(database))
        ).scalar_one()


def attendance(database: Database, period: timedelta) -> list[Attendance]:
    """Return the history's runs that started within ``period`` of the last one, with their machines, oldest first."""
    with database.reading() as connection:
        last = connection.scalar(sa.select(sa.func.max(runs.c.started_at)).where(IN_HISTORY))
        if last is None:
            return []
        recent = (IN_HISTORY, runs.c.started_at >= (datetime.fromisoformat(last) - period).isoformat())
        heads = sa.select(*STATUS_COLUMNS, runs.c.started_at).where(*recent).order_by(runs.c.started_at, runs.c.id)
        found = {
            row.id: Attendance(row.id, status_of(row), row.started_at, set(), set())
            for row in connection.execute(heads)
        }
        members = sa.select(run_machines.c.run_id, machines.c.name, run_machines.c.hardware_class_id)
        for run_id, name, hardware in connection.execute(
            members.join(machines).where(among(run_machines.c.run_id, found))
        ):
            (found[run_id].joined if hardware else found[run_id].absent).add(name)
    return list(found.values())


def runs_of(database: Database, machine: str, benchmark: str) -> dict[int, str]:
    """Return the kind of each run, of the history or tuned, in which a machine has a benchmark. The newest is first."""
    host = sa.select(machines.c.id).where(machines.c.name == machine).scalar_subquery()
    its_cases = results.c.case_id.in_(sa.select(cases.c.id).where(cases.c.benchmark == benchmark))
    chosen = sa.select(results.c.run_id).where(
        its_cases, results.c.machine_id == host, results.c.status != "lost", IS_SHOWN
    )
    query = sa.select(runs.c.id, runs.c.kind).where(runs.c.id.in_(chosen), IN_HISTORY | IS_TUNED, in_project(database))
    with database.reading() as connection:
        return {row.id: row.kind for row in connection.execute(query.order_by(*_NEWEST_FIRST))}


def runs_that_timed(database: Database, prefix: str, machine: str | None) -> list[int]:
    """Return the runs of the history that timed a benchmark whose name starts with ``prefix``. The newest is first."""
    chosen = sa.select(results.c.run_id).select_from(results.join(machines).join(cases))
    chosen = chosen.where(results.c.median_ns > 0, cases.c.benchmark.startswith(prefix, autoescape=True))
    return _newest_first(database, chosen.where(machines.c.name == machine) if machine else chosen)


def _newest_first(database: Database, chosen: sa.Select[int]) -> list[int]:
    query = sa.select(runs.c.id).where(runs.c.id.in_(chosen), IN_HISTORY, in_project(database))
    with database.reading() as connection:
        return list(connection.scalars(query.order_by(*_NEWEST_FIRST)))


def branches_by_use(database: Database) -> list[str | None]:
    """Return the branches of the history: the one with the most runs first, and among equals the oldest."""
    query = sa.select(runs.c.git_branch).where(IN_HISTORY, in_project(database)).group_by(runs.c.git_branch)
    with database.reading() as connection:
        return list(connection.scalars(query.order_by(sa.func.count().desc(), sa.func.min(runs.c.started_at))))


def progress_by_machine(database: Database, run_id: int) -> list[MachineProgress]:
    """Count a run's results on each machine, as `list_runs` does. The first run of a ``bisect`` has all its steps."""
    with database.reading() as connection:
        query = sa.select(*STATUS_COLUMNS, *runs.c["kind", "labels", "started_at"])
        heads = connection.execute(query.where(runs.c.id == run_id)).all()
        if heads[0].kind == BISECT:
            steps = connection.execute(query.where(~_IS_LISTED, runs.c.started_at >= heads[0].started_at))
            heads = [*heads, *(step for step in steps if step.labels.get(BISECT) == heads[0].labels.get(BISECT))]
        totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for by_machine in _tallies(connection, heads).values():
            for name, counts in by_machine.items():
                totals[name] += counts
    return [{"machine": name, **_by_status(counts), "to_come": counts[_TO_COME]} for name, counts in totals.items()]


def unfinished_runs(database: Database, scope: Scope, run_ids: Collection[int] | None = None) -> list[UnfinishedRun]:
    """Return the recent runs that left something in the scope unmeasured.

    A run is recent if it started within `ONE_NIGHT` of the scope's last run. Only each machine's last run counts, so a
    run that failed and was then repeated is left out. ``run_ids`` narrows the runs that are looked at.
    """
    with database.reading() as connection:
        resolved = resolve(connection, scope)
        query = sa.select(*STATUS_COLUMNS, runs.c.started_at, run_machines.c.machine_id).join(run_machines)
        query = query.where(IN_HISTORY, runs.c.started_at <= horizon(), *run_conditions(connection, scope))
        if run_ids is not None:
            query = query.where(among(runs.c.id, run_ids))
        if scope.machines:
            wanted = ids_matching("machine", scope.machines, resolved.machines)
            query = query.where(among(run_machines.c.machine_id, wanted))
        if scope.hardware_classes:
            wanted = ids_matching("hardware class", scope.hardware_classes, resolved.classes)
            query = query.where(among(run_machines.c.hardware_class_id, wanted))
        if scope.since:
            query = query.where(runs.c.started_at >= scope.since)
        if scope.until:
            query = query.where(runs.c.started_at < scope.until)
        last = connection.execute(query.order_by(*LAST_STARTED_FIRST).limit(1)).first()
        if last is None:
            return []
        evening = (datetime.fromisoformat(last.started_at) - ONE_NIGHT).isoformat()
        night = connection.execute(query.where(runs.c.started_at >= evening).order_by(runs.c.started_at, runs.c.id))
        last_runs = {row.machine_id: row for row in night}
        found = []
        for run_id, row in sorted({row.id: row for row in last_runs.values() if row.status != COMPLETE}.items()):
            lost = sa.select(*results.c["case_id", "variant", "machine_id"]).join(runs)
            lost = lost.where(runs.c.id == run_id, results.c.status == "lost")
            # Once a run has stored its lost results, it counts only if one of them is in the scope. Until then, what
            # it lacks is unknown, so it counts.
            if row.status == RUNNING or not connection.execute(lost.limit(1)).first():
                found.append(UnfinishedRun(run_id, status_of(row)))
            elif any(
                resolved.includes(case, variant) and machine in last_runs and last_runs[machine].id == run_id
                for case, variant, machine in connection.execute(lost.where(*resolved.conditions)).all()
            ):
                found.append(UnfinishedRun(run_id, row.status))
        return found


def runs_ahead(database: Database) -> list[int]:
    """Return the runs in which a series' newest result is dated in the future."""
    ahead = sa.select(series.c.result_id).where(series.c.measured_at > horizon())
    with database.reading() as connection:
        return sorted(connection.scalars(sa.select(results.c.run_id).where(results.c.id.in_(ahead)).distinct()))


def times_of_runs(database: Database, scope: Scope, most: int) -> list[datetime]:
    """Return when the last runs that tried anything in a scope began, the oldest first, and then its newest result."""
    with database.reading() as connection:
        was_tried = (results.c.status.in_(("ok", *FAILED)), *resolve(connection, scope).conditions)
        has_result = sa.exists().where(results.c.run_id == runs.c.id, *was_tried).correlate(runs)
        query = sa.select(runs.c.id, runs.c.started_at).where(IN_HISTORY, has_result)
        last = connection.execute(query.order_by(*LAST_STARTED_FIRST).limit(most)).all()
        if not last:
            return []
        newest = sa.select(sa.func.max(results.c.measured_at)).join(runs).where(runs.c.id == last[0].id, *was_tried)
        times = [*(row.started_at for row in last), connection.scalar(newest)]
    return sorted(map(datetime.fromisoformat, times))


def stamp(database: Database) -> str:
    """Return a token that changes whenever a cached analysis may be out of date.

    New results of a run that is still going do not change it.
    """
    queries = (
        sa.select(sa.func.count(), sa.func.max(runs.c.heartbeat_at)).where(runs.c.status != RUNNING),
        sa.select(runs.c.id, runs.c.excluded).where(runs.c.excluded.is_not(None)),
        sa.select(sa.func.count(), sa.func.max(acknowledgements.c.acknowledged_at)),
        sa.select(sa.func.max(series.c.result_id)),
        sa.select(machines.c.name, machines.c.last_seen.is_(None)),
        sa.select(prices),
        sa.select(runs.c.project, sa.func.count()).group_by(runs.c.project),
        sa.select(culprits),
    )
    with database.reading() as connection:
        running = connection.execute(sa.select(*STATUS_COLUMNS).where(runs.c.status == RUNNING))
        # A driver that is killed writes nothing, so its death must be looked for.
        statuses = sorted((row.id, status_of(row)) for row in running)
        return digest([statuses, *(sorted(map(list, connection.execute(query))) for query in queries)])
