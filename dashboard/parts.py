"""What every page is made of. Streamlit renders Markdown in most places, so users' text goes only through these."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any, TypeVar
from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from kernelfleet.dashboard.analyses import Analysis
from kernelfleet.dashboard.charts import Datum
from kernelfleet.orchestrator.formats.text import as_text, plain
from kernelfleet.orchestrator.services.database import Database, change_stamp

T = TypeVar("T")
R = TypeVar("R", bound=Mapping[str, object])
_MOST_SHOWN, _ROW_PIXELS, _ROWS_IN_VIEW = 2_000, 35, 10


def answer(sentence: str) -> None:
    style = "font-size: 1.15rem; margin: 0; overflow-wrap: anywhere"
    st.html(f'<p class="answer" style="{style}">{escape(plain(sentence))}</p>')


def notes(lines: Sequence[str]) -> None:
    """Show the caveats that come with a service's answer."""
    if lines:
        st.text("\n".join(map(plain, lines)))


def section(title: str) -> None:
    st.subheader(title, anchor=False)


def missing(what: str, command: str) -> None:
    """Say what is lacking, and which command measures it. Both are Markdown, so neither may hold users' text."""
    st.info(f"{what} `kernelfleet {command}` fills this in.")


def one(label: str, key: str, options: Sequence[T], default: T | None = None, where: Any = st) -> T:
    """Offer a choice that is kept in the URL."""
    index = options.index(default) if default is not None and default in options else 0
    chosen: T = where.selectbox(label, options, index, key=key, bind="query-params")
    return chosen


def several(
    label: str, key: str, options: Sequence[str], default: Sequence[str], most: int, where: Any = st
) -> list[str]:
    return list(where.multiselect(label, options, default[:most], key=key, max_selections=most, bind="query-params"))


def link(page: str, **choices: Any) -> str:
    return f"./{page}?{urlencode({name: value for name, value in choices.items() if value}, doseq=True)}"


def number(label: str, form: str = "%.3g") -> Any:
    return st.column_config.NumberColumn(label, format=form)


def percent(label: str, step: float = 0.01) -> Any:
    return st.column_config.NumberColumn(label, format="percent", step=step)


def table(
    name: str,
    rows: Sequence[R],
    columns: Mapping[str, Any],
    extra: Callable[[R], Datum] = lambda row: {},
    downloaded: Sequence[Mapping[str, object]] | None = None,
) -> None:
    """Show some columns of the rows, each with its title or form, and offer every field of every row as a download.

    ``extra`` adds or replaces cells for display alone.
    """
    if not rows:
        return
    shown = ({**row, **extra(row)} for row in rows[:_MOST_SHOWN])
    frame = pd.DataFrame(
        [{c: plain(row[c]) if isinstance(row[c], dict | list) else row[c] for c in columns} for row in shown]
    )
    height = _ROW_PIXELS * (min(len(frame), _ROWS_IN_VIEW) + 1) + 3
    st.dataframe(
        frame.dropna(axis=1, how="all"), column_config=dict(columns), hide_index=True, height=height, placeholder=""
    )
    label = f"Download all {len(rows):,} rows" if len(rows) > _MOST_SHOWN else "Download CSV"
    download(label, f"{name}.csv", lambda: "".join(as_text(downloaded or rows, "csv")))


def download(label: str, name: str, text: Callable[[], str], where: Any = st) -> None:
    where.download_button(label, text, name, key=f"download {name}", on_click="ignore")


def keep_fresh(database: Database, *analyses: Analysis[Any]) -> None:
    """Bring some analyses up to date in the background, and draw the page again whenever an answer arrives."""
    stamp = change_stamp(database)
    pending = [work for analysis in analyses if (work := analysis.refresh(stamp))]

    @st.fragment(run_every=0.5)
    def watch() -> None:
        if any(work.done() for work in pending):
            st.rerun()
        st.caption("Analysing the history. This page will fill in by itself.")

    with st.container():
        if pending:
            watch()
