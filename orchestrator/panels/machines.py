"""Machines side by side: who is fastest, what that costs, and how they differ."""

import itertools
import math
from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.formats.text import amount, figure, percent, span, times, with_device
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Chart, Column, Notes, Spec, Table
from kernelfleet.orchestrator.services.fastest import FASTEST_VIEW, Fastest, Ranked, remarks_on, unit_bought
from kernelfleet.orchestrator.services.machines import what_differs
from kernelfleet.workers.model.records import Machine

_MOST_CASES, _MOST_COLUMNS = 24, 10


def rankings(answer: Fastest, names: Sequence[str], baseline: str | None) -> Iterator[Block]:
    """Name the fastest machine, and show each machine's best variant on each case."""
    contested = {ranking[0].case for ranking in answer.contests}
    columns = [
        Column("case", "case"),
        Column("machine", "machine"),
        Column("best variant", lambda row: with_device(row.variant, row.device)),
        Column("time", "compared_ns", span),
        Column("speed", "speed", times),
        Column("share", "ceiling_share", percent),
        Column("of the ceiling", "ceiling"),
        Column("per second", lambda row: row.items_per_s if row.item_unit else None, figure),
        Column("per unit of money", "per_price", lambda number: amount(number, "").rstrip()),
        Column("counting", lambda row: unit_bought(row) if row.item_unit or row.per_price else None),
        Column("clock", "placing.timing.clock"),
        Column("branch", "branch"),
        Column("remarks", remarks_on),
    ]
    yield Answer(answer.headline)
    if comparable := [ranking for ranking in answer.contests if ranking[0].speed]:
        yield _heat_map(comparable, names, baseline or "the fastest")
    yield Notes(answer.notes)
    rows = sorted(answer.ranked, key=lambda row: row.case not in contested)
    yield Table("fastest", rows, columns, download=list(map(FASTEST_VIEW, rows)))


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
    legend: Spec = {"title": None, "values": [-reach, 0, reach], "gradientLength": min(120, 24 * len(shown))}
    legend["labelExpr"] = "datum.value < 0 ? '1/' + pow(2, -datum.value) : pow(2, datum.value) + '×'"
    across = encodings.category(
        "machine", names, orient="top", labelAngle=0 if len(names) <= 4 else -30, labelLimit=130
    )
    down = encodings.category("case", sorted(ranking[0].case for ranking in shown))
    caption = f"Each machine's speed over that of {baseline}, with its best variant. Blue is faster; orange is slower."
    if len(contests) > len(shown):
        caption += f" These {len(shown)} cases of {len(contests):,} are those of each benchmark that differ most."
    spec = encodings.shaded_grid(across, down, scale, legend, "case", "machine", "variant", "time")
    return Chart(cells, spec, 24 * len(shown), caption=caption)


def value_for_money(ranking: Sequence[Ranked]) -> Iterator[Block]:
    """Show how much of one case's work a unit of money buys on each machine that has a price."""
    priced = sorted(ranking, key=lambda row: -(row.per_price or 0))
    bars = [{"machine": row.machine, "bought": row.per_price, "price of an hour": row.price_per_hour} for row in priced]
    best, unit = priced[0], unit_bought(priced[0])
    encoding = {
        "x": encodings.amount("bought", f"{unit} per unit of money", zero=True, format="~s"),
        "y": encodings.category("machine", (row.machine for row in priced)),
    }
    encoding |= encodings.tips("machine", "price of an hour")
    most = amount(best.per_price or 0, unit)
    yield Answer(f"On {best.case}, {best.machine} is the best value: {most} per unit of money.")
    yield Chart(bars, {"mark": {"type": "bar", "color": encodings.BLUE}, "encoding": encoding}, 26 * len(bars))


def differences(machines: Sequence[Machine]) -> Block:
    facts = what_differs(machines)
    if not facts:
        return Notes(["Nothing differs in their hardware or environment."])
    values = {(row["fact"], row["machine"]): row["value"] for row in facts}

    def column_of(name: str) -> Column:
        return Column(name, lambda fact: values[fact, name])

    columns = [Column("fact", str), *(column_of(machine.name) for machine in machines)]
    return Table("differences", list(dict.fromkeys(row["fact"] for row in facts)), columns, facts)
