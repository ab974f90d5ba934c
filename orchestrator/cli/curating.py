"""``runs exclude``, ``runs include`` and ``machines rename``. Each also takes ``--db`` before its own name."""

from typing import Annotated

from typer import Argument, Context, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import plain, show

Runs = Annotated[list[str], Argument(metavar="RUN...")]


def _where(context: Context, db: str | None) -> str | None:
    return db or (context.parent.params["db"] if context.parent else None)


def exclude(
    context: Context,
    runs: Runs,
    reason: Annotated[
        str, Option("--reason", "--note", metavar="TEXT", help="Shown by `runs`.")
    ] = "no reason was given",
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Keep runs out of every analysis. Their results stay, and `results --run` still shows them."""
    if not (reason.strip() and reason.isprintable()):
        raise InputError("the reason must be one line of text")
    _mark(_where(context, db), runs, reason, shown)


def include(context: Context, runs: Runs, db: Db = None, shown: Shown = Format.table) -> None:
    """Let excluded runs count again."""
    _mark(_where(context, db), runs, None, shown)


def _mark(db: str | None, names: list[str], reason: str | None, shown: Format) -> None:
    from kernelfleet.orchestrator.store import curating, open_database
    from kernelfleet.orchestrator.store.runs import find_run

    with open_database(db) as database:
        numbers = [run.id for name in names if (run := find_run(database, name))]
        curating.exclude(database, numbers, reason)
    rows = [{"run": number, "excluded": reason} for number in numbers]
    show(rows, shown, lambda: [f"run {number} {'is excluded' if reason else 'counts again'}" for number in numbers])


def rename(
    context: Context,
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Give a machine's history to another name, joining the two if that has a history already."""
    from kernelfleet.orchestrator.store import curating, open_database

    if not (new == new.strip() and 0 < len(new) <= 200 and new.isprintable()):
        raise InputError(f"a machine's name must be 1 to 200 printable characters, not {new[:40]!r}")
    with open_database(_where(context, db)) as database:
        renamed = curating.rename(database, old, new)
    rows = [{"machine": after, "was": before} for before, after in renamed.items()]
    show(rows, shown, lambda: [plain(f"{before} is now {after}") for before, after in renamed.items()])
