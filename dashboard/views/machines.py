"""The Machines page: the chosen machines side by side, with their rankings, prices and rooflines."""

import streamlit as st

from kernelfleet.dashboard.drawing import show, show_all
from kernelfleet.dashboard.visit import Visit
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.panels import machines, roofline
from kernelfleet.orchestrator.panels.blocks import Answer, Heading, Hint, Notes, SideBySide
from kernelfleet.orchestrator.services import history
from kernelfleet.orchestrator.services.fastest import Fastest, Ranked, fastest
from kernelfleet.orchestrator.services.machines import a_few_of, ranked_machines
from kernelfleet.orchestrator.services.roofline import on_a_roofline, rooflines

_USUAL_MACHINES, _MOST_MACHINES = 6, 10
#: No benchmark or branch can have these names.
_ALL, _TRUNK = "all benchmarks", "the main branch"


def view(visit: Visit) -> None:
    by_name = {machine.name: machine for machine in visit.ask(ranked_machines)}
    choose = visit.choices
    if not by_name:
        return show(Hint("No machine has been measured.", "run"))
    usual = a_few_of(list(by_name.values()), _USUAL_MACHINES)
    names = choose.several("Machines", "machine", list(by_name), usual, _MOST_MACHINES)
    if not names:
        return show(Answer("Choose a machine."))
    left, middle, right = st.columns(3)
    benchmarks = sorted({row["benchmark"] for row in visit.ask(history.catalogue, False, False)})
    benchmark = choose.one("Benchmark", "benchmark", [_ALL, *benchmarks], where=left)
    branch = choose.one("Branch", "branch", [_TRUNK, *visit.ask(history.branches)], where=middle)
    scope = Scope(
        names, benchmarks=[] if benchmark == _ALL else [benchmark], branch=None if branch == _TRUNK else branch
    )
    answer = visit.ask(fastest, scope)
    if not answer.ranked:
        return show(Notes(answer.notes), Hint("These machines have no time for it.", "run"))
    baseline = choose.one("Baseline", "baseline", names, answer.default_baseline, right)
    answer = answer.relative_to(baseline)
    show_all(machines.rankings(answer, names, baseline))
    if not answer.contests and len(names) > 1:
        show(Notes(["These machines have no case in common here. Try another branch, or measure them in one run."]))
    elif not answer.contests:
        show(Hint("There is no second machine to compare with.", "run --isa native,sse2"))
    _value_for_money(visit, answer)
    _roofline(visit, answer, baseline)
    if len(names) > 1:
        show(Heading("What differs"), machines.differences([by_name[name] for name in names]))


def _value_for_money(visit: Visit, answer: Fastest) -> None:
    priced: dict[str, list[Ranked]] = {}
    for row in sorted(answer.ranked, key=lambda row: not row.item_unit):
        if row.per_price and row.ranking == 1:
            priced.setdefault(row.case, []).append(row)
    if priced:
        show(Heading("Value for money"))
        show_all(machines.value_for_money(priced[visit.choices.one("Case", "priced", list(priced))]))


def _roofline(visit: Visit, answer: Fastest, baseline: str) -> None:
    names = sorted({row.machine for row in answer.ranked if on_a_roofline(row)})
    if not names:
        return
    show(Heading("Roofline"))
    machine = visit.choices.one("Roofline of", "roofline", names, baseline, st.columns(3)[0])
    if found := rooflines(visit.database, machine, answer.ranked):
        show(SideBySide([roofline.chart(one) for one in found], roofline.CAPTION))
    else:
        show(Hint("This machine's ceilings have not been measured.", "run ceilings"))
