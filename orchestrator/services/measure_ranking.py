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
from kernelfleet.orchestrator.services.entrants import ANY_MACHINE, Entrants, MachineFilter
from kernelfleet.orchestrator.services.fastest import classes_for
from kernelfleet.orchestrator.store import Database, run_lists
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
    #: How many machines are in its ranking.
    ranked: int


def ranked_by(
    database: Database,
    scope: Scope,
    measure: str,
    baseline: str | None = None,
    by_class: bool | None = None,
    wanted: MachineFilter = ANY_MACHINE,
    most: int | None = None,
) -> list[MeasureRank]:
    """Choose and group the machines as `fastest` does, and likewise leave out a series whose newest result failed."""
    entrants = Entrants(database, wanted)
    classes = classes_for(database, scope, entrants.by_name, by_class)
    entrants.check_baseline(baseline, classes.values())
    baseline = classes.get(baseline or "", baseline)
    if scope.machines and baseline in entrants.by_name:
        scope = replace(scope, machines=[*scope.machines, baseline])
    latest: dict[tuple[str | None, ...], Record] = {}
    for series in history.read_series(database, scope, measure=measure):
        if timed(series.points) and not trailing_failures(series.points):
            newest = series.record_of(timed(series.points)[-1], series.machine)
            if newest.role not in ("yardstick", CEILING) and entrants.allows(newest):
                newest = replace(newest, machine=classes.get(newest.machine, newest.machine))
                latest[newest.series] = max(newest, latest.get(newest.series, newest), key=lambda row: row.age)
    entrants.refuse_if_filtered_out(baseline)
    cases: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for row in latest.values():
        cases[row.project or "", case_id(row.benchmark, row.params)].append(row)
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
                ranked=len(best),
            )
        )
    return rows
