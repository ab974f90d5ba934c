"""List what can be measured."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.workers.model.id_filter import matching
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.project import DEFAULT_VARIANT, PROGRAM
from kernelfleet.workers.planning.model_coverage import coverage_of_model
from kernelfleet.workers.planning.project_file import read_project_file
from kernelfleet.workers.planning.projects import Say, project_target
from kernelfleet.workers.planning.reading import ReadBenchmarks, read
from kernelfleet.workers.planning.selection import FULL


class VariantRow(TypedDict):
    id: str
    benchmark: str
    params: Params
    variant: str
    role: str
    backend: str
    threads: int | str
    needs: str


def list_variants(
    targets: Sequence[str], filters: Sequence[str], gguf: Path | None = None, say: Say = lambda _: None
) -> list[VariantRow]:
    """Return each variant of each case of some suites or files. With no ``targets``, list every built-in benchmark.

    A project's program is listed without the benchmarks inside it, since those are known only once a host has built it.
    """
    if gguf:
        reading = read(targets, filters, Settings(), gguf)
        if coverage := coverage_of_model(reading.plan, gguf):
            say(coverage)
        return _declared_variants(reading)
    project = project_target(targets)
    if project is None:
        return _declared_variants(read(targets or [FULL], filters, Settings()))
    declared = read_project_file(Path(project))
    files = [str(Path(project).parent / file) for file in declared.benchmarks]
    rows = _declared_variants(read(files, [], Settings())) if files else []
    for name, program in declared.programs.items():
        rows += [
            VariantRow(
                id=f"{case_id(name, params)}/{DEFAULT_VARIANT}",
                benchmark=name,
                params=params,
                variant=DEFAULT_VARIANT,
                role=PROGRAM,
                backend=program["format"],
                threads=program["threads"],
                needs=program["needs"],
            )
            for params in declared.cases[name]
        ]
    chosen = matching({row["id"] for row in rows}, filters) if filters else None
    return [row for row in rows if chosen is None or row["id"] in chosen]


def _declared_variants(reading: ReadBenchmarks) -> list[VariantRow]:
    rows = []
    for task in reading.plan.tasks:
        for name in task.variants:
            facts = reading.variants[task.benchmark][name]
            row = VariantRow(
                id=f"{case_id(task.benchmark, task.params)}/{name}",
                benchmark=task.benchmark,
                params=task.params,
                variant=name,
                role=facts["role"],
                backend=facts["backend"],
                threads=facts["threads"],
                needs=facts["needs"],
            )
            rows.append(row)
    return rows
