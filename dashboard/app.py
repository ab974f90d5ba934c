"""The script that Streamlit runs for every view."""

import functools
import os
from collections.abc import Callable

import streamlit as st

from kernelfleet.dashboard.views import PAGES
from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.services.database import Database, connect


def _draw(title: str, question: str, view: Callable[[Database], None]) -> None:
    if st.session_state.get("page") != title:  # Pages share the names of their choices, but not the choices.
        st.session_state.clear()
        st.session_state["page"] = title
    st.header(title, anchor=False)
    st.caption(question)
    try:
        with connect(read_only=True) as database:
            view(database)
    except (InputError, InfrastructureError) as error:
        st.warning("There is nothing to show.")
        st.text(str(error))
    st.html('<span class="drawn"></span>')  # Tells a browser's driver that the page is whole.


def _sign_in() -> None:
    if not st.user.get("is_logged_in"):
        st.header("kernelfleet", anchor=False)
        st.button("Sign in", on_click=st.login)
        st.stop()


st.set_page_config("kernelfleet", layout="wide")
st.html("<style>.block-container { padding: 4rem 2.5rem 3rem }</style>")
if os.environ.get("KERNELFLEET_SIGN_IN"):
    _sign_in()
_pages = [st.Page(functools.partial(_draw, *page), title=page[0], url_path=page[0].lower()) for page in PAGES]
st.navigation(_pages, position="top").run()
