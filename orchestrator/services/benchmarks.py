"""List what can be measured."""

from collections.abc import Sequence
from typing import TypedDict

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.planning.selection import FULL, select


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
    plan, benchmarks = select(targets or [FULL], filters, Settings())
    return [
        VariantRow(
            id=f"{case_id(task.benchmark, task.params)}/{variant.name}",
            benchmark=task.benchmark,
            params=task.params,
            variant=variant.name,
            role=variant.role,
            backend=variant.backend.name,
            threads=variant.threads,
            needs=str(variant.needs),
        )
        for task in plan.tasks
        for variant in (benchmarks[task.benchmark].variants[name] for name in task.variants)
    ]
