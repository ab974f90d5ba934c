"""The Dispatch page: machines' dispatch tables side by side, one in full, and what each would pick for a request."""

import re

import streamlit as st

from kernelfleet.dashboard.drawing import download, show, show_all, warn
from kernelfleet.dashboard.visit import Visit
from kernelfleet.kernels.dispatch import FittedPolicy, Op
from kernelfleet.kernels.dispatch.request import AXES
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.sizes import parse_shape, parse_size
from kernelfleet.orchestrator.panels import dispatch, variant_tables
from kernelfleet.orchestrator.panels.blocks import Answer, Heading, Hint, Notes
from kernelfleet.orchestrator.services import policies, what_if
from kernelfleet.orchestrator.services import variant_tables as own_tables
from kernelfleet.orchestrator.services.machines import a_few_of, list_machines
from kernelfleet.orchestrator.services.policies import ExportedPolicy
from kernelfleet.orchestrator.services.policy_comparison import PolicyComparison, compare_policies
from kernelfleet.workers.model.records import Machine

_BUILT_IN = "the built-in ops"
_USUAL_MACHINES, _MOST_MACHINES = 4, 6


def view(visit: Visit) -> None:
    measured, with_tables = visit.ask(policies.measured_machines), visit.ask(own_tables.dispatchable)
    by_name = {machine.name: machine for machine, _ in visit.ask(list_machines)}
    left, right = st.columns([1, 3])
    usual = _BUILT_IN if measured or not with_tables else next(iter(with_tables))
    benchmark = visit.choices.one("A table for", "benchmark", [_BUILT_IN, *with_tables], usual, left)
    offered = with_tables.get(benchmark) or measured or list(by_name)
    if not offered:
        return show(Hint("No machine has been measured.", "run dispatch"))
    usual_names = a_few_of([by_name[name] for name in offered], _USUAL_MACHINES)
    names = visit.choices.several("Machines", "machine", offered, usual_names, _MOST_MACHINES, right)
    if not names:
        return show(Answer("Choose a machine."))
    if benchmark != _BUILT_IN:
        return _own_table(visit, benchmark, names)
    fitted = []
    if measured:
        comparison = visit.ask(compare_policies, names)
        fitted = [machine.fitted for machine in comparison.machines]
        _built_in(visit, comparison)
    else:
        show(Hint("No machine has measured its choices, so only the static policy can answer.", "run dispatch"))
    show(Heading("What if"))
    _what_if(visit, [by_name[name] for name in names], fitted)


def _built_in(visit: Visit, comparison: PolicyComparison) -> None:
    if not comparison.machines:
        return show(Notes(comparison.notes), Hint("There are too few results to fit a table.", "run dispatch"))
    inputs = "cpu"
    if any(machine.has_gpu for machine in comparison.machines):
        inputs = visit.choices.one("The maps' inputs are on the", "inputs", ["cpu", "gpu"], where=st.columns(4)[0])
    show_all(dispatch.across_machines(comparison, inputs))
    show(Heading("One machine in full"))
    by_name = {machine.name: machine for machine in comparison.machines}
    machine = by_name[visit.choices.one("Machine", "detail", list(by_name), where=st.columns(3)[0])]
    _downloads(machine.name, *(policies.export_policy(machine, as_header) for as_header in (False, True)))
    show_all(dispatch.one_machine(machine, inputs))


def _own_table(visit: Visit, benchmark: str, names: list[str]) -> None:
    """Show the dispatch tables that pick among one benchmark's variants, as opposed to those of the built-in ops."""
    report = visit.ask(own_tables.report, benchmark, names)
    show(*variant_tables.tables(report.scores, report.cases), Notes(report.notes))
    fitted = list(dict.fromkeys(row["machine"] for row in report.scores))
    name = visit.choices.one("Download the table of", "detail", fitted, where=st.columns(3)[0])
    table, _ = visit.ask(own_tables.fit_table, benchmark, name)
    as_json, as_header = own_tables.export_table(table, False), None
    try:
        table, notes = visit.ask(own_tables.fit_table, benchmark, name, None, own_tables.Eligible(from_c=True))
        as_header = own_tables.export_table(table, True)
        show(Notes(notes))
    except InputError as error:
        show(Notes([f"There is no C header: {error}"]))
    _downloads(f"{benchmark} {name}", as_json, as_header)


def _downloads(name: str, as_json: ExportedPolicy, as_header: ExportedPolicy | None) -> None:
    if as_json.warnings:
        warn(f"warning: {warning}" for warning in as_json.warnings)
    stem = re.sub(r"[^\w+-]+", "-", f"dispatch {name}").strip("-")[:100]
    beside = st.container(horizontal=True)
    download("Download JSON", f"{stem}.json", as_json.text, beside)
    if as_header:
        download("Download C header", f"{stem}.h", as_header.text, beside)


def _what_if(visit: Visit, machines: list[Machine], fitted: list[FittedPolicy]) -> None:
    first, second, third = st.columns(3)
    op = visit.choices.one("Op", "op", [op.name.lower() for op in Op], where=first)
    if axes := AXES.get(Op.parse(op)):
        usual = "32,4096,4096" if op == "matmul" else "32,1,2048,128"
        text = visit.choices.text(f"Shape ({', '.join(axes)})", f"{op}_shape", usual, second)
    else:
        text = visit.choices.text("Size", "size", "4 MiB", second)
    where = visit.choices.one("The inputs are", "where", what_if.PLACES, where=third)
    try:
        size, shape = (None, parse_shape(text)) if axes else (parse_size("the size", text), None)
        request = what_if.request_from(op, size, shape, where)
    except InputError as error:
        return warn([str(error)])
    show(dispatch.picks(what_if.picks_of_each(request, machines, fitted)))
