"""``regressions``: what got slower or began to fail, when, and what changed then."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.gating import Strict, Threshold, finish, gate_options
from kernelfleet.orchestrator.cli.options import Db, Format, GateFormat, Measure, Project, ShownByGate
from kernelfleet.orchestrator.cli.output import MOST_LINES, say, show, the_rest, write_out
from kernelfleet.orchestrator.cli.scoping import ByClass, Narrowing, with_narrowing
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.panels.blocks import Block, Line, table

if TYPE_CHECKING:
    from kernelfleet.orchestrator.analysis.findings import RegressionRow


@with_narrowing
def regressions(
    narrowing: Narrowing,
    everything: Annotated[
        bool, Option("--all", help="Also list what recovered, was acknowledged or got faster.")
    ] = False,
    ack: Annotated[
        str | None,
        Option(
            "--ack",
            "--acknowledge",
            metavar="FINDING",
            help="Accept a finding, so that it no longer fails. Needs --note.",
        ),
    ] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="With --ack, the reason for accepting it.")] = None,
    reopen: Annotated[str | None, Option(metavar="FINDING", help="Take an acknowledgement back.")] = None,
    by_class: ByClass = False,
    measure: Measure = None,
    threshold: Threshold = None,
    strict: Strict = False,
    notify: Annotated[
        list[str] | None,
        Option(
            metavar="URL",
            envvar="KERNELFLEET_NOTIFY",
            help="Send each new finding, and its recovery, to a web hook or an Apprise URL.",
        ),
    ] = None,
    db: Db = None,
    project: Project = None,
    shown: ShownByGate = GateFormat.table,
) -> None:
    """Find what got worse or began to fail, and when.

    Changes with one cause are grouped into a finding, which names the commits or the software that changed. The exit
    code is 1 while a finding is open, and 3 if the history is too short to judge or has stopped.
    """
    if (ack is None) != (note is None) or None not in (ack, reopen):
        raise InputError("give --ack FINDING with --note TEXT, or else --reopen FINDING")
    from kernelfleet.orchestrator.services import regressions as service
    from kernelfleet.orchestrator.services.database import connect
    from kernelfleet.orchestrator.services.notifying import Target

    options = gate_options(threshold, strict, measure=measure)
    targets = [Target(url) for url in notify or []]
    with connect(db, for_gate=True) as database:
        if (finding := reopen if ack is None else ack) is not None:
            rows = service.acknowledge(database, narrowing.checked_scope(database), by_class, finding, note, options)
            return _print(rows, shown)
        outcome = service.regressions(database, narrowing.checked_scope(database), by_class, options, targets)
    rows = [row for row in outcome.rows if everything or row["status"] == "open"]
    _print(rows, shown, [outcome.headline, *outcome.closing_lines])
    hidden = len(outcome.rows) - len(rows)
    say(f"{outcome.headline}; --all shows {count(hidden, 'other change')}" if hidden else outcome.headline)
    finish(outcome)


def _print(rows: Sequence["RegressionRow"], shown: GateFormat, summary: Sequence[str] = ()) -> None:
    from kernelfleet.orchestrator.formats.finding_text import as_markdown

    if shown is GateFormat.markdown:
        write_out(None, [as_markdown(rows, summary)])
    else:
        show(rows, Format(shown.value), lambda: _draw(rows))


def _draw(rows: Sequence["RegressionRow"]) -> Iterator[Block]:
    from kernelfleet.orchestrator.analysis.findings import by_finding
    from kernelfleet.orchestrator.formats import finding_text

    for finding_rows in by_finding(rows):
        yield Line(finding_text.title_of(finding_rows), "strong")
        yield from map(Line, finding_text.remarks_on(finding_rows))
        yield table(
            map(finding_text.cells_of, finding_rows[:MOST_LINES]), *finding_text.HEADERS, numbers=finding_text.NUMBERS
        )
        yield from the_rest(len(finding_rows))
