"""List what can be measured."""

from collections.abc import Sequence
from typing import TypedDict

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.planning.reading import read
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


def list_variants(targets: Sequence[str], filters: Sequence[str]) -> list[VariantRow]:
    """Return each variant of each case of some suites or files, or with none of every built-in benchmark."""
    reading = read(targets or [FULL], filters, Settings())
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
