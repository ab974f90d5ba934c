"""``import``: other tools' results, and our own files."""

import enum
import itertools
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import Row, say, show, table

Dates = enum.StrEnum("Dates", "dmy mdy")
Decimal = enum.StrEnum("Decimal", "point comma")


def import_files(
    files: Annotated[list[Path], Argument(metavar="FILE...", readable=False)],
    machine: Annotated[str | None, Option(metavar="NAME", help="In place of the name in the file.")] = None,
    hardware: Annotated[str | None, Option(metavar="TEXT", help="The CPU. Machines that share it are twins.")] = None,
    commit: Annotated[str | None, Option(metavar="ID", help="Of the code that was measured.")] = None,
    branch: Annotated[str | None, Option(metavar="NAME")] = None,
    label: Annotated[list[str] | None, Option(metavar="K=V", help="Stored with each run. Repeatable.")] = None,
    dates: Annotated[Dates | None, Option(help="In CSV, whether 01/02/2024 has its day or month first.")] = None,
    decimal: Annotated[Decimal | None, Option(help="In CSV, the decimal mark.")] = None,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Import Google Benchmark, llama-bench, pytest-benchmark, CSV or kernelfleet's own files. Safe to repeat."""
    from kernelfleet.orchestrator.formats import recognition as imports
    from kernelfleet.orchestrator.formats.source import Source
    from kernelfleet.orchestrator.store import open_database
    from kernelfleet.orchestrator.store.importing import put_all
    from kernelfleet.workers.planning.provenance import parse_labels

    labels, database = parse_labels(label or []), None
    rows: list[Row] = []
    with ExitStack() as held:
        for path in files:
            source = Source(path, machine, hardware, commit, branch, labels, dates, decimal)
            try:
                name, items = imports.read(source)
                first = list(
                    itertools.islice(items, 1)
                )  # So that most bad files are refused before a database is made.
            except (InputError, OSError) as error:
                say(f"error: {path}: {getattr(error, 'strerror', error)}")
                continue
            database = database or held.enter_context(open_database(db, write=True))
            try:
                rows.append({"file": str(path), "format": name} | put_all(database, itertools.chain(first, items)))
            except InputError as error:
                say(f"error: {path}: {error}; nothing of it was imported")
    lines = ([r["file"], r["format"], _few(r["machines"]), _few(r["runs"]), r["results"], r["added"]] for r in rows)
    if rows:
        show(rows, shown, lambda: [table(lines, "file", "format", "machines", "runs", "results", "new")])
    raise Exit(2 if len(rows) < len(files) else 0)


def _few(items: list[object]) -> str:
    return ", ".join(map(str, items)) if len(items) <= 3 else f"{items[0]} and {len(items) - 1:,} more"
