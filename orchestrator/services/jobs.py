"""Submit runs as Ray jobs, whose driver is on the cluster, and list, follow and stop them."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from kernelfleet.orchestrator.fleet.jobs import ORDER_FILE, JobOutput, JobRow, JobServer
from kernelfleet.orchestrator.services.database import for_job
from kernelfleet.orchestrator.services.measuring import RunRequest
from kernelfleet.workers.system import archives
from kernelfleet.workers.system.cache_limit import hold


def database_for_job(where: str | None, say: Callable[[str], None]) -> str | None:
    """Return the database that a job is to use, with no password. None means the head's own ``KERNELFLEET_DB``."""
    where = where or os.environ.get("KERNELFLEET_DB")
    if not where:
        return None
    database = for_job(where)
    if database.had_password:
        say("the database's password stays here: the head must have it in PGPASSWORD, ~/.pgpass or KERNELFLEET_DB")
    return database.name


def submit(address: str, request: RunRequest, database: str | None, python: str | None) -> str:
    """Start a job, and return its name. ``database`` comes from `database_for_job`."""
    trees = [project["tree"] for project in request.plan.projects.values()] if request.plan else []
    files = [file for tree in trees for file in archives.files_of(archives.archive_path(tree))]
    return JobServer(address).submit({"request": asdict(request), "db": database}, python, files)


def receive(folder: Path) -> tuple[RunRequest, str | None]:
    """Read, on the cluster's head, the request and the database that `submit` put into a job's folder."""
    order = json.loads((folder / ORDER_FILE).read_text())
    request = RunRequest.from_json(order["request"])
    for project in request.plan.projects.values() if request.plan else ():
        archive = archives.archive_path(project["tree"])
        for file in archives.files_of(folder / archive.name):
            archives.store(file.name, file)
        hold(archive)
    return request, order["db"]


def list_jobs(address: str) -> list[JobRow]:
    return JobServer(address).listing()


def follow(address: str, name: str, say: Callable[[str], None]) -> JobOutput:
    """Pass on a job's log until it ends, and return what its run printed."""
    return JobServer(address).follow(name, say)


def stop(address: str, name: str) -> bool:
    """Stop a job. Return False if it had ended already."""
    return JobServer(address).stop(name)
