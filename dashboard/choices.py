"""A page's input widgets, with their values kept in the URL so that a copied link or Back shows the same view.

A choice that the visitor has not made stays at its default, which may move on as results arrive.
"""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode

import streamlit as st

T = TypeVar("T")
Query = dict[str, list[str]]


@dataclass
class _Memory:
    """What a browser tab keeps from one drawing of a page to the next."""

    page: str
    #: The choices that the visitor made, or that came in the link.
    made: Query
    #: The query that the browser last sent, and the one that its address bar shows.
    received: Query
    shown: Query = field(default_factory=dict)
    #: Whether the page is being drawn again because the visitor changed a widget.
    has_just_chosen: bool = False


class Choices:
    """Draws one page's widgets, and returns their values.

    In each method, ``key`` is the name of the choice in the URL's query, and ``where`` is the Streamlit container to
    draw the widget in.
    """

    def __init__(self, page: str) -> None:
        query = {key: st.query_params.get_all(key) for key in st.query_params}
        memory: _Memory | None = st.session_state.get("choices")
        if memory is None or memory.page != page or query not in (memory.received, memory.shown):
            memory = st.session_state["choices"] = _Memory(page, dict(query), query)
        memory.received = query
        self._memory = memory
        self._drawn = Query()
        #: A message for each value in the link that is not among its widget's options.
        self.warnings: list[str] = []

    def made(self, key: str) -> str | None:
        """Return what the visitor or the link chose, before its widget is drawn."""
        return next(iter(self._memory.made.get(key, [])), None)

    def keep(self, key: str) -> None:
        """Keep a choice in the URL, though its widget cannot be drawn yet."""
        if key in self._memory.made:
            self._drawn[key] = self._memory.made[key]

    def one(
        self,
        label: str,
        key: str,
        options: Sequence[T],
        default: T | None = None,
        where: Any = st,
        describe: Callable[[T], str] = str,
    ) -> T:
        by_text = {str(option): option for option in options}
        usual = str(default) if str(default) in by_text else next(iter(by_text))
        [text] = self._known(label, key, list(by_text))[:1] or [usual]
        where.selectbox(label, by_text, format_func=lambda name: describe(by_text[name]), **self._bound(key, text))
        return by_text[text]

    def several(
        self,
        label: str,
        key: str,
        options: Sequence[str],
        default: Sequence[str],
        most: int,
        where: Any = st,
        unchosen: str | None = None,
    ) -> list[str]:
        # A list that the visitor has cleared is kept as [""], to tell it from one that is still at its default.
        is_emptied = self._memory.made.get(key) == [""]
        names = [] if is_emptied else (self._known(label, key, options) or list(default))[:most]
        where.multiselect(label, options, max_selections=most, placeholder=unchosen, **self._bound(key, names))
        return names

    def text(self, label: str, key: str, default: str, where: Any = st) -> str:
        text = (self.made(key) or default)[:100]
        where.text_input(label, max_chars=100, **self._bound(key, text))
        return text

    def one_or_typed(
        self, label: str, key: str, offered: dict[str, str], default: str | None, where: Any = st
    ) -> str | None:
        """Offer some values, each with its description, and take any other that is typed. The caller checks it."""
        text = self.made(key) or default
        options = {text: text} | offered if text and text not in offered else offered
        where.selectbox(
            label,
            options,
            None,
            lambda name: options.get(name, name),
            accept_new_options=True,
            placeholder="Choose or type one",
            **self._bound(key, text),
        )
        return text

    def _known(self, label: str, key: str, options: Sequence[str]) -> list[str]:
        """Return the chosen values that are among ``options``.

        Any other value gets a warning that the link is out of date. But if the visitor has just changed another
        widget, and so changed the options, the choice is silently reset.
        """
        asked = list(dict.fromkeys(self._memory.made.get(key, [])))
        if unknown := [text for text in asked if text not in options]:
            if self._memory.has_just_chosen:
                del self._memory.made[key]
            else:
                self.warnings.append(f"The link asks for {', '.join(unknown)} under “{label}”, which is not there.")
        return [text for text in asked if text in options]

    def _bound(self, key: str, value: str | list[str] | None) -> dict[str, Any]:
        """Set a widget's value, and return the widget's keyword arguments that record the visitor's changes."""
        widget, memory = f"{self._memory.page}: {key}", self._memory

        def remember() -> None:
            memory.made[key], memory.has_just_chosen = _as_texts(st.session_state[widget]), True

        st.session_state[widget] = value
        if value is not None:
            self._drawn[key] = _as_texts(value)
        return {"key": widget, "on_change": remember}

    def put_in_url(self) -> None:
        """Write every choice to the address bar. Only a change by the visitor adds a step for Back to undo."""
        memory = self._memory
        if memory.has_just_chosen:
            st.query_params.from_dict(self._drawn)
            memory.received = self._drawn
        elif self._drawn:
            # Streamlit can only add a history entry, so a script replaces the current one. The random comment makes
            # the script differ each time; otherwise it would not be run again.
            address = json.dumps(f"?{urlencode(self._drawn, doseq=True)}")
            script = f"<script>history.replaceState(history.state, '', {address}) // {uuid.uuid4()}</script>"
            st.html(script, unsafe_allow_javascript=True)
        memory.shown, memory.has_just_chosen = self._drawn, False


def _as_texts(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or [""]
