"""Put regressions into words: for a terminal, as Markdown, and as a notice."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelfleet.orchestrator.analysis.findings import RegressionRow, by_finding, what_changed
from kernelfleet.orchestrator.formats import markdown
from kernelfleet.orchestrator.formats.text import change, plain, quantity, to_the_second, with_device, with_measure
from kernelfleet.workers.model.measures import TIME

HEADERS = ("machine", "series", "branch", "before", "after", "change", "status")
NUMBERS = HEADERS[3:6]
_MOST_IN_A_NOTICE, _MOST_IN_MARKDOWN, _LONGEST_IN_A_NOTICE = 5, 30, 200
#: Chat services find mentions and links even inside code spans, so the characters that start them are replaced.
_DEFUSED = str.maketrans({"@": "\uff20", "<": "\u2039", ">": "\u203a", "`": "'", "&": "\uff06"})


class FindingCells(NamedTuple):
    machine: str
    series: str
    branch: str
    before: str
    after: str
    change: str
    status: str


def title_of(rows: Sequence[RegressionRow]) -> str:
    machines = sorted({row["machine"] for row in rows})
    where = ", ".join(machines) if len(machines) <= 3 else f"{len(machines)} machines"
    since = to_the_second(min(row["at"] for row in rows))
    kind, measure = rows[0]["kind"], rows[0]["measure"]
    how = kind if measure == TIME or kind == "failing" else f"{kind} in {measure}"
    return f"{rows[0]['finding']}: {len(rows)} series {how} on {where}, from {since}"


def series_title(row: RegressionRow) -> str:
    return with_measure(row["id"], row["measure"])


def remarks_on(rows: Sequence[RegressionRow]) -> list[str]:
    remarks = [f"what changed: {what_changed(rows)}"]
    if projects := sorted({row["project"] for row in rows if row["project"]}):
        remarks.append(f"project: {', '.join(projects)}")
    if rows[0]["culprit"]:
        remarks.append(f"bisected to commit {rows[0]['culprit'][:10]}")
    if rows[0]["note"]:
        remarks.append(f"acknowledged: {rows[0]['note']}")
    return remarks


def cells_of(row: RegressionRow) -> FindingCells:
    status = [f"recovered on {row['recovered_at'][:10]}" if row["recovered_at"] else row["status"]]
    if row["gradual"]:
        status.append("gradual")
    if row["reason"]:
        status.append(row["reason"].partition("\n")[0])
    return FindingCells(
        machine=row["machine"],
        series=with_device(row["id"], row["device"]),
        branch=row["branch"] or "",
        before="" if row["before"] is None else quantity(row["before"], row["unit"]),
        after="" if row["after"] is None else quantity(row["after"], row["unit"]),
        change=change(row["ratio"]) if row["ratio"] else "",
        status=", ".join(status),
    )


def as_markdown(rows: Sequence[RegressionRow], summary: Sequence[str]) -> str:
    """Write the summary, and then as many findings as fit in a comment."""
    text = markdown.paragraphs(summary)
    findings = by_finding(rows)
    for shown, finding_rows in enumerate(findings):
        heading = f"### {markdown.code(title_of(finding_rows))}\n\n{markdown.paragraphs(remarks_on(finding_rows))}"
        room = markdown.MOST_BYTES - len((text + heading).encode())
        if room < 0:
            return f"{text}{len(findings) - shown:,} more findings do not fit in a comment.\n"
        as_is = NUMBERS if finding_rows[0]["measure"] == TIME else ("change",)  # A unit may be any text.
        lines = [
            [cell if header in as_is else markdown.code(cell) for header, cell in zip(HEADERS, cells, strict=True)]
            for cells in map(cells_of, finding_rows[:_MOST_IN_MARKDOWN])
        ]
        text += f"{heading}{markdown.table(HEADERS, NUMBERS, lines, room)}\n"
        if len(finding_rows) > _MOST_IN_MARKDOWN:
            text += f"And {len(finding_rows) - _MOST_IN_MARKDOWN:,} more series.\n\n"
    return text


def notice_of(rows: Sequence[RegressionRow]) -> str:
    lines = [title_of(rows), *remarks_on(rows)]
    for cells in map(cells_of, rows[:_MOST_IN_A_NOTICE]):
        how = f"{cells.before} to {cells.after}, {cells.change}".rstrip(", ") if cells.after else cells.status
        lines.append(f"{cells.series} on {cells.machine}: {how}")
    return _notice(lines, len(rows) - _MOST_IN_A_NOTICE)


def recovery_notice_of(titles: Sequence[str]) -> str:
    return _notice(titles[:_MOST_IN_A_NOTICE], len(titles) - _MOST_IN_A_NOTICE)


def _notice(lines: Sequence[str], more: int) -> str:
    quoted = [f"`{plain(line)[:_LONGEST_IN_A_NOTICE].translate(_DEFUSED)}`" for line in lines]
    return "\n".join([*quoted, f"and {more:,} more series"] if more > 0 else quoted)
