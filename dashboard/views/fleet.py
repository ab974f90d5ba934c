"""The Fleet page: what needs attention, and then a list of every machine."""

import streamlit as st

from kernelfleet.dashboard.drawing import show, show_all
from kernelfleet.dashboard.visit import Visit
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.panels import fleet
from kernelfleet.orchestrator.panels.blocks import Heading, Hint
from kernelfleet.orchestrator.services.ceilings import list_ceilings
from kernelfleet.orchestrator.services.machines import list_machines, of_unknown_hardware
from kernelfleet.orchestrator.services.missing_hosts import missing_hosts
from kernelfleet.orchestrator.services.outliers import outliers
from kernelfleet.orchestrator.services.regressions import regressions


def view(visit: Visit) -> None:
    machines = visit.ask(list_machines)
    if not machines:
        return show(Hint("No machine has been measured.", "run"))
    findings, sick = visit.ask_in_background(regressions, Scope()), visit.ask_in_background(outliers, Scope())
    state = fleet.Fleet(machines, visit.ask(missing_hosts), findings, sick)
    show_all(fleet.attention(state))
    if state.slow_hosts:
        show(Heading("Sick hosts"), fleet.sick_hosts(state))
        by_name = {row["machine"]: row for row in state.slow_hosts}
        show_all(
            fleet.against_its_twins(
                by_name[visit.choices.one("Sick host", "host", list(by_name), where=st.columns(3)[0])]
            )
        )
    elif sick is None:
        visit.choices.keep("host")
    ceilings = visit.ask_in_background(list_ceilings)
    show(Heading("Machines"), *fleet.inventory(state, ceilings or [], visit.ask(of_unknown_hardware)))
    if ceilings == []:
        show(Hint("No ceiling has been measured.", "run ceilings"))
