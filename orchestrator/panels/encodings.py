"""Building blocks for Vega-Lite charts: axes, colours, tooltips and layers.

The colours are from Okabe and Ito's and Paul Tol's colour-blind palettes, without any that vanish on white or black.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from kernelfleet.orchestrator.panels.blocks import Spec

BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY, OLIVE, PURPLE, TEAL, SAND = _PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#999999"),
    *("#999933", "#AA4499", "#44AA99", "#DDCC77"),
)
#: For text inside a chart, on either background.
INK = "#808495"
#: The colours that the commonest variants keep from one chart to the next.
_USUAL = {
    GREY: "scalar reference",
    BLUE: "simd no_amx widest fused default",
    ORANGE: "numpy memcpy gguf",
    GREEN: "threads streaming amx_2x2 iter",
    RED: "torch ggml scalar_int cuda_dots",
    SKY: "packed simd128 amx_1x1",
    PINK: "dot8 scalar_float amx_naive cuda",
    OLIVE: "numpy_threads simd128_prefetch amx_fixed",
}
_USUAL_COLOURS = {name: colour for colour, names in _USUAL.items() for name in names.split()}
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right", "triangle-left")
STATUS_COLOURS = {"ok": BLUE, "skipped": GREY, "wrong": RED, "crashed": PURPLE, "timeout": PINK, "lost": ORANGE}
#: The name by which a chart's expressions ask whether the window is a phone's.
_IS_NARROW = "is_narrow"
_BYTES = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B"))


def by_width(narrow: object, wide: object) -> Spec:
    """Return a setting that has one value on a phone, and another in any other window."""
    return {"expr": f"{_IS_NARROW} ? {narrow} : {wide}"}


def _legend(names: Iterable[str]) -> Spec:
    """Return a legend with as many columns as its longest name leaves room for."""
    pixels = 35 + 7 * min(40, max(map(len, names), default=1))
    columns = by_width(max(1, 200 // pixels), max(1, min(6, 560 // pixels)))
    return {
        "orient": "top",
        "title": None,
        "labelLimit": by_width(190, 280),
        "columns": columns,
        "symbolStrokeWidth": 0,
        "rowPadding": 4,
    }


def _in_units(*units: tuple[float, str], digits: int = 4) -> str:
    """Return an axis's label expression that writes a value in the first unit that it reaches, or else in the last."""
    choices = [
        f"datum.value >= {size} ? format(datum.value / {size}, '.{digits}~g') + ' {name}'" for size, name in units[:-1]
    ]
    return " : ".join([*choices, f"format(datum.value, '.{digits}~g') + ' {units[-1][1]}'"])


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """Give each name its usual colour if that is free, and otherwise the first one that is.

    A name is a machine's or a variant's. A variant's may end in its device, as in ``cuda on cuda:1``.
    """
    names = list(dict.fromkeys(names))
    found = dict[str, str]()
    for name in names:
        usual = _USUAL_COLOURS.get(name.partition(" on ")[0])
        if usual and usual not in found.values():
            found[name] = usual
    spare = itertools.chain([colour for colour in _PALETTE if colour not in found.values()], itertools.cycle(_PALETTE))
    return {name: found.get(name) or next(spare) for name in names}


def far_apart(names: Iterable[str]) -> dict[str, str]:
    """Give a few names the colours that are the easiest to tell apart."""
    return dict(zip(names, itertools.cycle((BLUE, ORANGE, GREEN, PURPLE, GREY, RED))))


def coloured(field: str, colours: dict[str, str], shaped: bool = False) -> Spec:
    """Colour the marks by a field. With ``shaped``, names that share a colour get different shapes."""

    def channel(values: Iterable[str]) -> Spec:
        scale = {"domain": list(colours), "range": list(values)}
        return {"field": field, "type": "nominal", "scale": scale, "legend": _legend(colours)}

    return {"color": channel(colours.values())} | ({"shape": channel(_shapes_of(colours))} if shaped else {})


def _shapes_of(colours: dict[str, str]) -> list[str]:
    """Hand out the shapes in turn, but pass over one that a name of the same colour already has."""
    marks: list[tuple[str, str]] = []
    for place, colour in enumerate(colours.values()):
        in_turn = [_SHAPES[(place + step) % len(_SHAPES)] for step in range(len(_SHAPES))]
        marks.append((colour, next((shape for shape in in_turn if (colour, shape) not in marks), in_turn[0])))
    return [shape for _, shape in marks]


def amount(field: str, title: str, log: bool = False, zero: bool = False, **axis: Any) -> Spec:
    """Return the encoding of a numeric axis. With ``zero``, a linear axis includes 0."""
    scale = {"type": "log", "nice": False, "padding": 12} if log else {"zero": zero}
    if log:  # Vega's own labels leave out all but the roundest values, which a short range does not have.
        axis = {"labelExpr": f"format(datum.value, '{axis.get('format', ',.6~g')}')"} | axis
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": scale,
        "axis": {"tickCount": 6, "labelOverlap": "greedy", "labelSeparation": 8} | axis,
    }


def time(field: str, title: str = "time of one call", log: bool = False) -> Spec:
    return amount(field, title, log, labelExpr=_in_units((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns"), digits=6))


def value(field: str, measure: str, unit: str) -> Spec:
    """Return the axis of any measure."""
    if unit == "bytes":
        return amount(field, measure, labelExpr=_in_units(*_BYTES))
    return amount(field, f"{measure} ({unit})" if unit else measure, format=".4~g")


def size(field: str, title: str) -> Spec:
    return amount(field, title, log=True, labelExpr=_in_units(*_BYTES), values=[4**power for power in range(4, 17)])


def category(field: str, order: Iterable[str], title: str | None = None, **axis: Any) -> Spec:
    """Return an axis of names. In a narrow window, a long name down the side takes two lines."""
    in_two = "[slice(datum.label, 0, 22), slice(datum.label, 22)]"
    labels: Spec = {"labelOverlap": False, "labelFlush": False}
    labels |= {"labelLimit": by_width(130, 340), "labelFontSize": by_width(10, 12), "labelLineHeight": 10}
    if not axis.keys() & {"orient", "labelAngle"}:
        labels["labelExpr"] = f"{_IS_NARROW} && length(datum.label) > 22 ? {in_two} : datum.label"
    return {
        "field": field,
        "type": "nominal",
        "title": title,
        "sort": list(dict.fromkeys(order)),
        "axis": labels | axis,
    }


def heading_row(field: str, names: Sequence[str], title: str | None = None) -> Spec:
    """Return an axis of names across the top, slanted if they are many or the window is narrow."""
    angle = by_width(-90, 0 if len(names) <= 4 else -30)
    return category(field, names, title, orient="top", labelAngle=angle, labelLimit=150, labelFontSize=by_width(10, 12))


def fitted_to_window(spec: Spec, is_narrow: str) -> Spec:
    """Make a chart ready to draw, given a Vega expression that says whether the window is narrow."""
    return spec | {"params": [{"name": _IS_NARROW, "expr": is_narrow}]}


def tips(*fields: str) -> Spec:
    return {"tooltip": [{"field": field} for field in fields]}


def only(condition: str) -> Spec:
    """Restrict a layer to the marks for which an expression is true."""
    return {"transform": [{"filter": condition}]}


def shaded_grid(across: Spec, down: Spec, scale: Spec, legend: Spec | None, *tip_fields: str) -> Spec:
    """Return a grid of cells, each coloured by its mark's ``shade`` and showing its ``label``."""
    shade = {"field": "shade", "type": "quantitative", "scale": scale | {"interpolate": "rgb"}, "legend": legend}
    narrow_font = 9 if len(across["sort"]) <= 4 else 0  # More labels would cover each other; a table has the figures.
    layers = [
        {"mark": {"type": "rect", "stroke": "white", "strokeWidth": 0.5}, "encoding": {"color": shade}},
        {
            "mark": {"type": "text", "color": "black", "fontSize": by_width(narrow_font, 11)},
            "encoding": {"text": {"field": "label"}},
        },
    ]
    return {"encoding": {"x": across, "y": down} | tips(*tip_fields), "layer": layers}
