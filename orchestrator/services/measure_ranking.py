"""Rank the machines on a measure other than time, each by its best variant in its latest results."""

from collections import defaultdict
from dataclasses import replace
from typing import TypedDict

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis import ranking
from kernelfleet.orchestrator.model.history import timed, trailing_failures
from kernelfleet.orchestrator.model.outcome import GateOptions
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import history, projects
from kernelfleet.orchestrator.services.machines import MachineFilter, names_allowed
from kernelfleet.orchestrator.store import Database, machines, run_lists
from kernelfleet.workers.measures import rule_for
from kernelfleet.workers.model.measures import Measure, ratio_of
from kernelfleet.workers.model.records import CEILING


class MeasureRank(TypedDict):
    case: str
    #: Machines whose values do not differ by the measure's threshold share a rank.
    rank: int
    machine: str
    benchmark: str
    params: Params
    variant: str
    device: str
    measure: str
    value: float
    unit: str
    #: Its value over the baseline machine's, or else over the best one's.
    ratio: float | None
    run: int
    measured_at: str
    branch: str | None
    project: str | None


def ranked_by(
    database: Database,
    scope: Scope,
    measure: str,
    baseline: str | None = None,
    by_class: bool = False,
    wanted: MachineFilter | None = None,
    most: int | None = None,
) -> list[MeasureRank]:
    """Leave out a series whose newest result failed, as `fastest` does."""
    if wanted and str(wanted):
        scope = replace(
            scope, machines=sorted(names_allowed(database, wanted) & machines.names_matching(database, scope.machines))
        )
        if not scope.machines:
            raise InputError(f"none of those machines has {wanted}")
    cases: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for series in history.read_series(database, scope, by_class, measure):
        if timed(series.points) and not trailing_failures(series.points):
            newest = series.record_of(timed(series.points)[-1], series.machine)
            if newest.role not in ("yardstick", CEILING):
                cases[series.project, case_id(series.benchmark, series.params)].append(newest)
    judging, branches = projects.judging(database, GateOptions()), run_lists.branches_by_use(database)
    rows = []
    for (project, case), found in sorted(cases.items()):
        current = ranking.of_newest_definition(ranking.on_one_branch(found, branches))
        rule = rule_for(measure, current[0].reading, judging.of(project))
        if rule.better is None:
            raise InputError(
                f'it is not known which way {measure} is better; add [measures.{measure}] better = "lower"'
            )
        for unit in sorted({row.unit for row in current}):
            rows += _ranked(case, [row for row in current if row.unit == unit], rule, baseline)[:most]
    return rows


def _ranked(case: str, records: list[Record], rule: Measure, baseline: str | None) -> list[MeasureRank]:
    best: dict[str, tuple[float, Record]] = {}
    for record in sorted(records, key=lambda row: row.value or 0, reverse=rule.better == "higher"):
        best.setdefault(record.machine, (record.value or 0, record))
    first = best.get(baseline) if baseline else next(iter(best.values()))
    rows: list[MeasureRank] = []
    for value, record in best.values():
        leader = rows[rows[-1]["rank"] - 1] if rows else None
        rows.append(
            MeasureRank(
                case=case,
                rank=leader["rank"] if leader and not rule.differs(leader["value"], value) else len(rows) + 1,
                machine=record.machine,
                benchmark=record.benchmark,
                params=record.params,
                variant=record.variant,
                device=record.device,
                measure=rule.name,
                value=value,
                unit=record.unit,
                ratio=ratio_of(first[0], value) if first else None,
                run=record.run,
                measured_at=record.measured_at,
                branch=record.branch,
                project=record.project,
            )
        )
    return rows
