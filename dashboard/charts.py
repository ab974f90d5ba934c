"""Vega-Lite pieces. The colours are Okabe and Ito's, then Paul Tol's, less those that vanish on white or on black."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
import streamlit as st

Spec = dict[str, Any]
#: One mark of a chart, or one line of a table. Its fields are whatever the drawing names.
Datum = dict[str, Any]
BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY, OLIVE, PURPLE, TEAL, SAND = _PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#999999"),
    *("#999933", "#AA4499", "#44AA99", "#DDCC77"),
)
#: The built-in variants, so that no two of one benchmark share a colour.
_OWN = {
    GREY: "scalar reference",
    BLUE: "simd no_amx widest fused default",
    ORANGE: "numpy memcpy gguf",
    GREEN: "threads streaming amx_2x2 iter",
    RED: "torch ggml scalar_int cuda_dots",
    SKY: "packed simd128 amx_1x1",
    PINK: "dot8 scalar_float amx_naive cuda",
    OLIVE: "numpy_threads simd128_prefetch amx_fixed",
    PURPLE: "cublas_tf32",
}
_COLOURS = {name: colour for colour, names in _OWN.items() for name in names.split()}
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right", "triangle-left")
STATUS_COLOURS = {"ok": BLUE, "skipped": GREY, "wrong": RED, "crashed": PURPLE, "timeout": PINK, "lost": ORANGE}
#: A time in nanoseconds, as an axis's label.
AS_TIME = (
    " : ".join(
        f"datum.value >= {least} ? format(datum.value / {least or 1}, '.4~g') + ' {unit}'"
        for least, unit in ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (0, "ns"))
    )
    + " : ''"
)
_LEGEND = {"orient": "top", "title": None, "labelLimit": 260, "columns": 8}


def colour_of(variant: str) -> str:
    return _COLOURS.get(variant) or _PALETTE[zlib.crc32(variant.encode()) % len(_PALETTE)]


def coloured(field: str, names: Iterable[str], colours: Iterable[str] | None = None, shaped: bool = True) -> Spec:
    """Colour a field by name, or with the given colours in order. Shapes tell apart any two that share a colour."""
    domain = list(dict.fromkeys(names))
    palette = list(map(colour_of, domain) if colours is None else colours)
    encoding = {
        "color": {"field": field, "type": "nominal", "scale": {"domain": domain, "range": palette}, "legend": _LEGEND}
    }
    shapes = {"field": field, "type": "nominal", "scale": {"domain": domain, "range": _SHAPES}, "legend": _LEGEND}
    return encoding | ({"shape": shapes} if shaped else {})


def in_order(field: str, names: Iterable[str]) -> Spec:
    return coloured(field, names, _PALETTE)


def amount(field: str, title: str, log: bool = False, zero: bool = False, **axis: Any) -> Spec:
    scale = {"type": "log", "nice": False, "padding": 12} if log else {"zero": zero}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": {"tickCount": 6} | axis}


def time(field: str, title: str = "time of one call", log: bool = False) -> Spec:
    return amount(field, title, log, labelExpr=AS_TIME)


def category(field: str, order: Iterable[str], title: str | None = None, **axis: Any) -> Spec:
    labels = {"labelLimit": 420, "labelOverlap": False, "labelFlush": False} | axis
    return {"field": field, "type": "nominal", "title": title, "sort": list(dict.fromkeys(order)), "axis": labels}


def tips(*fields: str) -> Spec:
    return {"tooltip": [{"field": field} for field in fields]}


def draw(rows: Sequence[Mapping[str, object]], spec: Spec, height: int, where: Any = st) -> None:
    """Draw a chart. ``height`` is of the plot alone, so that no legend or label can squeeze it."""
    frame = pd.DataFrame([{name: v for name, v in row.items() if not isinstance(v, dict | list)} for row in rows])
    sized = {"height": height, "autosize": {"type": "fit-x", "contains": "padding"}} | spec
    where.vega_lite_chart(frame, sized, width="stretch")
