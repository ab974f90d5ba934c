"""The roofline chart."""

from kernelfleet.orchestrator.formats.text import figure, percent
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Chart, Mark
from kernelfleet.orchestrator.services.fastest import Ranked
from kernelfleet.orchestrator.services.roofline import Roofline

#: With more points than this, their names would cover each other.
_MOST_LABELS = 4
CAPTION = (
    "Each point is a float32 case of the table. The vertical line above it ends at the ceiling that limits it, and its "
    "share is its rate divided by that ceiling. The sloping lines are how fast each cache is read; a case that writes, "
    "or that spans two caches, has its ceiling between them."
)


def chart(roofline: Roofline) -> Chart:
    peak, rates = roofline.peak_gflops, roofline.gbytes_per_s
    marks = [_point(row) for row in roofline.points]
    across = [mark["x"] for mark in marks] + [peak / rate for rate in rates.values()]
    left, right = min(across) / 8, max(across) * 2
    for level, rate in rates.items():
        marks += [{"roof": level, "x": x, "y": x * rate} for x in (left, peak / rate)]
        marks.append({"level": f"{level} {rate:.0f} GB/s", "x": left, "y": left * rate})
    marks += [{"roof": "peak", "x": x, "y": peak} for x in (peak / max(rates.values()), right)]
    marks.append({"peak": f"f32 peak {peak:.0f} GFLOP/s", "x": right, "y": peak})
    text = {"type": "text", "color": encodings.INK, "align": "right"}
    layers = [
        ("roof", {"type": "line", "color": encodings.GREY, "strokeWidth": 1.5}, {"detail": {"field": "roof"}}),
        ("level", text | {"dx": -4}, {"text": {"field": "level"}}),
        ("peak", text | {"dy": -9}, {"text": {"field": "peak"}}),
        ("limit", {"type": "rule", "color": encodings.BLUE, "opacity": 0.5}, {"y2": {"field": "limit"}}),
        (
            "case",
            {"type": "point", "filled": True, "size": 60, "color": encodings.BLUE, "opacity": 0.9},
            encodings.tips("case", "variant", "GFLOP/s", "share"),
        ),
    ]
    if len(roofline.points) <= _MOST_LABELS:
        name = text | {"align": "center", "dy": 14, "fontSize": 10, "limit": 170}
        layers.append(("case", name, {"text": {"field": "case"}}))
    encoding = {
        # A label within 25 pixels of the axis's end is moved inwards, or the chart's edge would cut it.
        "x": encodings.amount("x", "FLOP for each byte", log=True, grid=False, labelFlush=25),
        "y": encodings.amount("y", "GFLOP/s", log=True, grid=False),
    }
    encoding["x"]["scale"] |= {"domainMin": left / (right / left) ** 0.25}  # Room for the lines' labels.
    encoding["y"]["scale"]["padding"] = 20
    spec = {
        "encoding": encoding,
        "layer": [
            {"mark": mark, "encoding": layer_encoding} | encodings.only(f"datum.{field}")
            for field, mark, layer_encoding in layers
        ],
    }
    return Chart(marks, spec, 300, title=f"{roofline.machine}, {'all cores' if roofline.is_threaded else 'one core'}")


def _point(row: Ranked) -> Mark:
    gflops, share = row.gflops or 0, row.ceiling_share
    return {
        "x": row.flops_per_byte,
        "y": gflops,
        "limit": gflops / share if share else None,
        "case": row.case,
        "variant": row.variant,
        "GFLOP/s": figure(gflops),
        "share": f"{percent(share)} of {row.ceiling}" if share else "its ceiling has not been measured",
    }
