"""``import``: other tools' results, and our own files."""

import enum
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.panels.blocks import Table, table

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.importing import ImportedFile

Dates = enum.StrEnum("Dates", "dmy mdy")
Decimal = enum.StrEnum("Decimal", "point comma")
Metric = enum.StrEnum("Metric", "real_time cpu_time")
_WARNINGS_SHOWN = 20


def import_files(
    files: Annotated[list[Path], Argument(metavar="FILE", readable=False)],
    machine: Annotated[
        str | None, Option(metavar="NAME", help="The machine that ran them. Default: the name in the file.")
    ] = None,
    hardware: Annotated[
        str | None, Option(metavar="TEXT", help="The CPU's model. `outliers` compares machines that share it.")
    ] = None,
    commit: Annotated[str | None, Option(metavar="ID", help="The git commit that was measured.")] = None,
    commit_time: Annotated[
        str | None, Option(metavar="TIME", help="When that commit was made. Default: from the file, else from git.")
    ] = None,
    branch: Annotated[str | None, Option(metavar="NAME", help="The git branch that was measured.")] = None,
    label: Annotated[list[str] | None, Option(metavar="K=V", help="Stored with each run. Repeatable.")] = None,
    time: Annotated[
        str | None,
        Option(
            "--time",
            metavar="TIME",
            help="The date of results that have none. Default: when the file was last changed.",
        ),
    ] = None,
    metric: Annotated[Metric, Option(help="Which of Google Benchmark's times to take.")] = Metric.real_time,
    dates: Annotated[Dates | None, Option(help="Whether 01/02/2024 has its day or its month first.")] = None,
    decimal: Annotated[Decimal | None, Option(help="In CSV, the decimal mark.")] = None,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Import results from other benchmark tools.

    It reads Google Benchmark, llama-bench, pytest-benchmark, nvbench, asv, hyperfine, ggml's test-backend-ops, the
    Bencher Metric Format, CSV and kernelfleet's own exports. Importing a file again adds only what is new.
    """
    from kernelfleet.orchestrator.services import importing
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.workers.planning.provenance import parse_labels

    options = importing.ImportOptions(
        machine=machine,
        hardware=hardware,
        commit=commit,
        commit_time=commit_time,
        branch=branch,
        labels=parse_labels(label or []),
        time=time,
        metric=metric.value,
        dates=dates,
        decimal=decimal,
    )
    imported: list[ImportedFile] = []
    with ExitStack() as stack:
        database = None
        for path in files:
            try:
                opened = importing.open_file(path, options)
            except InputError as error:
                say(f"error: {path}: {error}")
                continue
            database = database or stack.enter_context(connect(db, write=True))
            try:
                imported.append(importing.import_file(database, opened))
            except InputError as error:
                say(f"error: {path}: {error}; nothing of it was imported")
                continue
            _warn(path, imported[-1]["warnings"])
    if imported:
        show(map(dict, imported), shown, lambda: [_table(imported)])
    raise Exit(2 if len(imported) < len(files) else 0)


def _warn(path: Path, warnings: Sequence[str]) -> None:
    for warning in warnings[:_WARNINGS_SHOWN]:
        say(f"warning: {path}: {warning}")
    if len(warnings) > _WARNINGS_SHOWN:
        say(f"warning: {path}: and {len(warnings) - _WARNINGS_SHOWN:,} more, which --format json lists")


def _table(imported: Sequence["ImportedFile"]) -> Table:
    lines = [
        [
            row["file"],
            row["format"],
            _shortened(row["machines"]),
            _shortened(row["runs"]),
            row["results"],
            row["added"],
            row["extended"] or None,
        ]
        for row in imported
    ]
    return table(lines, "file", "format", "machines", "runs", "results", "new", "with new measures")


def _shortened(items: Sequence[object]) -> str:
    if len(items) <= 3:
        return ", ".join(map(str, items))
    return f"{items[0]} and {len(items) - 1:,} more"
