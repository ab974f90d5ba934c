"""The Kernels page: the variants of one benchmark on one machine, in one run."""

import streamlit as st

from kernelfleet.dashboard.choices import Choices
from kernelfleet.dashboard.drawing import show, show_all
from kernelfleet.dashboard.visit import Visit
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.orchestrator.panels import kernels, samples
from kernelfleet.orchestrator.panels.blocks import Answer, Heading, Hint, Link, Links, View
from kernelfleet.orchestrator.services import history, machines, runs
from kernelfleet.orchestrator.services.results import run_report

_MOST_FILTERS = 5
_ALL = "all"


def view(visit: Visit) -> None:
    is_timed = visit.ask(history.benchmarks_seen)
    choose = visit.choices
    if not is_timed:
        return show(Hint("Nothing has been timed.", "run"))
    first, second, third = st.columns([2, 2, 1])
    usual = "linear" if is_timed.get("linear") else max(is_timed, key=is_timed.__getitem__)
    benchmark = choose.one("Benchmark", "benchmark", list(is_timed), usual, first)
    machine = choose.one("Machine", "machine", visit.ask(machines.machines_with_results, benchmark), where=second)
    kinds = visit.ask(runs.runs_of, machine, benchmark)
    run = choose.one(
        "Run", "run", list(kinds), None, third, lambda one: f"{one}, tuned" if kinds[one] == "tuned" else str(one)
    )
    report = run_report(visit.database, run, machine, benchmark)
    rows = _filtered(choose, [row for row in report.records() if row.benchmark == benchmark])
    if not rows:
        return show(Answer("No case has those parameters."))
    show_all(kernels.variants(report, rows))
    if (tuned := next((one for one in kinds if kinds[one] == "tuned"), run)) != run and kinds[run] != "tuned":
        view = View("kernels", {"benchmark": benchmark, "machine": machine, "run": tuned})
        show(
            Links(
                "Tuned configurations", [Link(f"Run {tuned}", "`tune` timed its winners against these variants", view)]
            )
        )
    if costs := report.block_costs.get(machine):
        show_all(kernels.break_even(costs))
    elif benchmark.startswith("matmul_"):
        show_all(kernels.tile_sweep(rows))
    elif benchmark == "packw":
        show_all(kernels.packing_by_model(rows))
    if cases := list(dict.fromkeys(kernels.case_of(row) for row in rows if row.median_ns)):
        show(Heading("Raw samples"))
        case = choose.one("Case", "case", cases, where=st.columns([2, 3])[0])
        show_all(samples.of_close_rivals(report, [row for row in rows if kernels.case_of(row) == case]))


def _filtered(choose: Choices, rows: list[Record]) -> list[Record]:
    """Draw a filter for each parameter that varies, and return the rows that pass the filters.

    Streamlit renders a widget's label as Markdown, so a parameter gets a filter only if its name is an identifier.
    """
    names = dict.fromkeys(name for row in rows for name in row.params)
    values = {name: list(dict.fromkeys(str(row.params.get(name)) for row in rows)) for name in names}
    varying = [name for name in names if len(values[name]) > 1 and name.isidentifier()][:_MOST_FILTERS]
    for name, column in zip(varying, st.columns(_MOST_FILTERS) if varying else (), strict=False):
        value = choose.one(name.replace("_", r"\_"), f"p_{name}", [_ALL, *values[name]], where=column)
        rows = [row for row in rows if value in (_ALL, str(row.params.get(name)))]
    return rows
