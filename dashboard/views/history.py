"""The History page: the findings, one series through time, and a comparison of two commits, runs or machines."""

import streamlit as st

from kernelfleet.dashboard.drawing import show, show_all
from kernelfleet.dashboard.visit import Visit
from kernelfleet.orchestrator.analysis.findings import RegressionRow
from kernelfleet.orchestrator.model.history import CatalogueEntry
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.panels import comparison, finding_tables, series
from kernelfleet.orchestrator.panels.blocks import Answer, Heading, Hint, Notes
from kernelfleet.orchestrator.services import history, machines, sides
from kernelfleet.orchestrator.services.compare import compare
from kernelfleet.orchestrator.services.regressions import of_one_series, regressions

_MOST_SIDES = 300


def view(visit: Visit) -> None:
    catalogue = visit.ask(history.catalogue, True)
    if not catalogue:
        return show(Hint("Nothing has been timed.", "run"))
    outcome = visit.ask_in_background(regressions, Scope())
    with st.container():
        show_all(finding_tables.overview(outcome) if outcome else [])
    show(Heading("One series"))
    with st.container():
        _series(visit, catalogue, outcome)
    show(Heading("Compare"))
    _compare(visit)


def _series(visit: Visit, catalogue: list[CatalogueEntry], outcome: Outcome[RegressionRow] | None) -> None:
    every_change = outcome.rows if outcome else []
    choose = visit.choices
    usual = next((finding_tables.view_of(row).choices for row in every_change if row["status"] == "open"), {})
    first, second, third = st.columns([1, 2, 1])
    benchmarks = sorted({row["benchmark"] for row in catalogue})
    benchmark = choose.one("Benchmark", "benchmark", benchmarks, str(usual.get("benchmark", "linear")), first)
    entries = {row["id"]: row for row in catalogue if row["benchmark"] == benchmark}
    entry = entries[choose.one("Series", "series", list(entries), str(usual.get("series")), second)]
    names = visit.ask(machines.machines_that_tried, entry)
    machine = choose.one("Machine", "machine", names, str(usual.get("machine")), third)
    by_measure = history.one_variant(visit.database, Scope([machine]), entry)
    if not by_measure:
        return show(Answer(f"{machine} has never run {entry['id']}."))
    measure = next(iter(by_measure))
    if len(by_measure) > 1:
        measure = choose.one("Measure", "measure", list(by_measure), str(usual.get("measure")), st.columns(4)[0])
    rows, wanted = by_measure[measure], (entry["id"], machine, measure)
    changes = [row for row in every_change if (row["id"], row["machine"], row["measure"]) == wanted]
    chosen = _chosen_change(visit, changes, is_analysed=outcome is not None)
    gate = visit.ask(of_one_series, machine, entry, measure)
    show(*series.answer(rows, chosen, gate), series.chart(rows, changes, chosen))
    if chosen:
        show_all(finding_tables.in_full([row for row in every_change if row["finding"] == chosen["finding"]]))
    show(series.results_table(rows))


def _chosen_change(visit: Visit, changes: list[RegressionRow], is_analysed: bool) -> RegressionRow | None:
    if not is_analysed:
        visit.choices.keep("finding")
    if not changes:
        return None
    by_name = {row["finding"]: row for row in reversed(changes)}

    def describe(name: str) -> str:
        row = by_name[name]
        line = series.line_name(row["branch"], row["device"])
        return f"{row['at'][:10]}, {line}: {series.size_of(row)}, {row['status']}"

    newest_first = sorted(by_name, key=lambda name: by_name[name]["at"], reverse=True)
    where = st.columns(2)[0]
    return by_name[visit.choices.one("Change", "finding", newest_first, changes[0]["finding"], where, describe)]


def _compare(visit: Visit) -> None:
    offered = visit.ask(sides.suggestions, _MOST_SIDES)
    left, right = st.columns(2)
    base = visit.choices.one_or_typed("Base", "base", offered, None, left)
    head = visit.choices.one_or_typed("Head", "head", offered, None, right)
    if not (base and head):
        return show(
            Notes(["Choose two commits, runs, branches or labels to compare on all machines, or two machines."])
        )
    if outcome := visit.ask_in_background(compare, base, head, Scope()):
        show_all(comparison.verdicts(outcome))
