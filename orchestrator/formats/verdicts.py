"""Lay out a table of verdicts, from ``compare`` or ``ab``, as cells and as Markdown for a pull request."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernelfleet.orchestrator.formats.text import plain, span, with_device
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.model.verdicts import VerdictRow
from kernelfleet.workers.model.records import FAILED

HEADERS = ("machine", "case", "base", "head", "ratio", "95% interval", "verdict", "note")
#: GitHub refuses a comment of more than 65,536 characters. This leaves room for what a workflow adds.
_MOST_BYTES = 60_000
_LONGEST_TEXT = 1_000


class Cells(NamedTuple):
    machine: str
    case: str
    base: str
    head: str
    ratio: str
    interval: str
    verdict: str
    note: str


def cells_of(row: VerdictRow) -> Cells:
    return Cells(
        machine=row["machine"],
        case=with_device(row["id"], row["device"]),
        base=span(row["base_ns"]) if row["base_ns"] else "",
        head=span(row["head_ns"]) if row["head_ns"] else "",
        ratio=f"{row['ratio']:.3f}" if row["ratio"] else "",
        interval=f"{row['ratio_low']:.3f}–{row['ratio_high']:.3f}" if row["ratio"] else "",
        verdict=row["verdict"],
        note=row["reason"] or "",
    )


def as_markdown(outcome: Outcome[VerdictRow]) -> str:
    """Write the summary, then the changes, and then the other rows folded away. Rows that do not fit are counted."""
    text = "".join(f"{_code(line)}\n\n" for line in (outcome.headline, *outcome.closing_lines))
    news = [row for row in outcome.rows if _is_news(row)]
    rest = [row for row in outcome.rows if not _is_news(row)]
    if news:
        text += _table(news, _MOST_BYTES - len(text.encode())) + "\n"
    if rest:
        folded = _table(rest, _MOST_BYTES - len(text.encode()))
        text += f"<details><summary>{len(rest)} more</summary>\n\n{folded}\n</details>\n"
    return text


def _is_news(row: VerdictRow) -> bool:
    return row["verdict"] in ("slower", "faster") or row["head_status"] in FAILED


def _table(rows: Sequence[VerdictRow], room: int) -> str:
    lines = [_line(HEADERS), _line(("---", "---", "--:", "--:", "--:", "--:", "---", "---"))]
    for shown, cells in enumerate(map(cells_of, rows)):
        verdict = f"**{cells.verdict}**" if cells.verdict == "slower" else cells.verdict
        names = {"machine": _code(cells.machine), "case": _code(cells.case), "note": _code(cells.note)}
        line = _line(cells._replace(verdict=verdict, **names))
        room -= len(line.encode())
        if room < 0:
            lines.append(f"\n{len(rows) - shown:,} more rows do not fit in a comment; `--format csv` has them all.\n")
            break
        lines.append(line)
    return "".join(lines)


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def _code(text: str) -> str:
    """Put text in a code span, where nothing is markup, a link or a mention. Only a table's bar needs escaping."""
    if not text:
        return ""
    text = plain(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…").replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"
