"""A `Visit` is one drawing of a page. It calls the services, and `follow` redraws it when their answers change."""

from collections.abc import Callable
from typing import Any, TypeVar

import streamlit as st

from kernelfleet.dashboard.analyses import Analysis, analysis_of
from kernelfleet.dashboard.choices import Choices
from kernelfleet.dashboard.drawing import show
from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.panels.blocks import Notes
from kernelfleet.orchestrator.services.database import Database, change_stamp, connect
from kernelfleet.orchestrator.services.projects import EVERY_PROJECT

T = TypeVar("T")
_WHILE_WAITING_SECONDS, _WHILE_IDLE_SECONDS = 0.5, 2


class Visit:
    def __init__(self, database: Database, choices: Choices) -> None:
        self.database, self.choices = database, choices
        self.stamp = change_stamp(database)
        #: For each background analysis that the page used: the analysis, its ``version`` when the page was drawn, and
        #: whether it was still running then.
        self.analyses: list[tuple[Analysis[Any], int, bool]] = []

    def ask(self, service: Callable[..., T], *arguments: object) -> T:
        """Call a service, unless it has answered the same question since the database last changed."""
        analysis = analysis_of(self.database.projects, service, *arguments)
        if analysis.stamp != self.stamp or analysis.answer is None:
            analysis.answer, analysis.stamp = service(self.database, *arguments), self.stamp
        return analysis.answer

    def ask_in_background(self, service: Callable[..., T], *arguments: object) -> T | None:
        """Return a slow service's newest answer, if there is one yet. The page is drawn again when the next arrives."""
        analysis = analysis_of(self.database.projects, service, *arguments)
        version = analysis.version
        analysis.refresh(self.stamp)
        self.analyses.append((analysis, version, analysis.work is not None))
        if analysis.error and not analysis.work:
            show(Notes([analysis.error]))
        return analysis.answer


def _current_stamp() -> str | None:
    try:
        with connect(read_only=True, project=EVERY_PROJECT) as database:
            return change_stamp(database)
    except (InputError, InfrastructureError):
        return None


def follow(visit: Visit | None) -> None:
    """Draw the page again when the database changes, or when a background analysis finishes.

    ``visit`` is None if the database could not be opened. The page is then drawn again as soon as it can be.
    """
    stamp, analyses = (visit.stamp, visit.analyses) if visit else (None, [])
    is_waiting = any(has_more for _, _, has_more in analyses)

    @st.fragment(run_every=_WHILE_WAITING_SECONDS if is_waiting else _WHILE_IDLE_SECONDS)
    def watch() -> None:
        if any(analysis.version != drawn for analysis, drawn, _ in analyses) or _current_stamp() != stamp:
            st.rerun()
        if is_waiting:
            st.caption("Analysing the history. This page will fill in by itself.")

    watch()
