"""``compare`` and ``ab``: is B slower than A?"""

from typing import Annotated

from typer import Argument, Option

from kernelfleet.orchestrator.cli.gating import AllowMissing, Strict, Threshold, gate_options
from kernelfleet.orchestrator.cli.measure import Address, Selection, with_selection
from kernelfleet.orchestrator.cli.options import Db, GateFormat, Measure, Project, ShownByGate
from kernelfleet.orchestrator.cli.scoping import ByClass, Narrowing, with_narrowing
from kernelfleet.orchestrator.cli.verdicts import present

_SIDE = (
    "The old side: a run's number, a commit, a label (K=V), a branch or a machine. "
    "If that is ambiguous, write commit:1234 or run:1234."
)


@with_narrowing
def compare(
    narrowing: Narrowing,
    a: Annotated[str, Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, Argument(metavar="B", help="The new side, named in the same way. A ratio is B's time over A's.")],
    by_class: ByClass = False,
    measure: Measure = None,
    threshold: Threshold = None,
    strict: Strict = False,
    allow_missing: AllowMissing = False,
    db: Db = None,
    project: Project = None,
    shown: ShownByGate = GateFormat.table,
) -> None:
    """Say whether B's stored results are slower than A's.

    A change must stand out from the usual noise between runs. The exit code is 1 if anything is slower, worse or
    fails in B, and 3 if too little could be compared, or if anything looks over 5% slower and is too noisy to tell.
    """
    from kernelfleet.orchestrator.services import compare as service
    from kernelfleet.orchestrator.services.database import connect

    options = gate_options(threshold, strict, measure=measure)
    with connect(db, for_gate=True) as database:
        outcome = service.compare(database, a, b, narrowing.checked_scope(database), by_class, options, allow_missing)
    present(outcome, shown)


@with_selection
def ab(
    selection: Selection,
    base: Annotated[
        str, Argument(metavar="BASE", help="The old version: a git ref or a folder. main... is where HEAD left main.")
    ],
    head: Annotated[str, Argument(metavar="HEAD", help="The new version. A dot means the work tree, with its edits.")],
    address: Address = None,
    measure: Measure = None,
    threshold: Threshold = None,
    strict: Strict = False,
    allow_missing: AllowMissing = False,
    extra_time: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            min=0,
            help="How long to go on measuring what is too noisy to judge. Default: as long again, and at least 300.",
        ),
    ] = None,
    db: Db = None,
    project: Project = None,
    shown: ShownByGate = GateFormat.table,
) -> None:
    """Measure two versions in turns; say what got slower.

    For example, `kernelfleet ab main... . bench.py` compares the work tree with the commit of main that it started
    from. Name the benchmark files relative to each version's folder. The exit code is 1 if anything is slower, needs
    more memory, is less accurate or fails in HEAD. It is 3 if HEAD skips what BASE measures, or if
    noise could hide a slowdown of 10%.
    """
    from kernelfleet.orchestrator.cli.progress import LiveProgress
    from kernelfleet.orchestrator.services import ab as service

    selection.refuse("ab", "check", "resume", "gguf", "branch")
    order, options = selection.order(), gate_options(threshold, strict, measure=measure)
    with LiveProgress() as progress:
        outcome = service.ab(db, base, head, order, progress, address, options, allow_missing, extra_time)
    present(outcome, shown)
