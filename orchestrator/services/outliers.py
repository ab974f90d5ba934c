"""Find the hosts that are slower than others with identical hardware, or on which a variant is failing."""

from collections import defaultdict
from dataclasses import replace

from kernelfleet.orchestrator.analysis.outliers import (
    FEWEST_TWINS,
    SLOWER_BY,
    FailingVariant,
    SickHost,
    check_twins,
    describe_host,
)
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.history import series_key
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome, Unjudged
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services.freshness import checked_for_age
from kernelfleet.orchestrator.services.machines import of_unknown_hardware
from kernelfleet.orchestrator.services.regressions import failing_series
from kernelfleet.orchestrator.store import Database, history, machines, run_lists
from kernelfleet.workers.model.records import Machine

DEFAULTS = GateOptions(SLOWER_BY)


def outliers(
    database: Database, scope: Scope, options: GateOptions = DEFAULTS, assume_twins: bool = False
) -> Outcome[SickHost]:
    """Judge each host in a scope against all its twins. A host with a failing variant is a finding too.

    A host of unknown hardware has no twins, unless ``assume_twins`` says that such hosts in the scope are alike.
    """
    wanted = machines.names_matching(database, scope.machines)
    by_name = machines.machines_by_name(database)
    doubtful = of_unknown_hardware(database)

    def kind_of(machine: Machine) -> str:
        hardware = machine.hardware
        return f"{hardware.cpu_name} {hardware.gpu_summary}" if machine.name in doubtful else hardware.class_key

    classes: defaultdict[str, list[Machine]] = defaultdict(list)
    for machine in by_name.values():
        if machine.name not in doubtful or (assume_twins and machine.name in wanted):
            classes[kind_of(machine)].append(machine)
    unknown = [] if assume_twins else sorted(doubtful & wanted)
    if unknown:
        unknown = sorted(history.machines_with_times(database, replace(scope, machines=unknown)))
    failing = failing_series(database, replace(scope, machines=()))
    stale = {series_key(row) for row in failing}
    sick: dict[str, SickHost] = {}
    measured = set[str]()
    judged = set[str]()
    notes = []
    for twins in classes.values():  # A class at a time, so that a large fleet's results are never all in memory.
        names = [machine.name for machine in twins]
        if wanted.isdisjoint(names):
            continue
        latest = history.read_latest(database, replace(scope, machines=names))
        are_assumed = not doubtful.isdisjoint(names)
        report = check_twins([row for row in latest if row.series not in stale], twins, options.threshold, are_assumed)
        sick |= {row["machine"]: row for row in report.sick if row["machine"] in wanted}
        measured |= {row.machine for row in latest} & wanted
        judged |= report.judged & wanted
        if report.judged and are_assumed:
            notes.append(_about_unknown_hardware(report.groups))
    slow = len(sick)
    for row in failing:
        if row["status"] == "open" and row["machine"] in wanted:
            machine = by_name[row["machine"]]
            if machine.name not in sick:
                twins = [other for other in classes[kind_of(machine)] if other is not machine]
                sick[machine.name] = describe_host(machine, twins, "failing")
            sick[machine.name]["failing"].append(
                FailingVariant(
                    id=row["id"], device=row["device"], branch=row["branch"], reason=str(row["reason"]), since=row["at"]
                )
            )
    unjudged = [Unjudged(name, "without enough twins") for name in sorted(measured - judged - sick.keys())]
    if unjudged:
        notes.append(f"a host is judged if at least {FEWEST_TWINS} of its hardware class have measured the same code")
    if unknown := [name for name in unknown if name not in sick]:
        unjudged += [Unjudged(name, "of unknown hardware") for name in unknown]
        notes.append(
            "a host has twins only if its CPU and its number of cores are known; --assume-twins says that the hosts "
            "which --machine chooses are alike"
        )
    headline = f"{count(slow, 'host')} sick, of {len(judged):,} with twins"
    if with_failures := sum(bool(row["failing"]) for row in sick.values()):
        headline += f"; {count(with_failures, 'host')} with a failing variant"
    outcome = Outcome(
        sorted(sick.values(), key=lambda row: (-(row["ratio"] or 0), row["machine"])),
        headline,
        "hosts",
        judged=len(judged),
        unjudged=unjudged,
        failing=len(sick.keys() - judged),
        findings=len(sick),
        gaps=[str(run) for run in run_lists.unfinished_runs(database, scope)],
        notes=notes,
        strict=options.strict,
    )
    return checked_for_age(outcome, database, scope)


def _about_unknown_hardware(groups: list[list[str]]) -> str:
    if len(groups) == 1:
        return f"{count(len(groups[0]), 'host')} of unknown hardware are taken to be twins"
    named = "; ".join(
        ", ".join(group) if len(group) <= 5 else f"{group[0]} and {len(group) - 1} more" for group in groups
    )
    return f"hosts of unknown hardware fall into {len(groups)} groups by speed, judged apart ({named})"
