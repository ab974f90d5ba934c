"""Machines side by side: who is fastest, what that costs, and how they differ."""

import itertools
import math
from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.formats.text import amount, figure, percent, plain, span, times, with_device
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Chart, Column, Hint, Mark, Notes, Spec, Table, table
from kernelfleet.orchestrator.services.fastest import FASTEST_VIEW, TOP, Fastest, Ranked, best_value_in_words, by_price
from kernelfleet.orchestrator.services.machines import what_differs
from kernelfleet.workers.model.records import Machine

_MOST_CASES, _MOST_COLUMNS = 24, 10
#: Past `_MOST_POINTS`, a chart keeps one point in each spot. An axis has `_SPOTS` of them for each factor of e.
_MOST_POINTS, _SPOTS = 300, 7
_RANK, _MACHINE = Column("rank", "placing.rank", str), Column("machine", "entrant")
_VARIANT = Column("best variant", lambda row: with_device(row.variant, row.device))
_PER_SECOND = Column("per second", lambda row: row.items_per_s if row.item_unit else None, figure)
_PER_PRICE = Column("per unit of money", "per_price", lambda number: amount(number, "").rstrip())
_SHARE = [Column("share", "ceiling_share", percent), Column("of the ceiling", "ceiling")]
_DETAILS = [
    Column("counting", lambda row: row.unit_bought if row.item_unit or row.per_price else None),
    Column("runs on", "runs_on"),
    Column("settings", "settings"),
    Column("clock", "placing.timing.clock"),
    Column("branch", "branch"),
    Column("remarks", "remarks", is_prose=True),
]


def side_by_side(answer: Fastest, names: Sequence[str], baseline: str | None) -> Iterator[Block]:
    """Name the fastest machine, and show how a few machines compare on the cases that differ most."""
    yield Answer(answer.headline)
    shared = ([row for row in ranking if row.machine in names and row.speed] for ranking in answer.contests)
    if comparable := [rows for rows in shared if len({row.machine for row in rows}) == len(rows) > 1]:
        yield _heat_map(comparable, names, baseline or "the fastest machine")
    yield Notes(answer.notes)


def every_row(answer: Fastest) -> Table:
    contested = {ranking[0].case for ranking in answer.contests}
    rows = sorted(answer.ranked, key=lambda row: row.case not in contested)
    times_and_speeds = [Column("time", "compared_ns", span), Column("speed", "speed", times)]
    columns = [
        Column("case", "case"),
        _MACHINE,
        _VARIANT,
        *times_and_speeds,
        *_SHARE,
        _PER_SECOND,
        _PER_PRICE,
        *_DETAILS,
    ]
    return Table("fastest", rows, columns, download=list(map(FASTEST_VIEW, rows)))


def leaders(rankings: Sequence[Sequence[Ranked]]) -> Table:
    """List the first few machines of each ranking, in few enough columns for a page."""

    def how(row: Ranked) -> str:
        variant = with_device(row.variant, row.device)
        return "; ".join(filter(None, [variant, row.runs_on if row.on_gpu else "", plain(row.settings), row.remarks]))

    firsts = {id(ranking[0]) for ranking in rankings}
    columns = [
        Column("case", lambda row: row.case if id(row) in firsts else ""),
        Column("rank", lambda row: f"{row.placing.rank:,} of {row.ranked:,}", str),
        _MACHINE,
        Column("result", "pace", str),
        Column("speed", "speed", times),
        Column("share of its ceiling", lambda row: row.ceiling_share and f"{percent(row.ceiling_share)} {row.ceiling}"),
        Column("per unit of money", lambda row: row.per_price and amount(row.per_price, row.unit_bought), str),
        Column("how", how),
    ]
    rows = [row for ranking in rankings for row in ranking]
    return Table("leaders", rows, columns, download=list(map(FASTEST_VIEW, rows)))


def one_ranking(ranking: Sequence[Ranked], by_value: bool) -> Iterator[Block]:
    """Show the first machines of one case among many, and every machine's speed against its price."""
    priced, unit = by_price(ranking), ranking[0].item_unit
    if priced:
        yield Answer(best_value_in_words(ranking))
    rows = (priced if by_value and priced else ranking)[:TOP]
    order = f"best values of {len(priced):,} with a price" if by_value and priced else f"fastest of {len(ranking):,}"
    bars = [{"machine": row.entrant, "runs on": _kind_of(row), "result": row.pace, "x": _speed_of(row)} for row in rows]
    across = encodings.amount("x", f"{unit or 'calls'}/s", zero=True, format="~s")
    if by_value and priced:
        bars = [bar | {"x": row.per_price} for bar, row in zip(bars, rows, strict=True)]
        across["title"] = f"{rows[0].unit_bought} per unit of money"
    encoding = {"x": across, "y": encodings.category("machine", (row.entrant for row in rows))}
    encoding |= _by_kind(rows) | encodings.tips("machine", "result")
    yield Chart(bars, {"mark": "bar", "encoding": encoding}, 26 * len(bars), title=f"The {len(rows)} {order}")
    figures = [
        _PER_SECOND,
        Column("time", "compared_ns", span),
        Column("price", "price_per_hour", "{:g}".format),
        _PER_PRICE,
    ]
    columns = [_RANK, _MACHINE, *figures, *_DETAILS[1:3], _VARIANT, *_SHARE, *_DETAILS[3:]]
    yield Table("top ten", rows, columns, download=list(map(FASTEST_VIEW, rows)))
    if len(priced) > 1:
        yield _against_price(priced)
    elif not priced:
        yield Hint("None of these machines has a price.", "import prices.csv")


def _speed_of(row: Ranked) -> float:
    return (row.item_unit and row.items_per_s) or 1e9 / row.compared_ns


def _kind_of(row: Ranked) -> str:
    return "GPU" if row.on_gpu else "CPU"


def _by_kind(rows: Sequence[Ranked]) -> Spec:
    kinds, colours = set(map(_kind_of, rows)), {"CPU": encodings.BLUE, "GPU": encodings.ORANGE}
    return encodings.coloured("runs on", {kind: colour for kind, colour in colours.items() if kind in kinds})


def _against_price(priced: Sequence[Ranked]) -> Chart:
    marks, fastest_so_far = list[Mark](), 0.0
    for row in sorted(priced, key=lambda row: (row.price_per_hour, row.compared_ns)):
        mark = {"machine": row.entrant, "price": row.price_per_hour, "y": _speed_of(row), "result": row.pace}
        marks.append(mark | {"runs on": _kind_of(row), "is_unbeaten": _speed_of(row) > fastest_so_far})
        fastest_so_far = max(fastest_so_far, _speed_of(row))
    # A browser takes a second to draw a few thousand points, most of which would be hidden under others.
    spots = {(round(_SPOTS * math.log(m["price"])), round(_SPOTS * math.log(m["y"])), m["runs on"]): m for m in marks}
    shown = [mark for mark in marks if mark["is_unbeaten"]] + [m for m in spots.values() if not m["is_unbeaten"]]
    encoding = {
        "x": encodings.amount("price", "price of an hour", log=True, grid=False, format="~g"),
        "y": encodings.amount("y", f"{priced[0].item_unit or 'calls'}/s", log=True, grid=False, format="~s"),
    }
    line = {"type": "line", "color": encodings.GREY, "interpolate": "step-after"}
    points = {"type": "point", "filled": True, "size": 30, "opacity": 0.7}
    layers = [
        {"mark": line} | encodings.only("datum.is_unbeaten"),
        {"mark": points, "encoding": _by_kind(priced) | encodings.tips("machine", "result", "price")},
    ]
    caption = "Each point is a machine. The line is the most speed that each price buys."
    if len(marks) > _MOST_POINTS:
        marks, caption = shown, f"{caption} One point stands for machines that are within about 15% in both."
    return Chart(marks, {"encoding": encoding, "layer": layers}, 300, "Speed against price", caption)


def _most_telling(contests: Sequence[Sequence[Ranked]]) -> list[Sequence[Ranked]]:
    """Pick the cases on which the machines differ most, taking from each benchmark in turn so that all appear.

    Each of ``contests`` is one case's rows, with a row for each machine and the fastest first.
    """
    by_benchmark: dict[str, list[Sequence[Ranked]]] = {}
    for ranking in sorted(contests, key=lambda ranking: ranking[0].compared_ns / ranking[-1].compared_ns):
        by_benchmark.setdefault(ranking[0].benchmark, []).append(ranking)
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*by_benchmark.values()))
    return [ranking for ranking in in_turns if ranking][:_MOST_CASES]


def _heat_map(contests: Sequence[Sequence[Ranked]], names: Sequence[str], baseline: str) -> Chart:
    shown = _most_telling(contests)
    present = {row.machine for ranking in shown for row in ranking}
    names = [name for name in names if name in present][:_MOST_COLUMNS]
    cells = [
        {
            "case": row.case,
            "machine": row.machine,
            "variant": with_device(row.variant, row.device),
            "time": span(row.compared_ns),
            "label": times(speed),
            "shade": math.log2(speed),
        }
        for ranking in shown
        for row in ranking
        if (speed := row.speed) and row.machine in names
    ]
    reach = max([1, *(math.ceil(abs(math.log2(row.speed or 1))) for ranking in shown for row in ranking)])
    scale = {"domain": [-reach, 0, reach], "range": ["#E8833A", "#F2F2F2", "#3D9BDB"]}
    legend: Spec = {"title": None, "values": [-reach, 0, reach]}
    legend |= {"orient": "bottom", "gradientLength": 120}
    legend["labelExpr"] = "datum.value < 0 ? '1/' + pow(2, -datum.value) : pow(2, datum.value) + '×'"
    across = encodings.heading_row("machine", names)
    down = encodings.category("case", sorted(ranking[0].case for ranking in shown))
    caption = f"Each machine's speed over that of {baseline}, with its best variant. Blue is faster; orange is slower."
    if len(contests) > len(shown):
        caption += f" These {len(shown)} cases of {len(contests):,} are those of each benchmark that differ most."
    spec = encodings.shaded_grid(across, down, scale, legend, "case", "machine", "variant", "time")
    return Chart(cells, spec, 24 * len(shown), caption=caption)


def differences(machines: Sequence[Machine], in_rows: bool = False) -> Block:
    """Give each machine a column, or with ``in_rows`` list the machines that have each value, which is narrower."""
    facts = what_differs(machines)
    if not facts:
        return Notes(["Nothing differs in their hardware or environment."])
    if in_rows:
        having: dict[tuple[str, str], list[str]] = {}
        for row in facts:
            having.setdefault((row["fact"], row["value"] or "none"), []).append(row["machine"])
        return table(([*pair, ", ".join(names)] for pair, names in having.items()), "fact", "value", "machines")
    values = {(row["fact"], row["machine"]): row["value"] for row in facts}

    def column_of(name: str) -> Column:
        return Column(name, lambda fact: values[fact, name])

    columns = [Column("fact", str), *(column_of(machine.name) for machine in machines)]
    return Table("differences", list(dict.fromkeys(row["fact"] for row in facts)), columns, facts)
