"""The roofline chart, and the table of its points."""

from collections.abc import Sequence

from kernelfleet.orchestrator.formats.text import figure, percent
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Chart, Column, Mark, SideBySide, Table
from kernelfleet.orchestrator.services.fastest import Ranked
from kernelfleet.orchestrator.services.roofline import Roofline

_CAPTION = (
    "Each point is a float32 case, and its vertical line ends at the ceiling that limits it. The sloping lines are how "
    "fast each cache is read; a case that writes, or that spans two caches, has its ceiling between them. The peak "
    "follows the clock speed, so a case that ran at another speed has its ceiling a little off the flat line."
)


def charts(rooflines: Sequence[Roofline]) -> SideBySide:
    return SideBySide(list(map(_chart, rooflines)), _CAPTION)


def points(rooflines: Sequence[Roofline]) -> Table:
    """List each point with its own ceiling, so that its share is the one figure divided by the other."""
    rows = [row for roofline in rooflines for row in roofline.points]
    several = len({row.machine for row in rows}) > 1
    columns = [
        Column("machine", lambda row: row.machine if several else None),
        Column("case", "case"),
        Column("FLOP for each byte", "flops_per_byte", figure),
        Column("GFLOP/s", "gflops", figure),
        Column("ceiling, GFLOP/s", _limit_of, figure),
        Column("share", "ceiling_share", percent),
        Column("limited by", "ceiling"),
        Column("GHz", "cpu_ghz", "{:.2f}".format),
    ]
    return Table("roofline", rows, columns)


def _limit_of(row: Ranked) -> float | None:
    return row.gflops / row.ceiling_share if row.gflops and row.ceiling_share else None


def _chart(roofline: Roofline) -> Chart:
    peak, rates = roofline.peak_gflops, roofline.gbytes_per_s
    marks = [_point(row) for row in roofline.points]
    across = [mark["x"] for mark in marks] + [peak / rate for rate in rates.values()]
    left, right = min(across) / 2, max(across) * 2
    # The lines are named in a legend, since those of two caches can be a few pixels apart.
    lines = {
        f"f32 peak {peak:.0f} GFLOP/s at {roofline.ghz:.2f} GHz": [(peak / max(rates.values()), peak), (right, peak)]
    }
    lines |= {f"{level} {rate:.0f} GB/s": [(left, left * rate), (peak / rate, peak)] for level, rate in rates.items()}
    marks += [{"roof": name, "x": x, "y": y} for name, ends in lines.items() for x, y in ends]
    shades = (encodings.GREY, encodings.GREEN, encodings.ORANGE, encodings.PURPLE, encodings.RED, encodings.OLIVE)
    roofs = encodings.coloured("roof", dict(zip(lines, shades, strict=False)))
    roofs["color"]["legend"] |= {"symbolStrokeWidth": 3, "symbolType": "stroke"}
    layers = [
        ("roof", {"type": "line", "strokeWidth": 1.5}, roofs),
        ("limit", {"type": "rule", "color": encodings.BLUE, "opacity": 0.5}, {"y2": {"field": "limit"}}),
        (
            "case",
            {"type": "point", "filled": True, "size": 60, "color": encodings.BLUE, "opacity": 0.9},
            encodings.tips("case", "variant", "GFLOP/s", "share"),
        ),
    ]
    encoding = {
        # A label within 25 pixels of the axis's end is moved inwards, or the chart's edge would cut it.
        "x": encodings.amount("x", "FLOP for each byte", log=True, grid=False, labelFlush=25),
        "y": encodings.amount("y", "GFLOP/s", log=True, grid=False),
    }
    spec = {
        "encoding": encoding,
        "layer": [
            {"mark": mark, "encoding": layer_encoding} | encodings.only(f"datum.{field}")
            for field, mark, layer_encoding in layers
        ],
    }
    return Chart(marks, spec, 300, title=f"{roofline.machine}, {'all cores' if roofline.is_threaded else 'one core'}")


def _point(row: Ranked) -> Mark:
    gflops, limit = row.gflops or 0, _limit_of(row)
    return {
        "x": row.flops_per_byte,
        "y": gflops,
        "limit": limit,
        "case": row.case,
        "variant": row.variant,
        "GFLOP/s": f"{figure(gflops)} of {figure(limit)}" if limit else figure(gflops),
        "share": f"{percent(gflops / limit)} of {row.ceiling}" if limit else "its ceiling has not been measured",
    }
