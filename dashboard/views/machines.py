"""The Machines page: a few machines side by side, or the leaders of a whole fleet, with prices and rooflines."""

import streamlit as st

from kernelfleet.dashboard.drawing import show, show_all
from kernelfleet.dashboard.visit import Visit
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.panels import machines, roofline
from kernelfleet.orchestrator.panels.blocks import Answer, Heading, Hint, Notes
from kernelfleet.orchestrator.services import history
from kernelfleet.orchestrator.services.entrants import MachineFilter
from kernelfleet.orchestrator.services.fastest import Fastest, fastest, leaders
from kernelfleet.orchestrator.services.machines import ranked_machines
from kernelfleet.orchestrator.services.roofline import on_a_roofline, rooflines

_MOST_MACHINES = 10
#: No benchmark or branch can have these names.
_ALL, _TRUNK = "all benchmarks", "the main branch"
_APART, _TOGETHER = "apart", "together"


def view(visit: Visit) -> None:
    by_name = {machine.name: machine for machine in visit.ask(ranked_machines)}
    choose = visit.choices
    if not by_name:
        return show(Hint("No machine has been measured.", "run"))
    usual = list(by_name) if len(by_name) <= _MOST_MACHINES else []
    names = choose.several(
        "Machines", "machine", list(by_name), usual, _MOST_MACHINES, unchosen=f"All {len(by_name):,}"
    )
    left, middle, right = st.columns([2, 1, 1])
    by_size = visit.ask(history.benchmarks_by_size)
    usual_benchmark = _ALL if names else next(iter(by_size), _ALL)
    benchmark = choose.one("Benchmark", "benchmark", [_ALL, *sorted(by_size)], usual_benchmark, left)
    branch = choose.one("Branch", "branch", [_TRUNK, *visit.ask(history.branches)], where=middle)
    by_model = False
    if visit.ask(history.has_model_with_several_files):
        by_model = choose.one("A model's files", "files", [_APART, _TOGETHER], where=st.columns(4)[0]) == _TOGETHER
    benchmarks = [] if benchmark == _ALL else visit.ask(history.ranked_with, benchmark, by_model)
    scope = Scope(names, benchmarks=benchmarks, branch=None if branch == _TRUNK else branch)
    if not names:
        return _whole_fleet(visit, scope, by_model)
    answer = visit.ask(fastest, scope, None, None, MachineFilter(), by_model)
    if not answer.ranked:
        return show(Notes(answer.notes), Hint("These machines have no time for it.", "run"))
    baseline = choose.one("Baseline", "baseline", names, answer.default_baseline, right)
    answer = answer.relative_to(baseline)
    show(*machines.side_by_side(answer, names, baseline), machines.every_row(answer))
    if not answer.contests and len(names) > 1:
        show(Notes(["These machines have no case in common here. Try another branch, or measure them in one run."]))
    elif not answer.contests:
        show(Hint("There is no second machine to compare with.", "run --isa native,sse2"))
    _value_for_money(visit, answer)
    _roofline(visit, answer, baseline)
    if len(names) > 1:
        show(Heading("What differs"), machines.differences([by_name[name] for name in names]))


def _whole_fleet(visit: Visit, scope: Scope, by_model: bool) -> None:
    choose, columns = visit.choices, st.columns(4)
    cpu, gpu = choose.text("CPU", "cpu", "", columns[0]), choose.text("GPU: a name, any or none", "gpu", "", columns[1])
    wanted = MachineFilter(cpu, gpu, _price(choose.text("Highest price of an hour", "max_price", "", columns[2])))
    by_value = choose.one("Order by", "order", ["speed", "value"], where=columns[3]) == "value"
    if not scope.benchmarks:
        if found := visit.ask_in_background(leaders, scope, wanted, by_model, by_value):
            show(Answer(found.headline), Notes(found.notes), machines.leaders(found.rankings))
        return
    answer = visit.ask(fastest, scope, None, None, wanted, by_model)
    if not answer.ranked:
        return show(Notes(answer.notes), Hint("These machines have no time for it.", "run"))
    show(Answer(answer.headline), Notes(answer.notes))
    rankings = {ranking[0].case: ranking for ranking in sorted(answer.rankings, key=len)}
    case = next(reversed(rankings))
    if len(rankings) > 1:
        show(machines.leaders(answer.top(1, by_value)))
        case = choose.one("Case", "case", sorted(rankings), case)
    show_all(machines.one_ranking(rankings[case], by_value))
    _roofline(visit, answer, rankings[case][0].machine)


def _price(text: str) -> float | None:
    try:
        return float(text) if text.strip() else None
    except ValueError:
        raise InputError(f"the highest price must be a number such as 0.5, not {text!r}") from None


def _value_for_money(visit: Visit, answer: Fastest) -> None:
    with_units_first = sorted(answer.rankings, key=lambda ranking: not ranking[0].item_unit)
    priced = {
        rows[0].case: rows for rows in with_units_first if rows[0].ranking == 1 and any(r.per_price for r in rows)
    }
    if priced:
        show(Heading("Value for money"))
        show_all(machines.one_ranking(priced[visit.choices.one("Case", "priced", list(priced))], by_value=True))


def _roofline(visit: Visit, answer: Fastest, usual: str) -> None:
    names = sorted({row.machine for row in answer.ranked if on_a_roofline(row)})
    if not names:
        return
    show(Heading("Roofline"))
    machine = visit.choices.one("Roofline of", "roofline", names, usual, st.columns(3)[0])
    if found := rooflines(visit.database, machine, answer.ranked):
        show(roofline.charts(found), roofline.points(found))
    else:
        show(Hint("This machine's ceilings have not been measured.", "run ceilings"))
