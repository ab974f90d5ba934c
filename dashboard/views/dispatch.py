"""The best backend across ops and sizes, what the static policy's picks cost, and a what-if for every machine."""

from typing import Any

import streamlit as st

from kernelfleet.dashboard import analyses, charts, parts
from kernelfleet.dashboard.charts import Datum
from kernelfleet.kernels.dispatch import STATIC, Op
from kernelfleet.kernels.dispatch.request import AXES
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.dispatch.scoring import Choice, Study
from kernelfleet.orchestrator.formats.sizes import parse_shape, parse_size, size_text
from kernelfleet.orchestrator.formats.text import span
from kernelfleet.orchestrator.services import policies, what_if
from kernelfleet.orchestrator.services.database import Database
from kernelfleet.orchestrator.services.what_if import MachinePick

#: A smaller regret is not written on the map.
_NOTABLE = 0.05
_COSTS = ("total", "compute", "launch", "transfer", "promotion")
_OF_A_PICK = ("backend", "variant", *_COSTS, "tied_with", "extrapolated")


def view(database: Database) -> None:
    if names := policies.measured_machines(database):
        columns = st.columns([2, 1, 1, 1])
        try:
            studies = policies.studies(database, parts.one("Machine", "machine", names, where=columns[0]))
        except policies.TooFewResults:
            parts.missing("This machine has too few results to fit a policy.", "run dispatch")
        else:
            _one_machine({study.fitted.source["device"]: study for study in studies}, columns[1:])
    else:
        parts.missing("No machine has measured its choices, so only the static policy can answer.", "run dispatch")
    parts.section("What if")
    _what_if(database, bool(names))


def _one_machine(studies: dict[str, Study], columns: Any) -> None:
    study = studies[
        parts.one("GPU", "gpu", list(studies), where=columns[0]) if len(studies) > 1 else next(iter(studies))
    ]
    inputs = parts.one("Inputs on the", "inputs", ["cpu", "gpu"], where=columns[1]) if study.has_gpu else "cpu"
    scores, choices = study.scores(), [row for row in study.choices() if row["inputs"] == inputs]
    if by_name := {row["policy"]: row for row in scores}:
        fitted, static = by_name["fitted"], by_name["static"]
        sentence = f"On shapes it has not seen, the fitted policy gets {fitted['efficiency']:.1%} of the best speed."
        sentence += f" The static one gets {static['efficiency']:.1%}, "
        sentence += f"and at worst takes {1 + static['worst_regret']:.1f}× as long."
        offload = (
            f" Offloading host weights pays from a batch of {fitted['offload_batch']}."
            if fitted["offload_batch"]
            else ""
        )
        parts.answer(sentence + offload)
    else:
        parts.missing("No test shape has been measured, so no policy can be scored.", "run dispatch")
    _map([row for row in choices if row["set"] == "fit"])
    if not study.has_gpu:
        st.caption("No GPU was measured. With one, and the `gpu` extra installed, `kernelfleet run dispatch` adds it.")
    shown: dict[str, Any] = {"case": "case", "backend": "best backend", "best": "best variant", "time": "time"}
    for name in ("static", "fitted"):
        shown |= {name: f"{name} pick", f"{name}_regret": parts.percent("slower by")}
    choices.sort(key=lambda row: -row["static_regret"])
    parts.table("choices", choices, shown, lambda row: {"time": span(row["best_ns"])})
    if scores:
        parts.section("Efficiency by policy")
        across = charts.amount("efficiency", "share of the best measured speed", format="%") | {
            "scale": {"domain": [0, 1]}
        }
        encoding = {"x": across, "y": charts.category("policy", by_name)} | charts.tips("policy", "efficiency")
        charts.draw(scores, {"mark": {"type": "bar", "color": charts.BLUE}, "encoding": encoding}, 30 * len(scores))
        shown = {
            "policy": "policy",
            "efficiency": parts.number("efficiency", "%.3f"),
            "p95_regret": parts.percent("95% regret"),
        }
        shown |= {
            "worst_regret": parts.percent("worst regret"),
            "worst_case": "at",
            "offload_batch": "offloads from batch",
        }
        parts.table("policies", scores, shown)
    parts.section("The table")
    beside = st.container(horizontal=True)
    as_json = policies.export_policy(study.fitted, as_header=False)
    parts.download("Download JSON", "policy.json", lambda: as_json.text, beside)
    parts.download(
        "Download C header", "policy.h", lambda: policies.export_policy(study.fitted, as_header=True).text, beside
    )
    parts.notes(as_json.warnings)


def _map(rows: list[Choice]) -> None:
    """Draw the best variant for each op and size. Each cell reaches halfway to its neighbours, on the log scale."""
    lines: dict[str, list[Choice]] = {}
    for row in sorted(rows, key=lambda row: (Op.parse(row["op"]), row["batch"], row["bytes"])):
        line = f"{row['op']}, batch {row['batch']}" if Op.parse(row["op"]) in AXES else row["op"]
        lines.setdefault(line, []).append(row)
    cells: list[Datum] = []
    for line, own in lines.items():
        sizes = [own[0]["bytes"] / 4, *(row["bytes"] for row in own), own[-1]["bytes"] * 4]
        for row, below, above in zip(own, sizes, sizes[2:], strict=False):
            start, end, regret = (below * row["bytes"]) ** 0.5, (above * row["bytes"]) ** 0.5, row["static_regret"]
            cell = {
                "line": line,
                "start": start,
                "end": end,
                "middle": (start * end) ** 0.5,
                "size": size_text(row["bytes"]),
            }
            cell |= {"choice": f"{row['best']} ({row['backend']})", "time": span(row["best_ns"])}
            cells.append({**row, **cell, "label": f"{1 + regret:.1f}×" if regret >= _NOTABLE else ""})
    variants = {cell["choice"]: cell["best"] for cell in sorted(cells, key=lambda cell: cell["choice"])}
    as_bytes = "datum.value >= 1048576 ? datum.value / 1048576 + ' MiB' : datum.value / 1024 + ' KiB'"
    across = charts.amount(
        "start", "bytes of input, or of weights or of keys and values", True, labelExpr=as_bytes, grid=False
    )
    across["axis"]["values"], across["scale"]["padding"] = [1024 << 2 * step for step in range(9)], 0
    colours = charts.coloured("choice", variants, map(charts.colour_of, variants.values()), shaped=False)
    colours["color"]["legend"] = colours["color"]["legend"] | {"symbolStrokeWidth": 0}
    layers = [
        {
            "mark": {"type": "rect", "stroke": "white", "strokeWidth": 0.5},
            "encoding": {"x": across, "x2": {"field": "end"}} | colours,
        },
        {
            "mark": {"type": "text", "color": "white", "fontWeight": "bold"},
            "encoding": {"x": across | {"field": "middle"}, "text": {"field": "label"}},
        },
    ]
    encoding = {"y": charts.category("line", lines)} | charts.tips("case", "size", "choice", "time", "static")
    charts.draw(cells, {"encoding": encoding, "layer": layers}, 22 * len(lines))
    st.caption(
        "Colour is the fastest variant. A number is how many times as long the static policy's pick takes there."
    )


def _what_if(database: Database, any_fitted: bool) -> None:
    first, second, third = st.columns(3)
    op = parts.one("Op", "op", [op.name.lower() for op in Op], where=first)
    axes = AXES.get(Op.parse(op))
    label, key, usual = (
        (f"Shape ({', '.join(axes)})", f"{op}_shape", "32,4096,4096" if op == "matmul" else "32,1,2048,128")
        if axes
        else ("Size", "size", "4 MiB")
    )
    text = second.text_input(label, usual, key=key, max_chars=100, bind="query-params")
    where = parts.one("The inputs are", "where", what_if.PLACES, where=third)
    if any_fitted:
        parts.keep_fresh(database, analyses.POLICIES)
    try:
        request = what_if.request_from(
            op, None if axes else parse_size("the size", text), parse_shape(text) if axes else None, where
        )
    except InputError as error:
        st.text(str(error))
        return
    parts.answer(f"The static policy says {what_if.explain(request, STATIC).summary}.")
    rows = [_line(pick) for pick in what_if.picks_of_each(request, analyses.POLICIES.answer or [])]
    shown = {name: name.replace("_", " ") for name in ("machine", "device", *_OF_A_PICK)}
    parts.table("what if", rows, shown, lambda row: {cost: span(row[cost]) if row[cost] else None for cost in _COSTS})


def _line(found: MachinePick) -> Datum:
    pick: Datum = dict(found.pick or dict.fromkeys(_OF_A_PICK) | {"backend": "no viable backend"})
    return {"machine": found.machine, "device": found.device} | {name: pick[name] for name in _OF_A_PICK}
