"""Dispatch among the built-in ops: each machine's best variants, and what one machine's table costs on another."""

from collections.abc import Iterator, Sequence

from kernelfleet.kernels.dispatch import Op
from kernelfleet.kernels.dispatch.request import AXES
from kernelfleet.orchestrator.analysis.dispatch.scoring import OpPicks
from kernelfleet.orchestrator.formats.sizes import size_text
from kernelfleet.orchestrator.formats.text import change, span, with_device
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import (
    Answer,
    Block,
    Chart,
    Column,
    Heading,
    Hint,
    Mark,
    Notes,
    SideBySide,
    Table,
)
from kernelfleet.orchestrator.panels.dispatch_scores import (
    ABOUT_SCORES,
    OFFLOADS,
    REGRET_COLUMNS,
    case_table,
    score_table,
)
from kernelfleet.orchestrator.services.policies import headline_of
from kernelfleet.orchestrator.services.policy_comparison import MachinePolicy, PolicyComparison, TransferRow
from kernelfleet.orchestrator.services.what_if import CostRow, MachinePick

#: A cell of the charts that `_maps` draws gets a label only if the best single variant has at least this regret.
_NOTABLE = 0.05
_SIZE_AXIS = "bytes of input"
_ABOUT_SIZES = "A matmul's input is its weights, and attention's is its keys and values."


def across_machines(comparison: PolicyComparison, inputs: str = "cpu") -> Iterator[Block]:
    """Say whether one dispatch table is enough for all the machines, and show the evidence.

    That is each machine's best variants, the cost of using another machine's table, and the crossovers. ``inputs`` says
    where the ops' inputs are on a machine with a GPU: ``cpu`` or ``gpu``.
    """
    machines = comparison.machines
    if comparison.headline:
        yield Answer(comparison.headline)
    if machines[0].scores:
        yield Answer(f"{machines[0].name}: {headline_of(machines[0].scores)}")
    yield Notes(comparison.notes)
    yield _maps(machines, inputs)
    if comparison.headline:
        yield Heading("One machine's table on another")
        yield from _transfers(comparison.transfers)
    if any(machine.crossovers for machine in machines):
        yield Heading("Crossovers")
        yield from _crossovers(machines)


def _line_of(row: OpPicks) -> str:
    return f"{row['op']}, batch {row['batch']}" if Op.parse(row["op"]) in AXES else row["op"]


def _maps(machines: Sequence[MachinePolicy], inputs: str) -> SideBySide:
    """Draw each machine's best variant for each op and size, with the same axes and colours."""
    fitted = [
        [
            row
            for row in machine.choices
            if row["set"] == "fit" and row["inputs"] == (inputs if machine.has_gpu else "cpu")
        ]
        for machine in machines
    ]
    every = sorted((row for rows in fitted for row in rows), key=lambda row: (Op.parse(row["op"]), row["batch"]))
    colours = encodings.coloured("best", encodings.colours_of(sorted(row["best"] for row in every)))
    across = encodings.size("start", _SIZE_AXIS)
    domain = [min(row["bytes"] for row in every) / 2, max(row["bytes"] for row in every) * 2]
    across["axis"]["grid"] = False
    across["scale"] = {"type": "log", "domain": domain}
    lines = list(dict.fromkeys(map(_line_of, every)))
    down = encodings.category("line", lines) | {"scale": {"domain": lines}}
    cell = {"type": "rect", "stroke": "white", "strokeWidth": 0.5}
    label = {"type": "text", "color": "white", "fontWeight": "bold", "fontSize": encodings.by_width(0, 10)}
    layers = [
        {"mark": cell, "encoding": {"x": across, "x2": {"field": "end"}} | colours},
        {"mark": label, "encoding": {"x": across | {"field": "middle"}, "text": {"field": "label"}}},
    ]
    spec = {"encoding": {"y": down} | encodings.tips("case", "size", "best", "time", "best single"), "layer": layers}
    charts = [
        Chart(_cells(rows), spec, 20 * len(lines), machine.name) for machine, rows in zip(machines, fitted, strict=True)
    ]
    caption = "Colour is the fastest variant. A number is its speed-up over always using the op's best single variant."
    return SideBySide(charts, f"{caption} {_ABOUT_SIZES}")


def _cells(rows: Sequence[OpPicks]) -> list[Mark]:
    """Lay out the cells of one machine's chart. Each reaches halfway to its neighbours, on the log scale."""
    lines: dict[str, list[OpPicks]] = {}
    for row in sorted(rows, key=lambda row: row["bytes"]):
        lines.setdefault(_line_of(row), []).append(row)
    cells = []
    for line, line_rows in lines.items():
        sizes = [line_rows[0]["bytes"] / 4, *(row["bytes"] for row in line_rows), line_rows[-1]["bytes"] * 4]
        for row, below, above in zip(line_rows, sizes, sizes[2:], strict=False):
            start = (below * row["bytes"]) ** 0.5
            end = (above * row["bytes"]) ** 0.5
            regret = row["best_single_regret"]
            cell: Mark = {"line": line, "start": start, "end": end, "middle": (start * end) ** 0.5}
            cell |= {"case": row["case"], "size": size_text(row["bytes"]), "time": span(row["best_ns"])}
            cell |= {"best": row["best"], "best single": row["best_single"]}
            decimals = 1 if regret < 9 else 0  # Ratios of 10 or more are shown as whole numbers.
            cell["label"] = f"{1 + regret:.{decimals}f}" if regret >= _NOTABLE else ""
            cells.append(cell)
    return cells


def _as_change(cost: float) -> str:
    return change(1 + cost)


def _transfers(rows: Sequence[TransferRow]) -> Iterator[Block]:
    """Show what each machine's dispatch table costs when it is used on each other machine."""
    names = list(dict.fromkeys(row["table_of"] for row in rows))
    cells = [
        {
            **row,
            "shade": max(0, row["cost"]),
            "label": "own" if row["table_of"] == row["used_on"] else _as_change(row["cost"]),
        }
        for row in rows
    ]
    scale = {"domain": [0, max(0.2, *(row["cost"] for row in rows))], "range": ["#F2F2F2", "#E8833A"]}
    across = encodings.heading_row("used_on", names, "used on")
    spec = encodings.shaded_grid(
        across, encodings.category("table_of", names, "the table of"), scale, None, "worst_case"
    )
    caption = "How much longer the picks take than those of the machine's own table, on shapes that neither has seen."
    yield Chart(cells, spec, 32 * len(names), caption=caption)
    columns = [Column("the table of", "table_of"), Column("used on", "used_on")]
    columns += [
        Column("over its own table", "cost", _as_change),
        *REGRET_COLUMNS,
        Column("worst case", lambda row: row["worst_case"] if row["worst_regret"] else None),
    ]
    yield Table("tables on other machines", [row for row in rows if row["table_of"] != row["used_on"]], columns)


def _crossovers(machines: Sequence[MachinePolicy]) -> Iterator[Block]:
    rows: list[Mark] = [
        {"crossover": name, "machine": machine.name, "bytes": size, "size": size_text(size)}
        for machine in machines
        for name, size in machine.crossovers.items()
    ]
    names = sorted({row["crossover"] for row in rows})
    across = encodings.size("bytes", _SIZE_AXIS)
    across["scale"]["padding"] = 30
    across["axis"]["values"] = [2**power for power in range(6, 33)]
    reach = {"x": across | {"aggregate": "min"}, "x2": {"field": "bytes", "aggregate": "max"}}
    looks = encodings.coloured("machine", encodings.colours_of(machine.name for machine in machines), shaped=True)
    row_height = 16 + 8 * len(machines)  # Machines with the same crossover must not cover each other.
    looks["yOffset"] = {"field": "machine", "scale": {"range": [8, row_height - 8]}}
    layers = [
        {"mark": {"type": "rule", "color": encodings.GREY}, "encoding": reach},
        {
            "mark": {"type": "point", "filled": True, "size": 80, "opacity": 0.85},
            "encoding": {"x": across} | looks | encodings.tips("machine", "crossover", "size"),
        },
    ]
    caption = "The size from which each machine's table changes its pick, for one row of inputs on the CPU."
    spec = {"encoding": {"y": encodings.category("crossover", names, grid=True)}, "layer": layers}
    yield Chart(rows, spec, row_height * len(names), caption=f"{caption} {_ABOUT_SIZES}")


def one_machine(machine: MachinePolicy, inputs: str = "cpu") -> Iterator[Block]:
    """Score each policy of one machine, and list what each picks on every measured case."""
    if machine.scores:
        yield Answer(headline_of(machine.scores))
        yield score_table(machine.scores, more=[OFFLOADS] if machine.has_gpu else [])
        yield Notes([f"{ABOUT_SCORES} The static policy follows fixed rules, and needs no measurement."])
    else:
        yield Hint("No test shape has been measured, so no policy can be scored.", "run dispatch")
    rows = [row for row in machine.choices if row["inputs"] == (inputs if machine.has_gpu else "cpu")]
    yield case_table(sorted(rows, key=lambda row: -row["best_single_regret"]), ("fitted", "best_single", "static"))


def picks(found: Sequence[MachinePick]) -> Table:
    """List what each machine's table picks for one request, and what the fixed rules pick there."""
    rows: list[Mark] = [
        {"machine": one.machine, "device": one.device, "static": one.static, "reason": one.reason}
        | dict.fromkeys(CostRow.__annotations__)
        | dict(one.pick or {})
        for one in found
    ]

    def cost(name: str) -> Column:
        return Column(name, lambda row: row[name] or None, span)

    def note(row: Mark) -> str | None:
        return "outside the measured sizes" if row["extrapolated"] else row["reason"]

    columns = [
        Column("machine", lambda row: with_device(row["machine"], row["device"])),
        Column("its table picks", "backend"),
        Column("variant", "variant"),
        *map(cost, ("total", "compute", "launch", "transfer", "promotion")),
        Column("ties with", "tied_with"),
        Column("the static policy picks", "static"),
        Column("note", note, is_prose=True),
    ]
    return Table("what if", rows, columns)
