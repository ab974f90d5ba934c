"""``outliers``: the hosts that are slower than their identical twins, or on which a variant fails."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kernelfleet.orchestrator.cli.gating import Strict, finish, gate_options
from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import MOST_LINES, say, show, the_rest
from kernelfleet.orchestrator.cli.scoping import Narrowing, with_narrowing
from kernelfleet.orchestrator.cli.tally import counting_results
from kernelfleet.orchestrator.formats.text import count, span, with_device
from kernelfleet.orchestrator.panels.blocks import Block, Line, table

if TYPE_CHECKING:
    from kernelfleet.orchestrator.analysis.outliers import SickHost


@with_narrowing
def outliers(
    narrowing: Narrowing,
    threshold: Annotated[
        str | None, Option(metavar="PERCENT", help="How much slower than its twins a host must be. Default: 15%.")
    ] = None,
    assume_twins: Annotated[
        bool, Option("--assume-twins", help="Take the chosen hosts of unknown hardware to be identical.")
    ] = False,
    strict: Strict = False,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Find hosts that are slower than identical ones.

    It needs three or more machines with the same hardware, called twins. The exit code is 1 if one is slower than its
    twins, or has a failing variant, and 3 if too few hosts have twins or the history has stopped.
    """
    from kernelfleet.orchestrator.services import outliers as service
    from kernelfleet.orchestrator.services.database import connect

    options = gate_options(threshold, strict, service.DEFAULTS.threshold)
    with connect(db) as database, counting_results(database):
        outcome = service.outliers(database, narrowing.checked_scope(database), options, assume_twins)
    show(outcome.rows, shown, lambda: _draw(outcome.rows))
    say(outcome.headline)
    finish(outcome)


def _draw(rows: Sequence["SickHost"]) -> Iterator[Block]:
    for row in rows:
        if row["ratio"]:
            yield from _draw_slow(row)
        if failing := row["failing"]:
            yield Line(f"{row['machine']}: {count(len(failing), 'variant')} failing", "strong")
            lines = (
                [
                    with_device(variant["id"], variant["device"]),
                    variant["branch"],
                    variant["since"][:10],
                    variant["reason"],
                ]
                for variant in failing[:MOST_LINES]
            )
            yield table(lines, "series", "branch", "since", "newest result")
            yield from the_rest(len(failing))


def _draw_slow(row: "SickHost") -> Iterator[Block]:
    title = f"{row['machine']}: {row['ratio']:.2f}× slower than its {row['twins']} twins"
    yield Line(f"{title}, on {row['slow']} of {row['judged']} kernels; likely trouble: {row['trouble']}", "strong")
    for name, (on_twins, on_host) in row["environment"].items():
        yield Line(f"its {name} is {on_host or 'none'}, and theirs {on_twins or 'none'}")
    lines = (
        [
            kernel["id"],
            span(kernel["median_ns"]),
            span(kernel["twins_ns"]),
            f"{kernel['ratio']:.2f}×",
            kernel["bound_by"],
        ]
        for kernel in row["kernels"][:MOST_LINES]
    )
    numbers = ("here", "twins", "ratio")
    yield table(lines, "kernel", *numbers, "bound by", numbers=numbers)
    yield from the_rest(len(row["kernels"]))
