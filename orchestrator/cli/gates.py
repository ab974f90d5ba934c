"""``compare`` and ``ab``: is B slower than A?"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.measure import Selection, with_selection
from kernelfleet.orchestrator.cli.options import Db
from kernelfleet.orchestrator.cli.output import say
from kernelfleet.orchestrator.cli.scoping import ByClass, Narrowing, with_narrowing
from kernelfleet.orchestrator.cli.verdicts import ShownVerdicts, VerdictFormat, present

_SIDE = "A run's number, a commit, a label as K=V, a branch or a machine. KIND:VALUE says which."


@with_narrowing
def compare(
    narrowing: Narrowing,
    a: Annotated[str, Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, Argument(metavar="B", help="Ratios are its time over A's.")],
    by_class: ByClass = False,
    db: Db = None,
    shown: ShownVerdicts = VerdictFormat.table,
) -> None:
    """Compare stored results, by the noise between runs. The exit code is 1 if anything is slower."""
    from kernelfleet.orchestrator.services import compare as comparisons
    from kernelfleet.orchestrator.store import open_database

    with open_database(db) as database:
        base, head = (comparisons.side_of(database, text) for text in (a, b))
        rows = comparisons.compare(database, base, head, narrowing.scope(), by_class)
    raise Exit(present(rows, shown, f"{head} against {base}", gate=base.kind != "machine"))


@with_selection
def ab(
    selection: Selection,
    base: Annotated[str, Argument(metavar="BASE", help="A folder, or a git ref of the repository here.")],
    head: Annotated[str, Argument(metavar="HEAD", help="The same. Use . for the work tree as it is.")],
    address: Annotated[str | None, Option(metavar="RAY", help="A cluster's HOST:PORT, or auto.")] = None,
    db: Db = None,
    shown: ShownVerdicts = VerdictFormat.table,
) -> None:
    """Measure two versions of a project in turns, and say what got slower. Files are named relative to each side."""
    from kernelfleet.orchestrator.analysis import ab as verdicts
    from kernelfleet.orchestrator.cli.progress import LiveProgress
    from kernelfleet.orchestrator.services.measuring import conduct
    from kernelfleet.orchestrator.services.results import Report
    from kernelfleet.orchestrator.store import open_database
    from kernelfleet.workers.planning import ab_plan as planning
    from kernelfleet.workers.planning.ab_sides import sides_of

    for name in (name for name in ("check", "resume", "gguf") if getattr(selection, name)):
        raise InputError(f"--{name} does not go with ab")
    with tempfile.TemporaryDirectory() as scratch:
        sides = sides_of([base, head], Path(scratch).resolve())
        plan = planning.ab_plan(
            sides, selection.targets or [], selection.filters or [], selection.settings(), bool(address)
        )
        assert plan.duel
        if plan.duel["head"]["modules"] and not planning.is_kernelfleet(sides[1]):
            say("warning: a suite is installed code, so it is the same on both sides unless they hold its package")
        request = selection.request_for(plan)
        known = {"commit": sides[1].commit, "branch": None, "dirty": False if sides[1].commit else None}
        request = replace(
            request, provenance=request.provenance | known, labels={"base": base, "head": head} | request.labels
        )
        with open_database(db, write=True) as database:
            with LiveProgress() as progress:
                ended = conduct(database, request, progress, address)
            rows = verdicts.verdicts(Report.load(database, ended).results)
    code = present([{"run": ended.id} | row for row in rows], shown, f"{head} against {base}")
    raise Exit(code if ended.status == "complete" else 3)
