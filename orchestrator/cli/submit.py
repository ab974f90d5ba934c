"""``submit`` and ``jobs``: runs whose driver is on the cluster."""

import os
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.measure import Selection, with_selection
from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import say, show, table

if TYPE_CHECKING:
    from kernelfleet.orchestrator.fleet.jobs import Jobs

Address = Annotated[
    str, Option("--address", metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="Ray's dashboard: http://HEAD:8265.")
]


@with_selection
def submit(
    selection: Selection,
    address: Address,
    detach: Annotated[bool, Option("--detach", help="Print the job's name and leave it running.")] = False,
    python: Annotated[str | None, Option(metavar="PATH", help="The head's Python, if it is not on its PATH.")] = None,
    db: Annotated[
        str | None,
        Option("--db", metavar="URL", help="As the head reaches it. Default: KERNELFLEET_DB, here or there."),
    ] = None,
    shown: Shown = Format.table,
) -> None:
    """Start a run as a Ray job and follow it. The exit code is the run's."""
    from kernelfleet.orchestrator.fleet.jobs import Jobs
    from kernelfleet.orchestrator.store import location

    if db := db or os.environ.get("KERNELFLEET_DB"):
        url = location.outlasting_a_job(db)
        if location.secrets(url):
            say("the database's password stays here: the head must have it in PGPASSWORD, ~/.pgpass or KERNELFLEET_DB")
        db = location.public_name(url)
    request = selection.request()
    server = Jobs(address)
    name = server.submit(request, db, python)
    say(f"submitted {name}")
    if not detach:
        _follow(server, name, shown)
    show([{"job": name}], shown, lambda: [name])


def jobs(
    address: Address,
    action: Annotated[str, Argument(metavar="[list|follow|stop]")] = "list",
    name: Annotated[str | None, Argument(metavar="[JOB]")] = None,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """List submitted runs, or follow or stop one."""
    from kernelfleet.orchestrator.fleet.jobs import Jobs

    if action not in ("list", "follow", "stop") or (action == "list") != (name is None):
        raise InputError("give one of: jobs list, jobs follow JOB, jobs stop JOB")
    server = Jobs(address)
    if name is None:
        rows = server.listing()
        show(
            rows,
            shown,
            lambda: [table((list(row.values()) for row in rows), "job", "status", "exit", "started", "ended")],
        )
    elif action == "follow":
        _follow(server, name, shown)
    else:
        stopped = server.stop(name)
        outcome = "is stopping; its run can be resumed" if stopped else "had ended already"
        show([{"job": name, "stopped": stopped}], shown, lambda: [f"{name} {outcome}"])


def _follow(server: "Jobs", name: str, shown: Format) -> None:
    try:
        output = server.follow(name, say)
    except KeyboardInterrupt:
        say(f"{name} goes on; `kernelfleet jobs stop {name}` ends it")
        raise
    show(output.get("rows", []), shown, lambda: output.get("table", "").splitlines())
    raise typer.Exit(output["code"])
