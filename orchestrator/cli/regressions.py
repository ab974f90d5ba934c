"""``regressions``: what got slower or began to fail, when, and what changed then."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from rich.console import RenderableType
from rich.text import Text
from typer import Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.gating import Strict, Threshold, finish, gate_options
from kernelfleet.orchestrator.cli.options import Db, Format, Shown
from kernelfleet.orchestrator.cli.output import MOST_LINES, say, show, table, the_rest
from kernelfleet.orchestrator.cli.scoping import ByClass, Narrowing, with_narrowing
from kernelfleet.orchestrator.formats.text import count, plain, span, to_the_second, with_device

if TYPE_CHECKING:
    from kernelfleet.orchestrator.analysis.findings import RegressionRow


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
    threshold: Threshold = None,
    strict: Strict = False,
    db: Db = None,
    shown: Shown = Format.table,
) -> None:
    """Find what got slower or began to fail, when, and what changed then. The exit code is 1 while any is open."""
    if (ack is None) != (note is None) or (ack and reopen):
        raise InputError("give --ack FINDING with --note TEXT, or else --reopen FINDING")
    from kernelfleet.orchestrator.services import regressions as service
    from kernelfleet.orchestrator.services.database import connect

    options = gate_options(threshold, strict)
    with connect(db) as database:
        if finding := ack or reopen:
            rows = service.acknowledge(database, narrowing.scope(), by_class, finding, note, options)
            return show(rows, shown, lambda: _draw(rows))
        outcome = service.regressions(database, narrowing.scope(), by_class, options)
    rows = [row for row in outcome.rows if everything or row["status"] == "open"]
    show(rows, shown, lambda: _draw(rows))
    hidden = len(outcome.rows) - len(rows)
    say(f"{outcome.headline}; --all shows {count(hidden, 'other change')}" if hidden else outcome.headline)
    finish(outcome)


def _draw(rows: Sequence["RegressionRow"]) -> Iterator[RenderableType]:
    from kernelfleet.orchestrator.analysis.findings import what_changed

    for name, group in itertools.groupby(rows, lambda row: row["finding"]):
        own = list(group)
        machines = sorted({row["machine"] for row in own})
        where = ", ".join(machines) if len(machines) <= 3 else f"{len(machines)} machines"
        since = to_the_second(min(row["at"] for row in own))
        yield Text(plain(f"{name}: {len(own)} series {own[0]['kind']} on {where}, from {since}"), "bold")
        yield plain(f"what changed: {what_changed(own)}")
        if own[0]["note"]:
            yield plain(f"acknowledged: {own[0]['note']}")
        numbers = ("before", "after", "change")
        yield table(map(_line, own[:MOST_LINES]), "machine", "series", "branch", *numbers, "status", right=numbers)
        yield the_rest(len(own))


def _line(row: "RegressionRow") -> list[str | None]:
    status = [f"recovered on {row['recovered_at'][:10]}" if row["recovered_at"] else row["status"]]
    if row["gradual"]:
        status.append("gradual")
    if row["reason"]:
        status.append(row["reason"])
    times = [span(ns) if ns else None for ns in (row["before_ns"], row["after_ns"])]
    change = f"{row['ratio'] - 1:+.1%}" if row["ratio"] else None
    return [row["machine"], with_device(row["id"], row["device"]), row["branch"], *times, change, ", ".join(status)]
