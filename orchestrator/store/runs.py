"""The life of a run: started, beating, finished; or abandoned by a driver that died."""

import os
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.store import series
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import results, runs
from kernelfleet.workers.detection.identity import boot_id
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import now

RUNNING, ABANDONED = "running", "abandoned"
DRIVER_DIED = "the run's driver died"
HEARTBEAT_SECONDS = 5
SILENT_SECONDS = 60


@dataclass(frozen=True)
class Run:
    id: int
    uid: str
    status: str
    plan: Plan
    code_hash: str
    #: How its hosts were chosen.
    hosts: dict[str, Any]
    kind: str = "measure"


def _process_space() -> str:
    """Process ids mean the same to two processes that agree on this."""
    namespace = Path("/proc/self/ns/pid")
    return f"{boot_id()} {namespace.readlink() if namespace.exists() else ''}"


def _this_driver() -> dict[str, Any]:
    return {"space": _process_space(), "pid": os.getpid()}


def status_of(row: Any) -> str:
    """A run is only running while its driver is."""
    if row.status != RUNNING:
        return str(row.status)
    if row.driver and row.driver["space"] == _process_space():
        try:
            if psutil.Process(row.driver["pid"]).status() == psutil.STATUS_ZOMBIE:
                return ABANDONED
        except psutil.NoSuchProcess:
            return ABANDONED
    silent = datetime.now(UTC) - datetime.fromisoformat(row.heartbeat_at)
    return ABANDONED if silent > timedelta(seconds=SILENT_SECONDS) else RUNNING


def start_run(
    database: Database, plan: Plan, provenance: dict[str, Any], labels: dict[str, str], hosts: dict[str, Any]
) -> Run:
    row: dict[str, Any] = {f"git_{name}": provenance[name] for name in ("commit", "branch", "dirty")} | {
        "uid": uuid.uuid4().hex,
        "kind": "ab" if plan.duel else "check" if plan.settings.check else "measure",
        "status": RUNNING,
        "started_at": now(),
        "heartbeat_at": now(),
        "labels": labels,
        "committed_at": provenance.get("committed_at"),
        "version": provenance["version"],
        "code_hash": provenance["code_hash"],
        "driver": _this_driver(),
        "plan": plan.to_json(),
        "hosts": hosts,
    }
    with database.writing() as connection:
        run_id = connection.execute(runs.insert().returning(runs.c.id), row).scalar_one()
        series.share_commit_times(connection)
    return Run(run_id, row["uid"], RUNNING, plan, row["code_hash"], hosts, row["kind"])


def find_run(database: Database, name: str | int | None) -> Run | None:
    """By its number. With no name, the newest run if there is one."""
    query = sa.select(runs).order_by(runs.c.started_at.desc(), runs.c.id.desc()).limit(1)
    if name is not None:
        is_number = str(name).isdecimal() and len(str(name)) < 10
        query = query.where(runs.c.id == int(name) if is_number else sa.false())
    with database.reading() as connection:
        row = connection.execute(query).first()
    if row is None and name is not None:
        raise InputError(f"there is no run {str(name)!r} in {database.name}; `kernelfleet runs` lists them")
    if row is None:
        return None
    plan = Plan.from_json(row.plan) if row.plan else Plan([])  # An imported run has none.
    return Run(row.id, row.uid, status_of(row), plan, row.code_hash, row.hosts or {}, row.kind)


def take_over(database: Database, run: Run) -> None:
    """Become the driver of a run that has none."""
    with database.writing() as connection:
        row = connection.execute(sa.select(runs).where(runs.c.id == run.id).with_for_update()).one()
        refuse_if_running(run.id, status_of(row))
        changes = {"status": RUNNING, "driver": _this_driver(), "heartbeat_at": now(), "finished_at": None}
        connection.execute(runs.update().where(runs.c.id == run.id), changes)


def refuse_if_running(run_id: int, status: str) -> None:
    if status == RUNNING:
        raise InputError(
            f"run {run_id} is still running; one whose driver is silent for {SILENT_SECONDS} s can be resumed"
        )


def set_status(connection: sa.Connection, run_id: int, status: str) -> None:
    changes = {"status": status, "heartbeat_at": now(), "finished_at": None if status == RUNNING else now()}
    connection.execute(runs.update().where(runs.c.id == run_id), changes)
    if status != RUNNING:
        series.refresh(connection, results.c.run_id == run_id)


def abandoned_runs(database: Database) -> list[int]:
    """Those that are still recorded as running."""
    query = sa.select(runs.c.id, runs.c.status, runs.c.driver, runs.c.heartbeat_at).where(runs.c.status == RUNNING)
    with database.reading() as connection:
        return [row.id for row in connection.execute(query) if status_of(row) == ABANDONED]
