"""A table of verdicts, from ``compare`` or ``ab``, in every format."""

import enum
import re
from typing import Annotated

from rich.text import Text
from typer import Option

from kernelfleet.orchestrator.cli.options import Format
from kernelfleet.orchestrator.cli.output import Row, plain, say, show, span, table, write_out
from kernelfleet.workers.model.records import FAILED


class VerdictFormat(enum.StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


ShownVerdicts = Annotated[
    VerdictFormat, Option("--format", help="How to print the rows. Markdown suits a pull request.")
]
_STYLES = {"slower": "bold red", "faster": "green", "inconclusive": "yellow", "same": "dim"}
_HEADERS = ("machine", "case", "base", "head", "ratio", "95% interval", "verdict", "note")


def present(rows: list[Row], shown: VerdictFormat, title: str, gate: bool = True) -> int:
    """Returns the exit code. Without ``gate``, no verdict is a finding."""
    from kernelfleet.orchestrator.services.compare import by_urgency, tally

    rows, summary = by_urgency(rows), tally(rows)
    if shown is VerdictFormat.markdown:
        write_out(None, _markdown(rows, title, summary))
    else:
        lines = ([*cells[:6], Text(cells[6], _STYLES[cells[6]]), cells[7]] for cells in map(_cells, rows))
        show(
            rows,
            Format(shown.value),
            lambda: [table(lines, *_HEADERS, right=_HEADERS[2:6]), "", plain(f"{title}: {summary}")],
        )
    if not any(row["ratio"] for row in rows):
        say("nothing to compare: no case has a time on both sides, on the same machine")
        return 3
    if any("lost" in (row["base_status"], row["head_status"]) for row in rows) and gate:
        say("the comparison is incomplete: some results were lost")
        return 3
    return int(gate and any(row["verdict"] == "slower" or row["head_status"] in FAILED for row in rows))


def _cells(row: Row) -> list[str]:
    name = row["id"] + f" on {row['device']}" * (row["device"] != "cpu")
    times = [span(row[side]) if row[side] else "" for side in ("base_ns", "head_ns")]
    ratios = [f"{row['ratio']:.3f}", f"{row['ratio_low']:.3f}–{row['ratio_high']:.3f}"] if row["ratio"] else ["", ""]
    return [row["machine"], name, *times, *ratios, row["verdict"], row["reason"] or ""]


def _code(text: str) -> str:
    """Inside a code span nothing is markup, a link or a mention. Only a table's bar still needs escaping."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return "{0} {1} {0}".format(fence, plain(text).replace("|", r"\|")) if text else ""


def _markdown(rows: list[Row], title: str, summary: str) -> list[str]:
    def block(some: list[Row]) -> str:
        lines = [_HEADERS, ("---", "---", "--:", "--:", "--:", "--:", "---", "---")]
        for machine, name, *numbers, verdict, note in map(_cells, some):
            shown = f"**{verdict}**" if verdict == "slower" else verdict
            lines.append((_code(machine), _code(name), *numbers, shown, _code(note)))  # type: ignore[arg-type]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    news = [row for row in rows if row["verdict"] in ("slower", "faster") or row["head_status"] in FAILED]
    rest = rows[len(news) :]
    folded = f"\n<details><summary>{len(rest)} more</summary>\n\n{block(rest)}\n</details>\n"
    return [f"{_code(title)}: {summary}\n", f"\n{block(news)}" * bool(news), folded * bool(rest)]
