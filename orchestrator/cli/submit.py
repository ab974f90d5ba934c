"""``submit`` and ``jobs``: runs whose driver is on the cluster."""

from typing import Annotated

import typer
from typer import Argument, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.measure import Details, Selection, with_selection
from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.panels.blocks import Line, table

Address = Annotated[
    str, Option("--address", metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="Ray's dashboard: http://HEAD:8265.")
]


@with_selection
def submit(
    selection: Selection,
    address: Address,
    detach: Annotated[bool, Option("--detach", help="Print the job's name and leave it running.")] = False,
    python: Annotated[str | None, Option(metavar="PATH", help="The head's Python, if it is not on its PATH.")] = None,
    details: Details = False,
    db: Annotated[
        str | None,
        Option(
            "--db",
            metavar="URL",
            help="The database, as the cluster's head reaches it. Default: KERNELFLEET_DB, here or else on the head.",
        ),
    ] = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Start a run on a Ray cluster from outside it.

    The run is a Ray job. This follows its log, and exits with the run's code.
    """
    from kernelfleet.orchestrator.services import jobs as service

    database = service.database_for_job(db, say)
    name = service.submit(address, selection.request(), database, python)
    say(f"submitted {name}")
    if not detach:
        _follow(address, name, details, shown)
    show([{"job": name}], shown, lambda: [Line(name)])


def jobs(
    address: Address,
    action: Annotated[str, Argument(metavar="list|follow|stop")] = "list",
    name: Annotated[str | None, Argument(metavar="JOB")] = None,
    details: Details = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """List submitted runs, or follow or stop one."""
    from kernelfleet.orchestrator.services import jobs as service

    if action not in ("list", "follow", "stop") or (action == "list") != (name is None):
        raise InputError("give one of: jobs list, jobs follow JOB, jobs stop JOB")
    if name is None:
        rows = service.list_jobs(address)
        lines = (list(row.values()) for row in rows)
        show(rows, shown, lambda: [table(lines, "job", "status", "exit", "started", "ended")])
    elif action == "follow":
        _follow(address, name, details, shown)
    else:
        stopped = service.stop(address, name)
        outcome = "is stopping; its run can be resumed" if stopped else "had ended already"
        show([{"job": name, "stopped": stopped}], shown, lambda: [Line(f"{name} {outcome}")])


def _follow(address: str, name: str, details: bool, shown: Format) -> None:
    from kernelfleet.orchestrator.services import jobs as service

    try:
        output = service.follow(address, name, say)
    except KeyboardInterrupt:
        say(f"{name} goes on; `kernelfleet jobs stop {name}` ends it")
        raise
    text = output.get("table", "") if details else output.get("summary", "")
    show(output.get("rows", []), shown, lambda: map(Line, text.splitlines()))
    raise typer.Exit(output["code"])
