"""The script that Streamlit runs for every view."""

import functools
import os
from collections.abc import Callable

import streamlit as st

from kernelfleet.dashboard import drawing
from kernelfleet.dashboard.choices import Choices
from kernelfleet.dashboard.views import PAGES
from kernelfleet.dashboard.visit import Visit, follow
from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.services import projects
from kernelfleet.orchestrator.services.database import Database, connect


def _choose_project(database: Database, choices: Choices) -> None:
    """Offer a choice only if there are several. It lasts from one page to the next."""
    names = projects.names(database)
    if len(names) > 1:
        usual = st.session_state.get("project") or projects.chosen_name() or projects.last_measured(database)
        name = st.session_state["project"] = choices.one("Project", "project", names, usual, st.columns(4)[0])
        database.projects = (name, "")


def _draw(title: str, question: str, view: Callable[[Visit], None]) -> None:
    st.header(title, anchor=False)
    st.caption(question)
    notices, body = st.container(), st.container()
    choices = Choices(title)
    visit = None
    with body:
        try:
            with connect(read_only=True, project=projects.EVERY_PROJECT) as database:
                _choose_project(database, choices)
                visit = Visit(database, choices)
                view(visit)
        except (InputError, InfrastructureError) as error:
            drawing.warn([f"There is nothing to show: {error}"])
    with notices:
        follow(visit)
        if choices.warnings:
            drawing.warn([*choices.warnings, "This page shows what is there in its place."])
    choices.put_in_url()
    st.html('<span class="drawn"></span>')  # Tells browser automation that the page has finished drawing.


def _sign_in() -> None:
    if not st.user.get("is_logged_in"):
        st.header("kernelfleet", anchor=False)
        st.button("Sign in", on_click=st.login)
        st.stop()


st.set_page_config("kernelfleet", layout="wide")
st.html(drawing.STYLE)
if os.environ.get("KERNELFLEET_SIGN_IN"):
    _sign_in()
_pages = [st.Page(functools.partial(_draw, *page), title=page[0], url_path=page[0].lower()) for page in PAGES]
st.navigation(_pages, position="top").run()
