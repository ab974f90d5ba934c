"""Lay out a table of verdicts, from ``compare`` or ``ab``, as cells and as Markdown for a pull request."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelfleet.orchestrator.formats import markdown
from kernelfleet.orchestrator.formats.text import quantity, with_device, with_measure
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.model.verdicts import VerdictRow
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.records import FAILED

HEADERS = ("machine", "case", "base", "head", "ratio", "95% interval", "verdict", "note")


class VerdictCells(NamedTuple):
    machine: str
    case: str
    base: str
    head: str
    ratio: str
    interval: str
    verdict: str
    note: str


def cells_of(row: VerdictRow) -> VerdictCells:
    return VerdictCells(
        machine=row["machine"],
        case=with_measure(with_device(row["id"], row["device"]), row["measure"]),
        base="" if row["base"] is None else quantity(row["base"], row["unit"]),
        head="" if row["head"] is None else quantity(row["head"], row["unit"]),
        ratio=f"{row['ratio']:.3f}" if row["ratio"] else "",
        interval=f"{row['ratio_low']:.3f}–{row['ratio_high']:.3f}" if row["ratio"] else "",
        verdict=row["verdict"],
        note=row["reason"] or "",
    )


def as_markdown(outcome: Outcome[VerdictRow]) -> str:
    """Write the summary, then the changes, and then the other rows folded away. Rows that do not fit are counted."""
    text = markdown.paragraphs([outcome.headline, *outcome.closing_lines])
    news = [row for row in outcome.rows if _is_news(row)]
    rest = [row for row in outcome.rows if not _is_news(row)]
    if news:
        text += _table(news, markdown.MOST_BYTES - len(text.encode())) + "\n"
    if rest:
        folded = _table(rest, markdown.MOST_BYTES - len(text.encode()))
        text += f"<details><summary>{len(rest)} more</summary>\n\n{folded}\n</details>\n"
    return text


def _is_news(row: VerdictRow) -> bool:
    return row["verdict"] in ("slower", "faster", "worse", "better") or row["head_status"] in FAILED


def _table(rows: Sequence[VerdictRow], room: int) -> str:
    lines = [
        cells._replace(
            machine=markdown.code(cells.machine),
            case=markdown.code(cells.case),
            base=cells.base if row["measure"] == TIME else markdown.code(cells.base),  # A unit may be any text.
            head=cells.head if row["measure"] == TIME else markdown.code(cells.head),
            verdict=f"**{cells.verdict}**" if cells.verdict in ("slower", "worse") else cells.verdict,
            note=markdown.code(cells.note),
        )
        for row, cells in zip(rows, map(cells_of, rows), strict=True)
    ]
    return markdown.table(HEADERS, HEADERS[2:6], lines, room)
