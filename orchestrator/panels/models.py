"""Panels for predictions. Every predicted speed is headed as such, and a measured one stands in a column of its own."""

from collections.abc import Iterator, Sequence

from kernelfleet.kernels.models.steps import TokenTest
from kernelfleet.orchestrator.formats.text import amount, count, figure, percent, quantity, times
from kernelfleet.orchestrator.model.predictions import PREDICTION_VIEW, Prediction
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Chart, Column, Heading, Mark, Notes, Table
from kernelfleet.orchestrator.services.predicting import Predictions

TOP = 10
_FITS = {True: "yes", False: "no", None: "unknown"}
#: Operations with a smaller share of the time are not listed.
_LEAST_SHARE = 0.005


def answers(found: Predictions, most: int = TOP, by_value: bool = False, charts: bool = False) -> Iterator[Block]:
    for test in found.question.tests:
        yield Heading(f"{'Reading a prompt' if test.is_prompt else 'Generating'}: {test}")
        yield from _one_test(found, test, most, by_value, charts)
    yield Heading("Memory, and what is left out")
    yield Notes([*found.memory_needs, *found.reasons, *found.notes])


def _one_test(found: Predictions, test: TokenTest, most: int, by_value: bool, charts: bool) -> Iterator[Block]:
    ranked = found.ranking(test, by_value)
    rows = ranked[:most]
    yield Answer(found.headline(test, by_value))
    if not rows:
        return
    if charts and len(rows) > 1:
        yield _ranges(rows, len(found.question.models) > 1)
    yield _table(test, rows, len(found.question.models) > 1)
    cut = [f"these are the first {len(rows):,} of {len(ranked):,}"] if len(rows) < len(ranked) else []
    yield Notes([*cut, f"the prediction for {rows[0].machine} rests on {rows[0].rests_on}"])
    explained = [row for row in rows if row.ops]
    for row in explained[:1] if charts else explained:
        yield from _where_time_goes(row)
    if found.question.with_ops and not explained and not charts:
        yield Notes(["the time is split by operation only where `kernelfleet run llm` has measured the machine"])


def _table(test: TokenTest, rows: Sequence[Prediction], has_several_models: bool) -> Table:
    columns = [
        Column("machine", "machine"),
        Column("model", lambda row: row.model * has_several_models),
        Column("predicted tokens/s", "tokens_per_s", figure),
        Column("range", lambda row: f"{figure(row.low)} to {figure(row.high)}"),
        Column("measured", "measured_tokens_per_s", figure),
        Column("runs on", lambda row: "GPU" if row.on_gpu else count(row.threads, "thread") if row.threads else "CPU"),
        Column("basis", "basis"),
        Column("memory", "memory.total", lambda size: quantity(size, "bytes")),
        Column("fits", lambda row: _FITS[row.fits]),
        Column("price", "price_per_hour", "{:g}".format),
        Column("for a price of 1", "tokens_per_price", lambda tokens: amount(tokens, "tokens")),
    ]
    return Table(f"predicted {test.name}", rows, columns, list(map(PREDICTION_VIEW, rows)))


def _ranges(rows: Sequence[Prediction], has_several_models: bool) -> Chart:
    marks: list[Mark] = []
    for row in rows:
        name = f"{row.machine}: {row.model.removesuffix('.gguf')}" if has_several_models else row.machine
        speeds = {"predicted": row.tokens_per_s, "measured": row.measured_tokens_per_s}
        marks += [
            {"machine": name, "is": kind, "x": speed, "tokens/s": figure(speed), "low": row.low, "high": row.high}
            for kind, speed in speeds.items()
            if speed
        ]
    colours = {"predicted": encodings.BLUE, "measured": encodings.ORANGE}
    points = {"x": encodings.amount("x", "tokens/s", zero=True)} | encodings.tips("machine", "is", "tokens/s")
    ranges = {"x": encodings.amount("low", "tokens/s", zero=True), "x2": {"field": "high"}}
    layers = [
        {"mark": {"type": "rule", "color": encodings.BLUE, "strokeWidth": 2}, "encoding": ranges},
        {
            "mark": {"type": "point", "filled": True, "size": 70, "opacity": 1},
            "encoding": points | encodings.coloured("is", colours, shaped=True),
        },
    ]
    down = encodings.category("machine", (str(mark["machine"]) for mark in marks))
    caption = "Each line is the range in which the real speed is expected."
    return Chart(marks, {"encoding": {"y": down}, "layer": layers}, 26 * len(rows), caption=caption)


def _where_time_goes(row: Prediction) -> Iterator[Block]:
    columns = [
        Column("op", "op"),
        Column("shape", "shape"),
        Column("count", "count", "{:,}".format),
        Column("share", "share", percent),
        Column("bound by", "bound_by"),
        Column("faster variant", "faster_variant"),
        Column("estimated speed-up", "estimated_speedup", times),
    ]
    yield Heading(f"Where the predicted time goes: {row.model}, {row.test}, on {row.machine}")
    yield Table(
        f"ops of {row.test.name}", [op for op in row.ops or () if op["share"] >= _LEAST_SHARE], columns, row.ops
    )
    if faster := row.estimate_with_faster_variants:
        gain = times(faster / (row.tokens_per_s or faster))
        yield Notes([f"an estimate with each op's fastest stored variant: {figure(faster)} tokens/s, or {gain}"])
    else:
        yield Notes(
            ["no stored variant is faster than ggml on these ops; `kernelfleet run quantized attention` times ours"]
        )
