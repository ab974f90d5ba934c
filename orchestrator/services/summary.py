"""Summarise one run: each machine's limits, each case's winner, and what failed or was skipped."""

from collections import Counter
from dataclasses import dataclass

from kernelfleet.orchestrator.analysis.skips import Skips, count_skips
from kernelfleet.orchestrator.formats.winners import devices_used
from kernelfleet.orchestrator.model.runs import Run
from kernelfleet.orchestrator.services.ceilings import CeilingRow
from kernelfleet.orchestrator.services.results import Report
from kernelfleet.orchestrator.services.winners import CaseSummary, winners_of
from kernelfleet.workers.model.records import CEILING, CPU, Machine, Result
from kernelfleet.workers.planning.provenance import installed_version


@dataclass(frozen=True)
class MachineSummary:
    name: str
    #: None for a host that never joined.
    machine: Machine | None
    #: What it measured on besides its CPU, in words.
    devices: str
    #: Its peak arithmetic and its bandwidth to memory.
    limits: list[CeilingRow]
    cases: list[CaseSummary]
    #: Conclusions that are drawn from several cases.
    remarks: list[str]
    #: The results whose other measures are what they were run for: those with no time, or any under ``--counters``.
    other_measures: list[Result]


@dataclass(frozen=True)
class RunSummary:
    run: Run
    #: Of the installed kernelfleet.
    version: str | None
    machines: list[MachineSummary]
    #: Every result that is wrong, crashed, timed out or lost.
    failures: list[Result]
    skips: Skips
    statuses: Counter[str]
    #: How many ``ok`` results were checked against a reference, or by their program's check.
    verified: int

    @property
    def cases(self) -> list[CaseSummary]:
        return [case for machine in self.machines for case in machine.cases]

    @property
    def has_rivals(self) -> bool:
        return any(case.verdict.others for case in self.cases)

    @property
    def disturbed(self) -> list[Result]:
        """The winners that were timed while something disturbed the host."""
        return [case.verdict.winner for case in self.cases if case.verdict.winner.noise]


def summarise(report: Report) -> RunSummary:
    """Reduce a run's report to its answers."""
    plan = report.run.plan
    built_in = {task.benchmark for task in plan.tasks if task.origin.startswith("kernelfleet.")}
    ceilings = report.ceilings.rows()
    return RunSummary(
        run=report.run,
        version=installed_version(),
        machines=[_machine(report, name, results, ceilings) for name, results in sorted(report.by_machine().items())],
        failures=[result for result in report.results if result.status not in ("ok", "skipped")],
        skips=count_skips(report.results, built_in, report.machines),
        statuses=Counter(result.status for result in report.results),
        verified=sum(record.status == "ok" and record.was_verified for record in report.records()),
    )


def _machine(report: Report, name: str, results: list[Result], ceilings: list[CeilingRow]) -> MachineSummary:
    machine, costs = report.machines.get(name), report.block_costs.get(name)
    cases = winners_of(report, [result for result in results if result.role != CEILING])
    limits = _main_limits([row for row in ceilings if row["machine"] == name])
    remarks = costs.sentences()[:1] if costs else []
    others = [one for one in results if one.measures and (report.run.plan.settings.counters or not one.median_ns)]
    return MachineSummary(name, machine, devices_used(results, machine), limits, cases, remarks, others)


def _main_limits(rows: list[CeilingRow]) -> list[CeilingRow]:
    """Keep the peaks, and the bandwidth to main memory. For a GPU, that is the bandwidth at the largest size."""
    of_gpus = {row["device"]: row for row in rows if row["device"] != CPU and " moving " in row["ceiling"]}
    return [
        row
        for row in rows
        if row["ceiling"].endswith(" peak") or row["ceiling"] == "memory read" or row in of_gpus.values()
    ]
