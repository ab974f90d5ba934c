"""``import``: other tools' results, and our own files."""

import enum
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import show
from kernelfleet.orchestrator.cli.tally import Tally
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.panels.blocks import Table, table

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.importing import ImportedFile

Dates = enum.StrEnum("Dates", "dmy mdy")
Decimal = enum.StrEnum("Decimal", "point comma")
MachineFrom = enum.StrEnum("MachineFrom", "file folder")
Metric = enum.StrEnum("Metric", "real_time cpu_time")
_WARNINGS_SHOWN = 20
#: With more files than this, there is progress, and the table has a line for each format.
_MOST_FILES_LISTED = 20


def import_files(
    files: Annotated[list[Path], Argument(metavar="FILE|FOLDER", readable=False)],
    machine: Annotated[
        str | None, Option(metavar="NAME", help="The machine that ran them. Default: the name in the file.")
    ] = None,
    machine_from: Annotated[
        MachineFrom | None, Option(help="Name each file's machine after the file, or after its folder.")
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
    Bencher Metric Format, CSV, lists of prices and kernelfleet's own exports. Importing a file again adds only what is
    new.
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
    paths, imported = importing.files_among(files), []
    with ExitStack() as stack:
        tally = stack.enter_context(Tally("files imported", len(paths), is_shown=len(paths) > _MOST_FILES_LISTED))
        outcomes = importing.import_files(
            lambda: stack.enter_context(connect(db, write=True)), paths, options, machine_from
        )
        for outcome in outcomes:
            if isinstance(outcome, importing.Refused):
                tally.say(f"error: {outcome.file}: {outcome.why}")
            else:
                imported.append(outcome)
                _warn(tally, outcome["file"], outcome["warnings"])
            tally.add(1)
    if imported:
        show(map(dict, imported), shown, lambda: [_table(imported)])
    raise Exit(2 if len(imported) < len(paths) else 0)


def _warn(tally: Tally, path: str, warnings: Sequence[str]) -> None:
    for warning in warnings[:_WARNINGS_SHOWN]:
        tally.say(f"warning: {path}: {warning}")
    if len(warnings) > _WARNINGS_SHOWN:
        tally.say(f"warning: {path}: and {len(warnings) - _WARNINGS_SHOWN:,} more, which --format json lists")


def _table(imported: Sequence["ImportedFile"]) -> Table:
    groups: dict[object, list[ImportedFile]] = {}
    for place, row in enumerate(imported):
        groups.setdefault(row["format"] if len(imported) > _MOST_FILES_LISTED else place, []).append(row)
    lines = [
        [
            rows[0]["file"] if len(rows) == 1 else count(len(rows), "file"),
            rows[0]["format"],
            _shortened(sorted({name for row in rows for name in row["machines"]})),
            _shortened(sorted({run for row in rows for run in row["runs"]})),
            sum(row["results"] for row in rows),
            sum(row["added"] for row in rows),
            sum(row["extended"] for row in rows) or None,
        ]
        for rows in groups.values()
    ]
    return table(lines, "file", "format", "machines", "runs", "results", "new", "with new measures")


def _shortened(items: Sequence[object]) -> str:
    if len(items) <= 3:
        return ", ".join(map(str, items))
    return f"{items[0]} and {len(items) - 1:,} more"
