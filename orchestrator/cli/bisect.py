"""``bisect``: the commit that made a benchmark slower."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.gating import Strict, Threshold, finish, gate_options
from kernelfleet.orchestrator.cli.measure import Address, Selection, with_selection
from kernelfleet.orchestrator.cli.options import Db, Format, Measure, Project, Shown
from kernelfleet.orchestrator.cli.output import show
from kernelfleet.orchestrator.formats.text import quantity
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.panels.blocks import Block, Line, table

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.bisecting import BisectRow


@with_selection
def bisect(
    selection: Selection,
    finding: Annotated[
        str | None, Option(metavar="ID", help="Bisect this finding of `kernelfleet regressions`.")
    ] = None,
    faster: Annotated[
        bool, Option("--faster", help="Find the commit that made it faster, or another measure better.")
    ] = False,
    measure: Measure = None,
    address: Address = None,
    threshold: Threshold = None,
    strict: Strict = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Find the commit that made a benchmark slower, or faster.

    Write `bisect GOOD BAD [FILE]...`, where GOOD and BAD are git refs of the repository in this folder, or else `bisect
    --finding ID`. The exit code is 1 if the commit is found, 0 if BAD is not slower than GOOD, and 3 if only a range of
    commits can be given.
    """
    from kernelfleet.orchestrator.cli.progress import QuietProgress
    from kernelfleet.orchestrator.services import bisecting

    selection.refuse("bisect", "check", "resume", "gguf", "branch")
    order, options = selection.order(), gate_options(threshold, strict, measure=measure)
    if finding and faster:
        raise InputError("a finding is a change for the worse, so --faster does not go with --finding")
    if finding:
        outcome = bisecting.bisect_finding(db, finding, order, QuietProgress(), address, options)
    elif len(order.targets) < 2:
        raise InputError("give two commits, as in `kernelfleet bisect v1.0 main`, or else --finding ID")
    else:
        good, bad, *files = order.targets
        outcome = bisecting.bisect(
            db, good, bad, replace(order, targets=files), QuietProgress(), address, options, faster
        )
    show(outcome.rows, shown, lambda: _draw(outcome, faster))
    finish(outcome)


def _draw(outcome: Outcome["BisectRow"], faster: bool) -> Iterator[Block]:
    from kernelfleet.orchestrator.services.bisecting import verdict_in_words

    culprit = Line("the change") if faster else Line("bad: the culprit", "bad")
    lines = (
        [
            row["commit"][:10],
            f"{row['ratio']:.3f}" if row["ratio"] else "timeout" if row["verdict"] == "bad" and row["reason"] else "",
            "" if row["value"] is None else quantity(row["value"], row["unit"]),
            culprit if row["culprit"] else verdict_in_words(row["verdict"], faster),
            row["subject"],
        ]
        for row in outcome.rows
    )
    yield table(lines, "commit", "ratio", "value", "verdict", "", numbers=["ratio", "value"])
    yield Line()
    yield Line(outcome.headline)
