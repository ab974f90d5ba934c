"""A run's results as the rows that every format prints."""

from dataclasses import dataclass
from typing import Any

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.store import Database, reading
from kernelfleet.orchestrator.store.runs import Run
from kernelfleet.workers import comparison
from kernelfleet.workers.records import Machine, Result, case_key

Row = dict[str, Any]


@dataclass(frozen=True)
class Report:
    run: Run
    machines: dict[str, Machine]
    #: In the order of the plan, each case's machines together.
    results: list[Result]

    @classmethod
    def load(cls, database: Database, run: Run) -> "Report":
        places = {case_key(t.benchmark, t.params): (index, t.variants) for index, t in enumerate(run.plan.tasks)}

        def order(result: Result) -> tuple[int, str, int]:
            index, variants = places[result.key[1]]
            return index, result.machine, variants.index(result.variant)

        return cls(run, reading.machines_of(database, run.id), sorted(reading.results_of(database, run.id), key=order))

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
        rows = []
        for case in comparison.by_case(self.results):
            standings = comparison.standings(case)
            for result in case:
                row = self._row(result, standings.get(result.variant, comparison.Standing()))
                rows.append(row if samples else {k: v for k, v in row.items() if not k.endswith("samples_ns")})
        return rows

    def _row(self, result: Result, standing: comparison.Standing) -> Row:
        machine, time = self.machines.get(result.machine), result.median_ns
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
                "cycles_per_op": cycles / operations if cycles and operations else None,
                "over_baseline": standing.over_baseline,
                "over_peer": standing.over_peer,
                "rank": standing.rank,
            }
        )


def result_id(result: Result) -> str:
    return f"{case_id(result.benchmark, result.params)}/{result.variant}"
