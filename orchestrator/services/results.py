"""A run's results as the rows that every format prints."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.analysis.break_even import block_costs
from kernelfleet.orchestrator.analysis.ceilings import BENCHMARKS, Ceilings, ceilings_of, share_of
from kernelfleet.orchestrator.analysis.gpu_ceilings import BENCHMARKS as GPU_BENCHMARKS
from kernelfleet.orchestrator.analysis.gpu_ceilings import GpuCeilings, gpu_ceilings_of
from kernelfleet.orchestrator.store import Database, reading
from kernelfleet.orchestrator.store.runs import ABANDONED, DRIVER_DIED, Run
from kernelfleet.workers.model.records import CPU, Machine, Result, case_key
from kernelfleet.workers.stats import standings as comparison

Row = dict[str, Any]
#: A ceiling is the best of this many runs, since a busy host can spoil any one of them.
CEILING_RUNS = 5


@dataclass(frozen=True)
class Report:
    run: Run
    machines: dict[str, Machine]
    #: In the order of the plan, each case's machines together.
    results: list[Result]
    ceilings: dict[str, dict[bool, Ceilings]]
    gpu_ceilings: dict[tuple[str, str], GpuCeilings] = field(default_factory=dict)

    @classmethod
    def load(cls, database: Database, run: Run, machine: str | None = None, benchmarks: Sequence[str] = ()) -> "Report":
        """Of the whole run, or of what one machine has stored of some benchmarks."""
        places = {case_key(t.benchmark, t.params): (index, t.variants) for index, t in enumerate(run.plan.tasks)}

        def order(result: Result) -> tuple[int, str, str, int]:
            index, variants = places.setdefault(result.key[1], (len(places), []))  # An imported run has no plan.
            return index, result.machine, result.device, variants.index(result.variant) if variants else 0

        results = reading.results_of(database, run.id, machine, benchmarks)
        if run.status == ABANDONED and not (
            machine or benchmarks
        ):  # The next run to start stores these. Reading never writes.
            results += run.plan.lost(reading.counts_by_machine(database, run.id), {r.key for r in results}, DRIVER_DIED)
        results.sort(key=order)
        on_gpu = any(result.median_ns and result.device != CPU for result in results)
        gpus = load_gpu_ceilings(database, run.id) if on_gpu else {}
        return cls(
            run,
            reading.machines_of(database, run.id),
            results,
            load_ceilings(database, run.id, [machine] if machine else None),
            gpus,
        )

    def by_machine(self) -> dict[str, list[Result]]:
        return _by_machine(self.results)

    @property
    def findings(self) -> list[str]:
        slow = comparison.too_slow(self.results, self.run.plan.must_beat)
        return [f"{result.machine}: {result_id(result)} is not faster than {other}" for result, other in slow]

    @property
    def exit_code(self) -> int:
        if self.run.status != "complete":
            return 3
        return comparison.exit_code((result.status for result in self.results), bool(self.findings))

    def rows(self, samples: bool = False) -> list[Row]:
        rows, costs = [], block_costs(self.results)
        for case in comparison.by_case(self.results):
            standings = comparison.standings(case)
            for result in case:
                row = self._row(result, standings.get(result.variant, comparison.Standing()))
                classic = result.benchmark == "q4k_whole" and result.params.get("data") == "classic"
                row["break_even_k"] = (
                    costs[result.machine].break_even(result.variant) if classic and result.machine in costs else None
                )
                rows.append(row if samples else {k: v for k, v in row.items() if not k.endswith("samples_ns")})
        return rows

    def _row(self, result: Result, standing: comparison.Standing) -> Row:
        machine, time = self.machines.get(result.machine), result.median_ns
        share = machine and share_of(result, self.ceilings.get(result.machine, {}), machine.hardware)
        if gpu := self.gpu_ceilings.get((result.machine, result.device)):
            share = gpu.share_of(result)
        operations = result.flops or result.items
        cycles = time * result.cpu_ghz if time and result.cpu_ghz else None
        return (
            {"run": self.run.id, "id": result_id(result)}
            | vars(result)
            | {
                "samples": len(result.samples_ns),
                "hardware_class": machine and machine.hardware.class_key,
                "gflops": result.flops / time if time and result.flops else None,
                "gbytes_per_s": result.bytes / time if time and result.bytes else None,
                "items_per_s": result.items / time * 1e9 if time and result.items else None,
                "cycles": cycles,
                "best_cycles": result.best_ns * result.cpu_ghz if result.best_ns and result.cpu_ghz else None,
                "cycles_per_multiply_add": 2 * cycles / result.flops if cycles and result.flops else None,
                "ceiling": share and share.ceiling,
                "ceiling_share": share and share.share,
                "cycles_per_op": cycles / operations if cycles and operations else None,
                "over_baseline": standing.over_baseline,
                "over_peer": standing.over_peer,
                "rank": standing.rank,
            }
        )


def load_ceilings(
    database: Database, run_id: int | None = None, machines: Sequence[str] | None = None
) -> dict[str, dict[bool, Ceilings]]:
    """Each machine's ceilings at the time of a run, or now."""
    recent = reading.recent_results(database, run_id, BENCHMARKS, CEILING_RUNS, machines)
    return {name: ceilings_of(results) for name, results in _by_machine(recent).items()}


def load_gpu_ceilings(database: Database, run_id: int | None = None) -> dict[tuple[str, str], GpuCeilings]:
    return gpu_ceilings_of(reading.recent_results(database, run_id, GPU_BENCHMARKS, CEILING_RUNS))


def _by_machine(results: list[Result]) -> dict[str, list[Result]]:
    found: dict[str, list[Result]] = {}
    for result in results:
        found.setdefault(result.machine, []).append(result)
    return found


def result_id(result: Result) -> str:
    return f"{case_id(result.benchmark, result.params)}/{result.variant}"
