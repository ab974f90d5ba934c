"""``detect``, ``machines`` and its subcommands."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Context, Typer

from kernelfleet.orchestrator.cli.care import Yes, conclude
from kernelfleet.orchestrator.cli.options import Db, Format, Isa, Project, Shown, inherited_db
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.formats.text import count, to_the_second
from kernelfleet.orchestrator.panels.blocks import Line, table
from kernelfleet.workers.model.records import Machine

app = Typer()


def detect(isa: Isa = None, db: Db = None, project: Project = None, shown: Shown = Format.table) -> None:
    """Describe this host's hardware and software."""
    from kernelfleet.orchestrator.services import machines as service

    found = service.detect(isa)
    show(map(service.machine_row, found), shown, lambda: (table(_facts(machine), "fact", "value") for machine in found))
    for machine in found:
        for warning in machine.warnings:
            say(f"warning: {machine.name}: {warning}")


def _facts(machine: Machine) -> Iterator[tuple[str, object]]:
    hardware = machine.hardware
    yield "machine", machine.name
    yield "hardware class", f"{hardware.class_key} ({hardware.summary})"
    yield "architecture", [hardware.architecture, hardware.cpu_signature]
    yield "features", hardware.features
    for name, cpus in hardware.core_classes.items():
        yield f"{name} cores", cpus
    yield "caches", ", ".join(f"{level} {size >> 10:,} KiB" for level, size in hardware.caches.items()) or "unknown"
    yield "NUMA nodes", hardware.numa_nodes or "unknown"
    yield "memory", f"{(hardware.memory_bytes or 0) / 2**30:.1f} GiB"
    for gpu in hardware.gpus:
        yield "GPU", {name: value for name, value in gpu.items() if value is not None}
    yield "other accelerators", ", ".join(hardware.accelerators) or "none"
    yield from machine.environment.items()


@app.callback(invoke_without_command=True)
def machines(context: Context, db: Db = None, project: Project = None, shown: Shown = Format.table) -> None:
    """List the measured machines, and say which are missing.

    A machine is missing if it did not join its last run, dropped out of it, or is no longer measured as often as it
    used to be.
    """
    if context.invoked_subcommand:
        return
    from kernelfleet.orchestrator.services import machines as service
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.missing_hosts import missing_hosts

    with connect(db) as database:
        found = service.list_machines(database)
        missing = {row["machine"]: row["reason"] for row in missing_hosts(database)}
    rows = [service.machine_row(machine, last_seen, missing.get(machine.name)) for machine, last_seen in found]
    lines = ([m.name, m.hardware.class_key, m.hardware.summary, to_the_second(last_seen)] for m, last_seen in found)
    show(rows, shown, lambda: [table(lines, "machine", "class", "hardware", "last seen")])
    for name, reason in missing.items():
        say(f"{name} is missing: {reason}")


@app.command()
def rename(
    context: Context,
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Move a machine's history to another name.

    If that name has a history already, the two are joined.
    """
    from kernelfleet.orchestrator.services import machines as service
    from kernelfleet.orchestrator.services.database import connect

    with connect(inherited_db(context, db)) as database:
        rows = service.rename(database, old, new)
    show(rows, shown, lambda: [Line(f"{row['was']} is now {row['machine']}") for row in rows])


@app.command()
def price(
    context: Context,
    name: Annotated[str, Argument(metavar="NAME|CLASS")],
    per_hour: Annotated[float, Argument(metavar="PER_HOUR", help="In any one currency. 0 removes the price.")],
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Set the hourly price of a machine or hardware class.

    `kernelfleet fastest` then shows how much work one unit of money buys.
    """
    from kernelfleet.orchestrator.services import machines as service
    from kernelfleet.orchestrator.services.database import connect

    with connect(inherited_db(context, db)) as database:
        row = service.set_price(database, name, per_hour)
    show([row], shown, lambda: [Line(f"{name} costs {per_hour:g} an hour" if per_hour else f"{name} has no price")])


@app.command()
def delete(
    context: Context,
    name: Annotated[str, Argument(metavar="NAME")],
    yes: Yes = False,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Delete a machine, with its results in every project."""
    from kernelfleet.orchestrator.services import care
    from kernelfleet.orchestrator.services.database import connect_whole

    with connect_whole(inherited_db(context, db)) as database:
        row = care.delete_machine(database, name, yes)
    runs = f"{count(row['runs'], 'run')}, of which {row['whole_runs']:,} measured no other machine"
    show([row], shown, lambda: [Line(f"{name} has {count(row['results'], 'result')} in {runs}")])
    conclude(f"{name} and its results", yes)
