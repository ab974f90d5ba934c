"""``report``: one HTML file to send to someone who will never install kernelfleet.

`with_narrowing` adds the filters that the history commands share, such as ``--machine`` and ``--since``.
"""

from typing import Annotated

from typer import Option

from kernelfleet.orchestrator.cli.options import Db, Known, Models, Output, Project
from kernelfleet.orchestrator.cli.output import write_out
from kernelfleet.orchestrator.cli.scoping import Narrowing, with_narrowing
from kernelfleet.orchestrator.cli.tally import counting_results
from kernelfleet.orchestrator.formats.text import to_the_second
from kernelfleet.workers.model.records import now


@with_narrowing
def report(
    narrowing: Narrowing,
    output: Output = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Give speeds relative to this machine. Default: the one that shares the most cases with others.",
        ),
    ] = None,
    models: Models = None,
    known: Known = None,
    db: Db = None,
    project: Project = None,
) -> None:
    """Write an HTML report that opens without a server.

    It compares the machines, and shows their dispatch choices, each --model's predicted speed and the open findings.
    """
    from kernelfleet.kernels.models.model import read_models
    from kernelfleet.orchestrator.model.predictions import ModelQuestion
    from kernelfleet.orchestrator.panels import html
    from kernelfleet.orchestrator.panels.report import chapters
    from kernelfleet.orchestrator.services.database import connect

    question = ModelQuestion(read_models(models or []), known=read_models(known or []), with_ops=True)
    with connect(db) as database, counting_results(database):
        content = chapters(database, narrowing.checked_scope(database), baseline, question)
    write_out(output, html.document(f"Written at {to_the_second(now())}. Times are for one call.", content))
