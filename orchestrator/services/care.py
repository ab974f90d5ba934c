"""Look after a database and this host's cache: delete, prune and clean."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TypedDict

from kernelfleet.kernels.host.cache import host_folder
from kernelfleet.orchestrator.store import Database, deleting, runs
from kernelfleet.orchestrator.store.deleting import DeletedMachine, DeletedRun, Pruned
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.stats.medians import estimate
from kernelfleet.workers.stats.standings import Standing, standings
from kernelfleet.workers.system import cache_limit


class CachePart(TypedDict):
    folder: str
    holds: str
    bytes: int
    #: Of the whole cache.
    limit_bytes: int


def delete_runs(database: Database, names: Sequence[str], confirmed: bool) -> list[DeletedRun]:
    return deleting.delete_runs(database, {runs.find_run(database, name).id for name in names}, confirmed)


def delete_machine(database: Database, name: str, confirmed: bool) -> DeletedMachine:
    return deleting.delete_machine(database, name, confirmed)


def prune(database: Database, before: str, confirmed: bool) -> Pruned:
    """Drop old samples, and keep what was worked out from them."""
    return deleting.prune(database, before, _summaries, confirmed)


def _summaries(case: list[Result]) -> dict[str, dict[str, Any]]:
    by_variant = standings(case)
    return {
        result.variant: {"samples": len(result.samples_ns)}
        | ({"standing": asdict(its)} if (its := by_variant.get(result.variant, Standing())) != Standing() else {})
        | ({"from_python": list(estimate(result.python_samples_ns))} if result.python_samples_ns else {})
        for result in case
    }


def cache_parts() -> list[CachePart]:
    limit = cache_limit.limit_bytes()
    return [
        CachePart(folder=str(host_folder(kind)), holds=cache_limit.KINDS[kind], bytes=size, limit_bytes=limit)
        for kind, size in cache_limit.sizes().items()
    ]


def clean_cache() -> None:
    cache_limit.trim(everything=True)
