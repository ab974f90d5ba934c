"""Draw the panels' blocks in Streamlit. Streamlit renders Markdown in most places, so users' text is escaped here."""

from collections.abc import Iterable
from html import escape
from typing import Any
from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from kernelfleet.orchestrator.formats.text import as_text, in_a_sentence, plain
from kernelfleet.orchestrator.panels.blocks import (
    Answer,
    Block,
    Chart,
    Command,
    Folded,
    Heading,
    Hint,
    Line,
    Links,
    Log,
    Notes,
    SideBySide,
    Table,
    View,
)
from kernelfleet.orchestrator.panels.encodings import fitted_to_window
from kernelfleet.workers.system.process import without_log

_MOST_ROWS = 500
_ROW_PIXELS = 35
_ROWS_IN_VIEW = 10
_MOST_LINKS = 8
_HALF_WIDTH = 580
_IS_NARROW = "windowSize()[0] < 640"
#: A longer sentence may not fit in its cell, and so is written out below the table too.
_LONGEST_CELL = 24
STYLE = """<style>
.block-container { padding: 4rem 2.5rem 3rem }
@media (max-width: 640px) { .block-container { padding: 3.5rem .75rem 3rem } }
.log { font-size: .875rem; overflow-wrap: anywhere }
.log pre { white-space: pre-wrap; margin: .3rem 0 0 1rem }
.answer { font-size: 1.15rem; margin: 0; overflow-wrap: anywhere }
.note { font-size: .875rem; margin: 0; opacity: .75; overflow-wrap: anywhere }
.links li { margin: 0; overflow-wrap: anywhere }
.links ul { margin: 0 }
.links a { color: #2B8FCC }
/* Each table has our own download, which holds every row and keeps users' text from becoming a formula. */
[aria-label="Download as CSV"] { display: none !important }
</style>"""


def show(*blocks: Block) -> None:
    show_all(blocks)


def show_all(blocks: Iterable[Block]) -> None:
    for block in blocks:
        match block:
            case Line(text, tone) if text:
                st.html(_element("p", text, "note" if tone == "faint" else ""))
            case Heading(text):
                st.html(_element("h3", text))
            case Answer(text):
                st.html(_element("p", text, "answer"))
            case Notes(lines) if lines:
                st.html("".join(_element("p", line, "note") for line in lines))
            case Folded(summary, lines):
                details = "".join(_element("p", line, "note") for line in lines)
                st.html(f"<details>{_element('summary', summary, 'note')}{details}</details>")
            # Neither text comes from a user, so Markdown in them is safe.
            case Hint(lacking, command):
                st.info(f"{lacking} `kernelfleet {command}` fills this in.")
            case Command(text):
                st.code("\n".join(map(plain, text.splitlines())), None, wrap_lines=True)
            case Log(summary, text):
                lines = "\n".join(escape(plain(line.expandtabs())) for line in text.splitlines())
                st.html(f"<details class='log'>{_element('summary', summary)}<pre>{lines}</pre></details>")
            case Links():
                _links(block)
            case Chart():
                _chart(block)
            case SideBySide(charts, caption):
                row = st.container(horizontal=True)
                for chart in charts:
                    with row.container(width=_HALF_WIDTH if len(charts) > 1 else "stretch"):
                        _chart(chart)
                show(Notes([caption]))
            case Table() if block.rows:
                _table(block)


def warn(lines: Iterable[str]) -> None:
    style = "padding: .7rem 1rem; border-radius: .5rem; background: rgba(230, 159, 0, .2)"
    st.html(f'<div class="warning" style="{style}">{"".join(_element("div", line) for line in lines)}</div>')


def download(label: str, name: str, text: str, where: Any = st, look: str = "secondary") -> None:
    """Draw a download button for a file. ``where`` is the container to draw in, and ``look`` the button's type.

    The file's text is made in advance, because a file that is made on a click is lost if the page is drawn again.
    """
    where.download_button(
        label, text, name, key=f"download {label} {name}", on_click="ignore", type=look, icon=":material/download:"
    )


def _element(tag: str, text: str, style: str = "") -> str:
    return f'<{tag} class="{style}">{escape(plain(text))}</{tag}>'


def _address(view: View) -> str:
    return f"./{view.page}?{urlencode(view.choices, doseq=True)}"


def _links(block: Links) -> None:
    items = [
        f'<li><a href="{escape(_address(link.view))}">{escape(plain(link.label))}</a>: {escape(plain(link.text))}</li>'
        for link in block.links[:_MOST_ROWS]
    ]
    first, rest = "".join(items[:_MOST_LINKS]), "".join(items[_MOST_LINKS:])
    more = f"<details><summary>{len(items) - _MOST_LINKS} more</summary><ul>{rest}</ul></details>" if rest else ""
    st.html(f'<div class="links">{_element("b", block.title)}<ul>{first}</ul>{more}</div>')


def _chart(chart: Chart) -> None:
    if chart.title:
        st.html(_element("b", chart.title))
    size = {"height": chart.height, "autosize": {"type": "fit-x", "contains": "padding"}}
    st.vega_lite_chart(pd.DataFrame(chart.marks), fitted_to_window(chart.spec, _IS_NARROW) | size, width="stretch")
    show(Notes([chart.caption] if chart.caption else []))


def _whole(value: object) -> str:
    return f"{value:.0f}" if isinstance(value, float) else str(value)


def _prose(table: Table) -> None:
    """Write out each long sentence once, after the names of the rows that have it."""
    naming = [column for column in table.columns if not (column.form or column.is_prose)][:2]
    names_by_text: dict[str, list[str]] = {}
    for column in (column for column in table.columns if column.is_prose):
        for row in table.rows[:_MOST_ROWS]:
            if len(text := without_log(str(column.of(row) or ""))) > _LONGEST_CELL:
                names_by_text.setdefault(text, []).append(" ".join(plain(one.of(row)) for one in naming).strip())
    lines = [f"{in_a_sentence(names, most=2)}: {text}" for text, names in names_by_text.items()]
    show(Notes(lines[:_ROWS_IN_VIEW]))
    if rest := lines[_ROWS_IN_VIEW:]:
        show(Folded(f"{len(rest):,} more", rest))


def _table(table: Table) -> None:
    """Show a table's first rows, with a button to download all of them.

    Numeric columns sort by value, and are formatted as the CLI formats them.
    """
    cells, titles, forms = {}, {}, {}
    if table.view_of:
        cells["link"] = [_address(table.view_of(row)) for row in table.rows[:_MOST_ROWS]]
        titles["link"] = st.column_config.LinkColumn("", display_text="show", width=50)
    for place, (column, values) in enumerate(table.cells(_MOST_ROWS)):
        name = f"column {place}"  # Titles may repeat.
        titles[name] = st.column_config.Column(plain(column.title))
        cells[name] = values if column.form else list(map(plain, values))
        if column.form:
            # pandas turns a column of integers into floats if a value is missing.
            forms[name] = _whole if column.form is str else column.form
    frame = pd.DataFrame(cells)
    height = _ROW_PIXELS * (min(len(frame), _ROWS_IN_VIEW) + 1) + 3
    st.dataframe(
        frame.style.format(forms, na_rep=""), column_config=titles, hide_index=True, height=height, placeholder=""
    )
    _prose(table)
    is_cut = len(table.rows) > _MOST_ROWS
    label = f"These are the first {_MOST_ROWS} rows. Download all {len(table.rows):,}" if is_cut else "Download CSV"
    download(label, f"{table.name}.csv", "".join(as_text(table.to_download(), "csv")), look="tertiary")
