"""``regressions`` and ``outliers``: what is wrong, and what is likely to be behind it."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any

from rich.text import Text
from typer import Exit, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import Row, plain, say, show, span, table
from kernelfleet.orchestrator.cli.scoping import ByClass, Narrowing, with_narrowing

_MOST_LINES = 10


@with_narrowing
def regressions(
    narrowing: Narrowing,
    everything: Annotated[
        bool, Option("--all", help="Also what has recovered, is acknowledged, or got faster.")
    ] = False,
    ack: Annotated[
        str | None, Option("--ack", "--acknowledge", metavar="FINDING", help="Accept one, with --note.")
    ] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="Why it is accepted.")] = None,
    reopen: Annotated[str | None, Option(metavar="FINDING", help="Take an acknowledgement back.")] = None,
    by_class: ByClass = False,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Find what got slower, when, and what changed then. The exit code is 1 while any is open."""
    if (
        (ack is None) != (note is None)
        or (ack and reopen)
        or not (note is None or (note.strip() and note.isprintable()))
    ):
        raise InputError("give --ack FINDING with --note TEXT, in one line; or else --reopen FINDING")
    from kernelfleet.orchestrator.services import regressions as questions
    from kernelfleet.orchestrator.store import open_database

    with open_database(db) as database:
        if finding := ack or reopen:
            rows = questions.acknowledge(database, narrowing.scope(), by_class, finding, note)
            return show(rows, shown, lambda: _draw_findings(rows))
        found, count = questions.regressions(database, narrowing.scope(), by_class)
    still_open = [row for row in found if row["status"] == "open"]
    rows = found if everything else still_open
    show(rows, shown, lambda: _draw_findings(rows))
    others = f"; --all shows {len(found) - len(rows)} other change(s)" if len(rows) < len(found) else ""
    summary = f"{len({row['finding'] for row in still_open})} open finding(s) in {count:,} series{others}"
    say(summary if count else "nothing to analyse: no timed result is in that part of the history")
    raise Exit(int(bool(still_open)) if count else 3)


def _draw_findings(rows: list[Row]) -> Iterator[Any]:
    from kernelfleet.orchestrator.analysis.regressions import what_changed

    for name, group in itertools.groupby(rows, lambda row: row["finding"]):
        own = list(group)
        machines = sorted({row["machine"] for row in own})
        where = ", ".join(machines) if len(machines) <= 3 else f"{len(machines)} machines"
        title = f"{name}: {len(own)} series {'slower' if own[0]['ratio'] > 1 else 'faster'} on {where}"
        yield Text(plain(f"{title}, from {min(row['at'] for row in own)[:19]}Z"), "bold")
        yield plain(
            f"what changed: {what_changed(own)}" + (f"; acknowledged: {own[0]['note']}" if own[0]["note"] else "")
        )
        lines = (
            [
                *(row["machine"], row["id"], row["branch"], span(row["before_ns"]), span(row["after_ns"])),
                f"{row['ratio'] - 1:+.1%}",
                row["status"]
                + f" on {(row['recovered_at'] or '')[:10]}" * bool(row["recovered_at"])
                + ", gradual" * row["gradual"],
            ]
            for row in own[:_MOST_LINES]
        )
        numbers = ("before", "after", "change")
        yield table(lines, "machine", "series", "branch", *numbers, "status", right=numbers)
        yield _rest(own)


def _rest(rows: list[Row]) -> str:
    return f"and {len(rows) - _MOST_LINES} more, which --format json lists\n" * (len(rows) > _MOST_LINES)


@with_narrowing
def outliers(narrowing: Narrowing, db: Db = None, shown: Shown = Format.table) -> None:
    """Find hosts that are slower than their identical twins, by each one's latest results."""
    from kernelfleet.orchestrator.analysis.outliers import FEWEST_TWINS
    from kernelfleet.orchestrator.services import regressions as questions
    from kernelfleet.orchestrator.store import open_database

    with open_database(db) as database:
        rows, judged = questions.outliers(database, narrowing.scope())
    show(rows, shown, lambda: _draw_outliers(rows))
    lacking = f"nothing to compare: no hardware class has {FEWEST_TWINS} machines that measured the same code"
    say(f"{len(rows)} sick among {judged} hosts that have twins" if judged else lacking)
    raise Exit(int(bool(rows)) if judged else 3)


def _draw_outliers(rows: list[Row]) -> Iterator[Any]:
    for row in rows:
        title = f"{row['machine']}: {row['ratio']:.2f}× slower than its {row['twins']} twins"
        yield Text(
            plain(f"{title}, on {row['slow']} of {row['judged']} kernels; likely trouble: {row['trouble']}"), "bold"
        )
        if row["twins_assumed"]:
            yield "their hardware is unknown, so they are only taken to be twins; `import --hardware` tells them apart"
        for name, (theirs, own) in row["environment"].items():
            yield plain(f"its {name} is {own or 'none'}, and theirs {theirs or 'none'}")
        lines = (
            [k["id"], span(k["median_ns"]), span(k["twins_ns"]), f"{k['ratio']:.2f}×", k["bound_by"]]
            for k in row["kernels"][:_MOST_LINES]
        )
        numbers = ("here", "twins", "ratio")
        yield table(lines, "kernel", *numbers, "bound by", right=numbers)
        yield _rest(row["kernels"])
