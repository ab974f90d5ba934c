"""One run's results, with their rates, their rank among their case's variants, and their share of a ceiling."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis import break_even
from kernelfleet.orchestrator.analysis.break_even import BlockCosts
from kernelfleet.orchestrator.analysis.ceilings import impossible_shares
from kernelfleet.orchestrator.model.outcome import INCOMPLETE
from kernelfleet.orchestrator.model.results import RESULTS_VIEW, SAMPLES_VIEW, Record, Row, record_of
from kernelfleet.orchestrator.model.runs import ABANDONED, COMPLETE, DRIVER_DIED, PAIRED_KINDS, Run
from kernelfleet.orchestrator.services.ceilings import FleetCeilings, load_ceilings
from kernelfleet.orchestrator.store import Database, machines, results, runs
from kernelfleet.workers.measuring.run_verdict import RunVerdict, verdict_on_run
from kernelfleet.workers.model.id_filter import matching
from kernelfleet.workers.model.project import is_bookkeeping
from kernelfleet.workers.model.records import Machine, Result, case_key
from kernelfleet.workers.planning.projects import refuse_unmatched_filters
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

    @functools.cached_property
    def verdict(self) -> RunVerdict:
        return verdict_on_run(self.results, self.run.plan)

    @property
    def impossible_shares(self) -> list[str]:
        return impossible_shares(self.records())

    def refuse_unmatched_filters(self) -> None:
        if self.run.status == COMPLETE:
            refuse_unmatched_filters(self.run.plan, self.results)

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code if self.run.status == COMPLETE else INCOMPLETE

    def rows(self, samples: bool = False, filters: Sequence[str] = ()) -> list[Row]:
        """Return `records` as JSON has them. ``samples`` adds the raw samples."""
        return list(map(SAMPLES_VIEW if samples else RESULTS_VIEW, self.records(filters)))

    def records(self, filters: Sequence[str] = ()) -> list[Record]:
        """Return a record of each result, or of those that ``-k`` filters match."""
        if not filters:
            return self._records
        kept = matching({record.id for record in self._records}, filters)
        if not kept:
            raise InputError(f"no result of run {self.run.id} matches {' or '.join(map(repr, filters))}")
        return [record for record in self._records if record.id in kept]

    @functools.cached_property
    def _records(self) -> list[Record]:
        records = []
        for case in standings.by_case(self.results):
            # `tune` times each variant's search separately, and not in shared rounds, so the variants cannot be ranked.
            by_variant = {} if self.run.kind == "tune" else standings.standings(case)
            by_variant |= {one.variant: Standing(**one.pruned.get("standing", {})) for one in case if one.pruned}
            records += [self._record(result, by_variant.get(result.variant, Standing())) for result in case]
        return records

    def _record(self, result: Result, standing: Standing) -> Record:
        machine, costs = self.machines.get(result.machine), self.block_costs.get(result.machine)
        derived = {
            "run": self.run.id,
            "hardware_class": machine.hardware.class_key if machine else None,
            "share": self.ceilings.share_of(result, machine),
            "standing": standing,
            "break_even_k": costs.break_even_of(result) if costs else None,
        }
        return record_of(vars(result) | derived)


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
    if run.kind not in (*PAIRED_KINDS, "check"):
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
