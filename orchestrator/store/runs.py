"""Start, update and finish a run.

The driver is the process that carries a run out. It updates a heartbeat, and a run whose driver has died is abandoned.
"""

import os
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.model.runs import ABANDONED, RUNNING, SILENT_SECONDS, Run
from kernelfleet.orchestrator.store import series
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.projects import Naming
from kernelfleet.orchestrator.store.schema import IN_HISTORY, results, run_machines, runs
from kernelfleet.orchestrator.store.scope import in_project
from kernelfleet.workers.detection.identity import boot_id
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import now
from kernelfleet.workers.model.secrets import without_env_values

#: What `status_of` needs of a row.
STATUS_COLUMNS = runs.c["id", "status", "driver", "heartbeat_at"]
LAST_STARTED_FIRST = (runs.c.started_at.desc(), runs.c.id.desc())


def _process_space() -> str:
    """Identify this boot and PID namespace. A process id means the same only to processes that share both."""
    namespace = Path("/proc/self/ns/pid")
    return f"{boot_id()} {namespace.readlink() if namespace.exists() else ''}"


def _this_driver() -> dict[str, str | int]:
    return {"space": _process_space(), "pid": os.getpid()}


def status_of(row: Any) -> str:
    """Return a run's true status. One that is stored as running is abandoned if its driver is dead or silent."""
    if row.status != RUNNING:
        return str(row.status)
    if row.driver and row.driver["space"] == _process_space():
        try:
            if psutil.Process(row.driver["pid"]).status() == psutil.STATUS_ZOMBIE:
                return ABANDONED
        except psutil.NoSuchProcess:
            return ABANDONED
    silence = datetime.now(UTC) - datetime.fromisoformat(row.heartbeat_at)
    return ABANDONED if silence > timedelta(seconds=SILENT_SECONDS) else RUNNING


def start_run(
    database: Database, plan: Plan, provenance: Mapping[str, Any], labels: dict[str, str], hosts: dict[str, Any]
) -> Run:
    """Store a new run, with this process as its driver."""
    uid, started_at, committed_at = uuid.uuid4().hex, now(), provenance.get("committed_at")
    row = {
        "uid": uid,
        "kind": plan_kind(plan),
        "status": RUNNING,
        "started_at": started_at,
        "heartbeat_at": started_at,
        "labels": labels,
        "git_commit": provenance["commit"],
        "git_branch": provenance["branch"],
        "git_dirty": provenance["dirty"],
        # Cap a commit's time at now, or one made under a wrong clock would stay the newest for ever.
        "committed_at": committed_at and min(committed_at, started_at, key=datetime.fromisoformat),
        "version": provenance["version"],
        "code_hash": provenance["code_hash"],  # Of kernelfleet's own measuring code, and not of any variant.
        "driver": _this_driver(),
        "plan": without_env_values(plan.to_json()),
        "hosts": hosts,
        "repository": provenance.get("repository"),
        "measures": provenance.get("measures"),
    }
    with database.writing() as connection:
        row["project"] = Naming.for_writing(connection).name_for(provenance.get("project"), row["repository"])
        connection.execute(runs.insert(), row)
        run_id = connection.execute(sa.select(runs.c.id).where(runs.c.uid == uid)).scalar_one()
        series.share_commit_times(connection)
    return Run(run_id, uid, RUNNING, plan, provenance["code_hash"], hosts, plan_kind(plan))


def plan_kind(plan: Plan) -> str:
    """Return a run's ``kind``. Of the two runs that ``tune`` makes, the search is ``tune`` and the second ``tuned``."""
    if plan.duel:
        return str(plan.duel.get("kind", "ab"))
    if plan.tuning:
        return "tune" if plan.tuning["spaces"] else "tuned"
    return "check" if plan.settings.check else "measure"


def find_run(database: Database, name: str | int) -> Run:
    """Return the run with this number, or refuse the name."""
    is_number = str(name).isdecimal() and len(str(name)) < 10
    run = _first(database, sa.select(runs).where(runs.c.id == int(name))) if is_number else None
    if run is None:
        raise InputError(f"there is no run {str(name)!r} in {database.name}; `kernelfleet runs` lists them")
    return run


def origin_of(database: Database, run_id: int) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the provenance and the labels that a run was started with."""
    with database.reading() as connection:
        row = connection.execute(sa.select(runs).where(runs.c.id == run_id)).one()
    code = {
        "commit": row.git_commit,
        "branch": row.git_branch,
        "dirty": row.git_dirty,
        "committed_at": row.committed_at,
        "project": row.project,
        "repository": row.repository,
        "measures": row.measures,
    }
    return code | {"version": row.version, "code_hash": row.code_hash}, row.labels


def last_started_run(database: Database) -> Run | None:
    return _first(database, sa.select(runs).where(in_project(database)).order_by(*LAST_STARTED_FIRST).limit(1))


def _first(database: Database, query: sa.Select[Any]) -> Run | None:
    with database.reading() as connection:
        row = connection.execute(query).first()
    if row is None:
        return None
    plan = Plan.from_json(row.plan) if row.plan else Plan([])
    status, hosts = status_of(row), row.hosts or {}
    return Run(row.id, row.uid, status, plan, row.code_hash, hosts, row.kind, bool(row.imported), row.excluded)


def of_commit(database: Database, provenance: Mapping[str, Any]) -> list[int]:
    """Return the history's runs of the same project, branch and commit as a new one, without uncommitted changes."""
    with database.reading() as connection:
        project = Naming(connection).name_for(provenance["project"], provenance["repository"])
        same = (runs.c.git_commit == provenance["commit"], runs.c.git_branch == provenance["branch"])
        query = sa.select(runs.c.id).where(IN_HISTORY, *same, runs.c.project.in_((project, "")), ~runs.c.git_dirty)
        return list(connection.scalars(query))


def comparison_after(database: Database, search_id: int) -> int | None:
    """Return the run in which ``tune`` began to time a search's winners, if it got so far."""
    query = sa.select(runs.c.id, runs.c.plan).where(runs.c.kind == "tuned", runs.c.id > search_id)
    with database.reading() as connection:
        rows = connection.execute(query.where(runs.c.imported.is_not(True)).order_by(runs.c.id))
        return next((row.id for row in rows if row.plan["tuning"]["search_run"] == search_id), None)


def later_on_its_branch(database: Database, run_id: int) -> list[tuple[int, str]]:
    """Return the number and the commit of each run that follows this one in the history of its project's branch."""
    this = runs.alias()
    is_later = (runs.c.project == this.c.project, runs.c.git_branch == this.c.git_branch)
    query = sa.select(runs.c.id, runs.c.git_commit).where(this.c.id == run_id, IN_HISTORY, *is_later)
    with database.reading() as connection:
        rows = connection.execute(query.where(runs.c.committed_at > this.c.committed_at).order_by(runs.c.id))
        return [(row.id, row.git_commit) for row in rows if row.git_commit]


def excluded_for(database: Database, reason: str) -> list[tuple[int, str]]:
    """Return the number and the commit of each run that was excluded for a reason."""
    with database.reading() as connection:
        rows = connection.execute(sa.select(runs.c.id, runs.c.git_commit).where(runs.c.excluded == reason))
        return [(row.id, row.git_commit) for row in rows if row.git_commit]


def take_over(database: Database, run: Run) -> None:
    """Become the driver of a run that has none."""
    with database.writing() as connection:
        row = connection.execute(sa.select(*STATUS_COLUMNS).where(runs.c.id == run.id).with_for_update()).one()
        refuse_if_running(run.id, status_of(row))
        changes = {"status": RUNNING, "driver": _this_driver(), "heartbeat_at": now(), "finished_at": None}
        connection.execute(runs.update().where(runs.c.id == run.id), changes)


def refuse_if_running(run_id: int, status: str) -> None:
    if status == RUNNING:
        raise InputError(
            f"run {run_id} is still running; if the command that started it has died, try again in {SILENT_SECONDS} s"
        )


def set_status(connection: sa.Connection, run_id: int, status: str) -> None:
    """Store a run's status and heartbeat. Once it has ended, its results count as the latest of their series."""
    changes = {"status": status, "heartbeat_at": now(), "finished_at": None if status == RUNNING else now()}
    connection.execute(runs.update().where(runs.c.id == run_id), changes)
    if status != RUNNING:
        series.refresh(connection, results.c.run_id == run_id)


def abandoned_runs(database: Database) -> list[int]:
    """Return the runs that are stored as running, though their driver has died."""
    with database.reading() as connection:
        rows = connection.execute(sa.select(*STATUS_COLUMNS).where(runs.c.status == RUNNING))
        return [row.id for row in rows if status_of(row) == ABANDONED]


def exclude(database: Database, run_ids: Sequence[int], reason: str | None) -> None:
    """Keep runs out of the history. If ``reason`` is None, let them count again. No result is deleted."""
    with database.writing() as connection:
        connection.execute(runs.update().where(runs.c.id.in_(run_ids)), {"excluded": reason})
        series.rebuild(connection, sa.select(run_machines.c.machine_id).where(run_machines.c.run_id.in_(run_ids)))
