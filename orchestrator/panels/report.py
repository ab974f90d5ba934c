"""What the HTML report holds: the open findings, the machines compared, models, and dispatch choices."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.findings import RegressionRow
from kernelfleet.orchestrator.formats.finding_text import series_title
from kernelfleet.orchestrator.formats.text import count, plain, with_device
from kernelfleet.orchestrator.model.predictions import ModelQuestion
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.panels import (
    dispatch,
    finding_tables,
    fleet,
    machines,
    models,
    roofline,
    series,
    variant_tables,
)
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Heading, Notes
from kernelfleet.orchestrator.services import fastest, history, outliers, policies, regressions
from kernelfleet.orchestrator.services import variant_tables as own_tables
from kernelfleet.orchestrator.services.database import Database
from kernelfleet.orchestrator.services.machines import a_few_of, as_ranked, list_machines, machines_in
from kernelfleet.orchestrator.services.missing_hosts import missing_hosts
from kernelfleet.orchestrator.services.policy_comparison import compare_policies
from kernelfleet.orchestrator.services.predicting import predict
from kernelfleet.orchestrator.services.roofline import Roofline, rooflines
from kernelfleet.orchestrator.services.variant_tables import VariantCase, VariantScore
from kernelfleet.workers.model.records import Machine

_MOST_MACHINES, _MOST_FINDINGS = 10, 10
#: A chapter's title, and its blocks.
Chapter = tuple[str, list[Block]]


def chapters(
    database: Database, scope: Scope, baseline: str | None = None, question: ModelQuestion | None = None
) -> list[Chapter]:
    every = machines_in(database, scope)
    answer = fastest.fastest(database, scope, baseline)
    outcome = regressions.regressions(database, scope)
    if not answer.ranked and not outcome.rows:
        raise InputError("there is nothing to report: no kernel has a time in that part of the history")
    names = {machine.name for machine in every}
    seen = [entry for entry in list_machines(database) if entry.machine.name in names]
    missing = [row for row in missing_hosts(database) if row["machine"] in names]
    state = fleet.Fleet(seen, missing, outcome, outliers.outliers(database, scope))
    open_findings = finding_tables.open_findings(outcome)
    predicted = list(_models(database, scope, question))
    return [
        ("Summary", [Answer(answer.headline), *fleet.attention(state), Notes(_filters_in_words(scope))]),
        ("Machines compared", list(_machines(database, answer, as_ranked(database, every), baseline))),
        *([("Models", predicted)] if predicted else []),
        ("Dispatch choices", list(_dispatch(database, scope, every, {row.benchmark for row in answer.ranked}))),
        ("Open findings", [Answer(f"{outcome.headline}."), *_findings(database, scope, open_findings)]),
    ]


def _filters_in_words(scope: Scope) -> list[str]:
    given = {field.name: value for field in fields(scope) if (value := getattr(scope, field.name))}
    listed = "; ".join(f"{name.replace('_', ' ')} {plain(value)}" for name, value in given.items())
    return [f"This report covers only: {listed}."] if given else []


def _machines(
    database: Database, answer: fastest.Fastest, every: Sequence[Machine], baseline: str | None
) -> Iterator[Block]:
    is_small = len(every) <= _MOST_MACHINES
    if baseline is None and is_small and (baseline := answer.default_baseline):
        answer = answer.relative_to(baseline)
    names = [machine.name for machine in every] if is_small else answer.leading_machines(_MOST_MACHINES - 1)
    names = list(dict.fromkeys([*names, *filter(None, [baseline])]))
    yield from machines.side_by_side(answer, names, baseline)
    if not is_small:
        yield Notes([f"The charts show the {len(names)} of {count(len(every), 'machine')} that lead most often."])
    most = _MOST_MACHINES if is_small else fastest.PODIUM
    yield from (Heading("The fastest on each case"), machines.leaders(answer.top(most)))
    if best_values := answer.top(1, by_value=True):
        yield from (Heading("The best value on each case"), machines.leaders(best_values))
    shown = [machine for machine in every if machine.name in names]
    by_class: dict[str, list[Roofline]] = {}
    for machine in shown:
        if not by_class.get(machine.hardware.class_key):
            by_class[machine.hardware.class_key] = rooflines(database, machine.name, answer.ranked)
    if found := [entry for class_rooflines in by_class.values() for entry in class_rooflines]:
        yield Heading("How near each kind of machine is to its limits")
        yield from (roofline.charts(found), roofline.points(found))
    if len(shown) > 1:
        yield Heading("What differs between the machines")
        yield machines.differences(shown, in_rows=True)


def _models(database: Database, scope: Scope, question: ModelQuestion | None) -> Iterator[Block]:
    if question and question.models:
        of_every_case = replace(scope, benchmarks=(), variants=(), filters=(), params={})
        yield from models.answers(predict(database, question, of_every_case), charts=True)


def _dispatch(database: Database, scope: Scope, every: Sequence[Machine], in_scope: set[str]) -> Iterator[Block]:
    def among(measured: Sequence[str]) -> list[str]:
        wanted = set(measured)
        return a_few_of([machine for machine in every if machine.name in wanted], _MOST_MACHINES)

    names = among(policies.measured_machines(database))
    comparison = compare_policies(database, names) if names else None
    if comparison and comparison.machines:
        yield from dispatch.across_machines(comparison)
    else:
        yield Notes(["None of these machines has measured enough of the built-in ops to fit a dispatch table."])
    for benchmark, with_table in own_tables.dispatchable(database).items():
        names = among(with_table)
        if names and benchmark in in_scope:
            try:
                report = own_tables.report(database, benchmark, names)
            except InputError as error:
                yield Notes([f"{benchmark} has no table: {error}"])
            else:
                yield from (*_own_table(benchmark, report.scores, report.cases), Notes(report.notes))
    if scope.labels or scope.branch or scope.since or scope.until or scope.variants or scope.filters:
        yield Notes(["A table is fitted to a machine's newest runs, so only the choice of machines narrows it."])


def _own_table(benchmark: str, scores: Sequence[VariantScore], cases: Sequence[VariantCase]) -> Iterator[Block]:
    yield Heading(f"A table for {benchmark}")
    winners = {row["best"] for row in cases}
    if len(winners) == 1:
        yield Answer(f"It needs none: {winners.pop()} is the fastest on every case and machine.")
    else:
        yield from variant_tables.tables(scores, cases)


def _findings(database: Database, scope: Scope, every: Sequence[Sequence[RegressionRow]]) -> Iterator[Block]:
    for place, rows in enumerate(every):
        first = rows[0]
        yield Heading(f"{with_device(series_title(first), first['device'])} on {finding_tables.machines_of(rows)}")
        yield from finding_tables.in_full(rows)
        if place < _MOST_FINDINGS:
            points = history.one_variant(database, replace(scope, machines=[first["machine"]]), first)
            own = [row for row in points.get(first["measure"], []) if row.project == first["project"]]
            yield series.chart(own, [first], first)
