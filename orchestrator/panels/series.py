"""One series through time: its results, its changes, its failures and the breaks between its segments."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.analysis.findings import RegressionRow, what_changed
from kernelfleet.orchestrator.formats.text import change, count, quantity, with_device
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.model.results import HISTORY_VIEW, Record
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Chart, Column, Mark, Notes, Table
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.records import FAILED

_MOST_POINTS = 3_000


def line_name(branch: str | None, device: str) -> str:
    """Name a line of the chart. There is one for each branch and device."""
    return with_device(branch or "no branch", device)


def line_of(row: Record) -> str:
    return line_name(row.branch, row.device)


def size_of(row: RegressionRow) -> str:
    return change(row["ratio"]) if row["ratio"] else row["kind"]


def breaks_in(rows: Sequence[Record]) -> list[tuple[Record, str]]:
    """Return the first result of each segment after the first, with what changed: the hardware or the definition.

    Times cannot be compared across such a break.
    """
    found = []
    for _, line in itertools.groupby([row for row in rows if row.value is not None], line_of):
        for before, after in itertools.pairwise(line):
            if before.hardware_class != after.hardware_class:
                found.append((after, "new hardware"))
            elif before.definition_hash != after.definition_hash:
                found.append((after, "new definition"))
    return found


def answer(rows: Sequence[Record], chosen: RegressionRow | None, gate: Outcome[RegressionRow]) -> Iterator[Block]:
    """Describe the chosen change, or else the series' results, and then mention any failures and the last break.

    ``gate`` is what ``regressions`` says of this series alone.
    """
    timed, sentences = [row for row in rows if row.value is not None], []
    if chosen:
        sentences.append(f"{_what_happened(chosen)} What changed then: {what_changed([chosen])}.")
    elif timed:
        is_clear = gate.judged and not (gate.rows or gate.inconclusive or gate.unjudged)
        found = "No change was found in" if is_clear else "The series has"
        latest = max(timed, key=lambda row: row.measured_at)
        value = quantity(latest.value or 0, latest.unit).strip()
        sentences.append(f"{found} {count(len(timed), 'result')}. The latest {latest.measure} is {value}.")
        if gate.inconclusive:
            sentences.append("It may have got worse.")
        sentences += dict.fromkeys(f"It is not judged: {entry.why}." for entry in gate.unjudged if not gate.judged)
    if failures := [row for row in rows if row.status in FAILED]:
        sentences.append(f"{count(len(failures), 'result')} failed, the last on {failures[-1].measured_at[:10]}.")
    for row, news in breaks_in(rows)[-1:]:
        sentences.append(f"Times before {row.measured_at[:10]} do not compare with later ones ({news}).")
    yield Answer(" ".join(sentences) or "It has only ever been skipped here.")
    yield Notes([*gate.notes, *gate.gaps])


def _what_happened(row: RegressionRow) -> str:
    day = row["at"][:10]
    if row["before"] is None or row["after"] is None:
        return f"It has been failing since {day} ({row['reason']})."
    if row["measure"] != TIME or not row["ratio"]:
        values = " to ".join(quantity(value, row["unit"]) for value in (row["before"], row["after"]))
        recovery = f", and recovered on {row['recovered_at'][:10]}" if row["recovered_at"] else ""
        return f"Its {row['measure']} went from {values} on {day}{recovery}."
    amount = f"{abs(row['ratio'] - 1):.1%} {'longer' if row['ratio'] > 1 else 'less time'}"
    if row["recovered_at"]:
        return f"It took {amount} from {day}, and recovered on {row['recovered_at'][:10]}."
    return f"It has taken {amount} since {day}."


def chart(rows: Sequence[Record], changes: Sequence[RegressionRow], chosen: RegressionRow | None) -> Chart:
    rows = rows[-_MOST_POINTS:]
    breaks = breaks_in(rows)
    marks = list[Mark]()
    segment = 0
    for row in rows:
        segment += any(row is first for first, _ in breaks)
        mark: Mark = {"at": row.measured_at, "run": row.run, "commit": row.commit, "line": line_of(row)}
        if row.value is not None:
            value = {"y": row.value, "value": quantity(row.value, row.unit), "faint": bool(row.noise)}
            marks.append(mark | value | {"segment": segment + 1})
        elif row.status in FAILED:
            marks.append(mark | {"failure": f"{row.status}: {row.reason}"[:200]})
    marks += [{"at": row["at"], "change": size_of(row), "chosen": row is chosen} for row in changes]
    marks += [{"at": row.measured_at, "news": news} for row, news in breaks]
    colour = encodings.coloured("line", encodings.colours_of(map(line_of, rows)))
    height = 260
    measure, unit = next(((row.measure, row.unit) for row in rows[::-1] if row.value is not None), (TIME, "ns"))
    down = encodings.time("y") if measure == TIME else encodings.value("y", measure, unit)
    down["scale"]["padding"] = 28  # Room for the labels above and the failures below.
    faint = {"opacity": {"condition": {"test": "datum.faint", "value": 0.3}, "value": 1}}
    dashed = {"strokeDash": {"condition": {"test": "datum.chosen", "value": [1, 0]}, "value": [4, 4]}}
    label = {"type": "text", "dx": -6, "align": "right", "fontWeight": "bold"}
    cross = {"type": "point", "shape": "cross", "angle": 45, "filled": True, "size": 110, "y": height - 9, "opacity": 1}
    layers = [
        ("segment", {"type": "line", "opacity": 0.4}, {"y": down, "detail": {"field": "segment"}} | colour),
        (
            "segment",
            {"type": "point", "filled": True, "size": 45},
            {"y": down} | colour | faint | encodings.tips("run", "value", "commit", "at"),
        ),
        ("failure", cross | {"color": encodings.PURPLE}, encodings.tips("run", "failure", "commit", "at")),
        ("change", {"type": "rule", "color": encodings.RED, "strokeWidth": 2}, dashed),
        ("change", label | {"color": encodings.RED, "y": 6}, {"text": {"field": "change"}}),
        ("news", {"type": "rule", "color": encodings.INK, "strokeDash": [2, 3], "strokeWidth": 2}, {}),
        ("news", label | {"color": encodings.INK, "y": 22}, {"text": {"field": "news"}}),
    ]
    used = [
        {"mark": mark, "encoding": encoding} | encodings.only(f"datum.{field}")
        for field, mark, encoding in layers
        if any(field in one for one in marks)
    ]
    days = {row.measured_at[:10] for row in rows}
    across = {"field": "at", "type": "temporal", "title": "measured (UTC)", "scale": {"type": "utc", "padding": 12}}
    across["axis"] = {"tickCount": 6, "format": "%Y-%m-%d" if len(days) > 7 else "%m-%d %H:%M"}
    key = {"change": "A red line is a change.", "failure": "A purple cross is a failed result."}
    key["faint"] = "A pale point was measured while the host was busy."
    caption = " ".join(text for field, text in key.items() if any(mark.get(field) for mark in marks))
    return Chart(marks, {"encoding": {"x": across}, "layer": used}, height, caption=caption)


def results_table(rows: Sequence[Record]) -> Table:
    columns = [
        Column("measured (UTC)", lambda row: row.measured_at[:19].replace("T", " ")),
        Column("run", "run", str),
        Column(rows[-1].measure, "value", functools.partial(quantity, unit=max(row.unit for row in rows))),
        Column("label", "label"),
        Column("commit", lambda row: (row.commit or "")[:10]),
        Column("branch", line_of),
        Column("disturbed by", "noise"),
        Column("why there is no value", lambda row: row.reason and f"{row.status}: {row.reason}", is_prose=True),
    ]
    return Table("history", rows[::-1], columns, download=list(map(HISTORY_VIEW, reversed(rows))))
