"""Panels for what ``tune`` found: each search's winner, and the times of its configurations."""

from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.formats.text import change, in_a_sentence, plain, span, with_device
from kernelfleet.orchestrator.formats.winners import CALL_PATHS
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Chart, Column, Notes, Table
from kernelfleet.orchestrator.services.tuning_results import TuningRow, headline_of, remark_on

_MOST_BARS = 30
_ABOUT_DISPATCH = (
    "Dispatch, Kernels and `fastest` use a second run, which times every case's winner beside the other variants. "
    "So they may name a configuration that ties with this one, and give its time from Python if a rival needs that."
)
_COLOURS = {"chosen": encodings.GREEN, "default": encodings.ORANGE, "other": encodings.GREY}


def name_of(row: TuningRow) -> str:
    return f"{with_device(row['id'], row['device'])} on {row['machine']}"


def searches(rows: Sequence[TuningRow]) -> Iterator[Block]:
    gains = [row for row in rows if row["speedup"] and row["config"] != row["default"]]
    sentence = headline_of(rows)
    if gains:
        best = max(gains, key=lambda row: row["speedup"] or 0)
        sentence += f" The largest gain is {best['speedup']:.2f}×, for {name_of(best)}, with {plain(best['config'])}."
    yield Answer(sentence)
    yield search_table(rows)
    yield Notes([_ABOUT_DISPATCH])


def search_table(rows: Sequence[TuningRow]) -> Table:
    columns = [
        Column("machine", "machine"),
        Column("case", lambda row: with_device(row["id"], row["device"])),
        Column("configuration", "config"),
        Column("time", "median_ns", span),
        Column("timed from", lambda row: CALL_PATHS.get(row["clock"] or "")),
        Column("speed-up", "speedup", "{:.2f}×".format),
        Column("tried", lambda row: f"{row['tried']:,} of {row['space']:,}" if row["config"] else "", str),
        Column("ties with", lambda row: in_a_sentence(list(map(plain, row["tied_with"])), most=3)),
        Column("note", remark_on, is_prose=True),
    ]
    return Table("tuning", rows, columns)


def configurations(row: TuningRow) -> Iterator[Block]:
    """Show the time of one search's fastest configurations, and of its default."""
    bars = []
    for place, trial in enumerate(row["timed"]):
        if trial["config"] == row["config"]:
            role = "chosen"
        elif trial["config"] == row["default"]:
            role = "default"
        else:
            role = "other"
        if place < _MOST_BARS or role != "other":
            time = trial["relative_time"]
            bars.append({"configuration": plain(trial["config"]), "time": time, "slower": change(time), "role": role})
    encoding = {
        "x": encodings.amount("time", "time over that of the fastest", zero=True, labelExpr="datum.value + '×'"),
        "y": encodings.category("configuration", (str(bar["configuration"]) for bar in bars)),
    }
    encoding |= encodings.coloured("role", _COLOURS) | encodings.tips("configuration", "slower")
    caption = (
        "These are the search's own brief times. A configuration is chosen only if fresh measurements then confirm "
        "that it beats the default."
    )
    yield Chart(bars, {"mark": "bar", "encoding": encoding}, 20 * len(bars), caption=caption)
    yield Notes([f"dropped {plain(trial['config'])}: {trial['status']}: {trial['reason']}" for trial in row["dropped"]])
