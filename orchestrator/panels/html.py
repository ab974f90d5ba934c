"""Write blocks as one HTML file that needs no server, network or script. The charts are SVG."""

from collections.abc import Iterator, Sequence
from html import escape

import vl_convert

from kernelfleet.orchestrator.formats.text import count, plain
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
)
from kernelfleet.orchestrator.panels.encodings import fitted_to_window

_MOST_ROWS = 2_000
_WIDTH = 1040
_HALF_WIDTH = 510
_NARROW_WIDTH = 360
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>kernelfleet report</title>
<style>
body { font: 16px/1.45 system-ui, sans-serif; color: #222; background: white; max-width: 1060px; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
h4 { margin: 1rem 0 0 }
.answer { font-size: 1.15rem }
.note { color: #555; font-size: .9rem; margin: .3rem 0 }
figure { margin: 1rem 0 }
svg { max-width: 100%; height: auto; overflow: visible }
.beside { display: flex; flex-wrap: wrap; gap: 0 1rem }
.rows { max-height: 40rem; overflow: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-size: .85rem; width: 100% }
th { position: sticky; top: 0; background: #f3f4f6; text-align: left }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #e5e5e5 }
td { vertical-align: top }
th { overflow-wrap: normal }
.number { text-align: right; font-variant-numeric: tabular-nums }
td.number { white-space: nowrap }
pre { background: #f3f4f6; padding: .7rem; white-space: pre-wrap }
/* In a narrow window each row becomes a list, with a column's title before each value. */
@media (max-width: 700px) {
  table, tbody, tr, td { display: block }
  tr:first-child, td:empty { display: none }
  tr { padding: .4rem 0; border-bottom: 1px solid #ddd }
  td, td.number { padding: 0; border: 0; text-align: left; white-space: normal }
  td::before { content: attr(data-title) ": "; color: #555 }
  .wide { display: none }
  .narrow { display: block !important }
}
.narrow { display: none }
@media print { .rows { max-height: none } }
</style>
"""
_CHART_LOOKS = {
    # The labels are laid out now, with Arial's widths. The padding is for a reader who has only a wider font.
    "font": "Arial, Liberation Sans, Helvetica, sans-serif",
    "padding": {"left": 24, "right": 10, "top": 5, "bottom": 5},
    "view": {"stroke": None},
    "axis": {"labelFontSize": 12, "titleFontSize": 12, "titleFontWeight": "normal", "gridColor": "#eee"},
    "axisY": {"titlePadding": 16},
    "legend": {"labelFontSize": 12},
}


def document(subtitle: str, chapters: Sequence[tuple[str, Sequence[Block]]]) -> Iterator[str]:
    yield _HEAD
    yield _element("h1", "kernelfleet report")
    yield _element("p", subtitle, "note")
    for title, blocks in chapters:
        yield _element("h2", title)
        yield from map(_block, blocks)


def _element(tag: str, text: object, style: str = "") -> str:
    """Return an element that holds a text. The text is escaped, so none of it can become markup."""
    opening = f'{tag} class="{style}"' if style else tag
    return f"<{opening}>{escape(plain(text))}</{tag}>\n"


def _block(block: Block) -> str:
    match block:
        case Line(text, tone):
            return _element("p", text, "note" if tone == "faint" else "") if text else ""
        case Heading(text):
            return _element("h3", text)
        case Answer(text):
            return _element("p", text, "answer")
        case Notes(lines):
            return "".join(_element("p", line, "note") for line in lines)
        case Folded(summary, lines):
            return f"<details>{_element('summary', summary, 'note')}{_block(Notes(lines))}</details>\n"
        case Hint(lacking, _):
            return _element("p", lacking, "note")
        case Command(text):
            return f"<pre>{''.join(_element('span', line) for line in text.splitlines())}</pre>\n"
        case Log(summary, text):
            return f"<details>{_element('summary', summary, 'note')}{_block(Command(text))}</details>\n"
        case Links(title, links):
            items = "".join(
                f"<li>{_element('b', link.label + ':')}{_element('span', link.text)}</li>" for link in links
            )
            return f"{_element('h4', title)}<ul>{items}</ul>\n"
        case Chart():
            return _figure(block, _WIDTH)
        case SideBySide(charts, caption):
            figures = "".join(_figure(chart, _HALF_WIDTH if len(charts) > 1 else _WIDTH) for chart in charts)
            return f'<div class="beside">{figures}</div>{_element("p", caption, "note")}'
        case Table():
            return _table(block)


def _figure(chart: Chart, width: int) -> str:
    """Draw a chart twice, since a picture cannot lay itself out again for a phone."""
    wide, narrow = _svg(chart, width, "false"), _svg(chart, _NARROW_WIDTH, "true")
    title = _element("h4", chart.title) if chart.title else ""
    pictures = f'<div class="wide">{wide}</div><div class="narrow">{narrow}</div>'
    return f"<figure>{title}{pictures}{_element('figcaption', chart.caption, 'note')}</figure>\n"


def _svg(chart: Chart, width: int, is_narrow: str) -> str:
    size = {"width": width, "height": chart.height, "autosize": {"type": "fit-x", "contains": "padding"}}
    spec = fitted_to_window(chart.spec, is_narrow) | size
    spec |= {"data": {"values": list(chart.marks)}, "config": _CHART_LOOKS}
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    columns = []
    for column, values in table.cells(_MOST_ROWS):
        style, form = ("number", column.form) if column.form else ("", plain)
        opening = f'<td class="{style}" data-title="{escape(plain(column.title))}">'
        cells = [f"{opening}{escape(plain('' if value is None else form(value)))}</td>\n" for value in values]
        columns.append([_element("th", column.title, style), *cells])
    rows = "".join(f"<tr>{''.join(cells)}</tr>" for cells in zip(*columns, strict=True))
    left_out = len(table.rows) - _MOST_ROWS
    note = _element("p", f"{count(left_out, 'further row')} left out.", "note") if left_out > 0 else ""
    return f'<div class="rows"><table>{rows}</table></div>\n{note}'
