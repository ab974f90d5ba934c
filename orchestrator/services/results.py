"""One run's results, with their rates, their rank among their case's variants, and their share of a ceiling."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis import break_even
from kernelfleet.orchestrator.analysis.break_even import BlockCosts
from kernelfleet.orchestrator.analysis.ceilings import IMPOSSIBLE
from kernelfleet.orchestrator.model.outcome import INCOMPLETE
from kernelfleet.orchestrator.model.results import ResultRow, result_id
from kernelfleet.orchestrator.model.runs import ABANDONED, COMPLETE, DRIVER_DIED, Run
from kernelfleet.orchestrator.services.ceilings import FleetCeilings, load_ceilings
from kernelfleet.orchestrator.store import Database, machines, results, runs
from kernelfleet.workers.measuring.call_overhead import overhead_warnings
from kernelfleet.workers.model.id_filter import matching
from kernelfleet.workers.model.project import ONLY, is_bookkeeping
from kernelfleet.workers.model.records import Machine, Result, case_key
from kernelfleet.workers.planning.projects import nothing_matches
from kernelfleet.workers.stats import standings
from kernelfleet.workers.stats.standings import Standing


@dataclass(frozen=True)
class Report:
    run: Run
    machines: dict[str, Machine]
    #: In the order of the plan, with each case's machines together.
    results: list[Result]
    ceilings: FleetCeilings

    @functools.cached_property
    def block_costs(self) -> dict[str, BlockCosts]:
        return break_even.block_costs(self.results)

    def by_machine(self) -> dict[str, list[Result]]:
        found: dict[str, list[Result]] = {}
        for result in self.results:
            found.setdefault(result.machine, []).append(result)
        return found

    @property
    def findings(self) -> list[str]:
        """Return a message for each variant that is required to be faster than another (``must_beat``), and is not."""
        slow = standings.too_slow(self.results, self.run.plan.must_beat)
        return [f"{result.machine}: {result_id(result)} is not faster than {other}" for result, other in slow]

    @property
    def overhead_warnings(self) -> list[str]:
        """Return a warning, with advice, for each Python callable whose time is mostly call overhead."""
        return overhead_warnings(self.results, self.run.plan)

    @property
    def impossible_shares(self) -> list[ResultRow]:
        """Return the result that is furthest above each ceiling, where that is by more than noise."""
        above = [row for row in self.rows() if (row["ceiling_share"] or 0) > IMPOSSIBLE]
        above.sort(key=lambda row: row["ceiling_share"] or 0)
        return list({(row["machine"], row["ceiling"]): row for row in above}.values())

    def refuse_unmatched_filters(self) -> None:
        """Raise if ``-k`` matched nothing. With a project's programs, that is known only after the hosts built them."""
        project = self.run.plan.projects.get(ONLY)
        if project and project["filters"] and not self.results and self.run.status == COMPLETE:
            raise nothing_matches(project["filters"])

    @property
    def exit_code(self) -> int:
        if self.run.status != COMPLETE:
            return INCOMPLETE
        return standings.exit_code((result.status for result in self.results), bool(self.findings))

    def rows(self, samples: bool = False, filters: Sequence[str] = ()) -> list[ResultRow]:
        """Return a row for each result, or for those that ``-k`` filters match. ``samples`` adds the raw samples."""
        rows = self._rows
        if filters:
            kept = matching({row["id"] for row in rows}, filters)
            if not kept:
                raise InputError(f"no result of run {self.run.id} matches {' or '.join(map(repr, filters))}")
            rows = [row for row in rows if row["id"] in kept]
        if samples:
            return rows
        return [cast(ResultRow, {k: v for k, v in row.items() if not k.endswith("samples_ns")}) for row in rows]

    @functools.cached_property
    def _rows(self) -> list[ResultRow]:
        rows = []
        for case in standings.by_case(self.results):
            # `tune` times each variant's search separately, and not in shared rounds, so the variants cannot be ranked.
            by_variant = {} if self.run.kind == "tune" else standings.standings(case)
            rows += [self._row(result, by_variant.get(result.variant, Standing())) for result in case]
        return rows

    def _row(self, result: Result, standing: Standing) -> ResultRow:
        machine = self.machines.get(result.machine)
        time = result.median_ns
        share = self.ceilings.share_of(result, machine)
        costs = self.block_costs.get(result.machine)
        cycles = _product(time, result.cpu_ghz)
        stored = {name: value for name, value in vars(result).items() if name in ResultRow.__annotations__}
        row = {
            "run": self.run.id,
            "id": result_id(result),
            **stored,
            "verified": result.error is not None if result.verified is None else result.verified,
            "samples": len(result.samples_ns),
            "hardware_class": machine.hardware.class_key if machine else None,
            "gflops": _quotient(result.flops, time),
            "gbytes_per_s": _quotient(result.bytes, time),
            "items_per_s": _product(_quotient(result.items, time), 1e9),
            "cycles": cycles,
            "best_cycles": _product(result.best_ns, result.cpu_ghz),
            "cycles_per_multiply_add": _quotient(_product(2, cycles), result.flops),
            "ceiling": share.ceiling if share else None,
            "ceiling_share": share.share if share else None,
            "cycles_per_op": _quotient(cycles, result.flops or result.items),
            "over_baseline": standing.over_baseline,
            "over_peer": standing.over_peer,
            "rank": standing.rank,
            "break_even_k": costs.break_even_of(result) if costs else None,
        }
        return cast(ResultRow, row)


def _product(first: float | None, second: float | None) -> float | None:
    return first * second if first and second else None


def _quotient(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def last_report(database: Database) -> Report | None:
    """Report on the run that was started last, if there is one."""
    run = runs.last_started_run(database)
    return run_report(database, run.id) if run else None


def run_report(database: Database, name: str | int, machine: str | None = None, benchmark: str | None = None) -> Report:
    """Report on the run numbered ``name``, or only on one machine's or one benchmark's part of it.

    With ``benchmark``, any benchmarks that are needed to interpret its results are included too.
    """
    run = runs.find_run(database, name)
    stored = results.results_of(database, run.id, machine, break_even.read_together(benchmark) if benchmark else ())
    if run.status == ABANDONED and not (machine or benchmark):
        # A query must not write, so the lost results are added in memory only. The next run to start stores them.
        stored += run.plan.lost(machines.names_in_runs(database, [run.id]), {r.key for r in stored}, DRIVER_DIED)
    if run.kind not in ("ab", "check"):
        stored = [result for result in stored if not is_bookkeeping(result)]
    ceilings = load_ceilings(database, run.id, [machine] if machine else None)
    return Report(run, machines.machines_of(database, run.id), _in_plan_order(run, stored), ceilings)


def _in_plan_order(run: Run, stored: list[Result]) -> list[Result]:
    """Sort by case, machine, device and variant. An imported run has no plan, so its cases stay in their order."""
    places = {case_key(t.benchmark, t.params): (index, t.variants) for index, t in enumerate(run.plan.tasks)}

    def order(result: Result) -> tuple[int, str, str, int]:
        index, variants = places.setdefault(result.key[1], (len(places), []))
        return index, result.machine, result.device, variants.index(result.variant) if result.variant in variants else 0

    return sorted(stored, key=order)
