"""``tune``: each variant's fastest configuration on each case and machine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.measure import Address, Selection, with_selection
from kernelfleet.orchestrator.cli.options import Db, Format, Project, Shown
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.formats.text import count, plain

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.tuning_results import TuningRow

_MOST_DROPPED = 10


@with_selection
def tune(
    selection: Selection,
    seconds: Annotated[
        float | None,
        Option(
            "--time", metavar="SECONDS", help="The time for all the searches on one machine. Default: 20 for each case."
        ),
    ] = None,
    address: Address = None,
    db: Db = None,
    project: Project = None,
    shown: Shown = Format.table,
) -> None:
    """Find each tunable variant's fastest configuration.

    A variant is tunable if it is declared with tune=. Each case is searched on each machine.
    """
    from kernelfleet.orchestrator.cli.progress import LiveProgress
    from kernelfleet.orchestrator.panels.tuning import search_table
    from kernelfleet.orchestrator.services import tuning
    from kernelfleet.orchestrator.services.database import connect

    selection.refuse("tune", "check", "gguf")
    if selection.resume is not None and seconds is not None:
        raise InputError("--resume follows the run's own plan, so it does not go with --time")
    if selection.resume is None and not selection.targets:
        raise InputError("name the file whose variants are to be tuned, as in `kernelfleet tune bench.py`")
    request = tuning.plan_tuning(selection.order(), seconds) if selection.resume is None else selection.request()
    with connect(db, write=True) as database, LiveProgress() as progress:
        outcome = tuning.tune(database, request, progress, address)
    show(outcome.rows, shown, lambda: [search_table(outcome.rows)])
    _say_what_was_dropped(outcome.rows)
    for variant, name in sorted(
        {(f"{r['benchmark']}/{r['variant']}", name) for r in outcome.rows for name in r["idle"]}
    ):
        say(f"warning: {variant}: every value of {name} builds the same code, as if the source never uses {name}")
    raise Exit(outcome.exit_code)


def _say_what_was_dropped(rows: Sequence["TuningRow"]) -> None:
    """Name each dropped configuration once, however many cases and machines it failed on."""
    dropped = {
        f"{row['benchmark']}/{row['variant']} with {plain(trial['config'])}": f"{trial['status']}: {trial['reason']}"
        for row in rows
        if row["status"] != "skipped"
        for trial in row["dropped"]
    }
    for name, why in list(dropped.items())[:_MOST_DROPPED]:
        say(f"dropped {name}: {why}")
    if len(dropped) > _MOST_DROPPED:
        say(f"dropped {count(len(dropped) - _MOST_DROPPED, 'other configuration')} or more; see --format json")
