"""``compare`` and ``ab``: is B slower than A?"""

from typing import Annotated

from typer import Argument

from kernelfleet.orchestrator.cli.gating import AllowMissing, Strict, Threshold, gate_options
from kernelfleet.orchestrator.cli.measure import Address, Selection, with_selection
from kernelfleet.orchestrator.cli.options import Db, GateFormat, ShownByGate
from kernelfleet.orchestrator.cli.scoping import ByClass, Narrowing, with_narrowing
from kernelfleet.orchestrator.cli.verdicts import present

_SIDE = "A run's number, a commit, a label as K=V, a branch or a machine. KIND:VALUE says which."


@with_narrowing
def compare(
    narrowing: Narrowing,
    a: Annotated[str, Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, Argument(metavar="B", help="Ratios are its time over A's.")],
    by_class: ByClass = False,
    threshold: Threshold = None,
    strict: Strict = False,
    allow_missing: AllowMissing = False,
    db: Db = None,
    shown: ShownByGate = GateFormat.table,
) -> None:
    """Compare stored results, by the noise between runs. The exit code is 1 if anything is slower."""
    from kernelfleet.orchestrator.services import compare as service
    from kernelfleet.orchestrator.services.database import connect

    options = gate_options(threshold, strict)
    with connect(db) as database:
        outcome = service.compare(database, a, b, narrowing.scope(), by_class, options, allow_missing)
    present(outcome, shown)


@with_selection
def ab(
    selection: Selection,
    base: Annotated[str, Argument(metavar="BASE", help="A folder, or a git ref of the repository here.")],
    head: Annotated[str, Argument(metavar="HEAD", help="The same. Use . for the work tree as it is.")],
    address: Address = None,
    threshold: Threshold = None,
    strict: Strict = False,
    allow_missing: AllowMissing = False,
    db: Db = None,
    shown: ShownByGate = GateFormat.table,
) -> None:
    """Measure two versions of a project in turns, and say what got slower. Files are named relative to each side."""
    from kernelfleet.orchestrator.cli.progress import LiveProgress
    from kernelfleet.orchestrator.services import ab as service

    selection.refuse("ab", "check", "resume", "gguf")
    order, options = selection.order(), gate_options(threshold, strict)
    with LiveProgress() as progress:
        outcome = service.ab(db, base, head, order, progress, address, options, allow_missing)
    present(outcome, shown)
