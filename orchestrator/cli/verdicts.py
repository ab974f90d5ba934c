"""Print the outcome of ``compare`` or ``ab``, in any format."""

from typing import NoReturn

from kernelfleet.orchestrator.cli.gating import finish
from kernelfleet.orchestrator.cli.options import Format, GateFormat
from kernelfleet.orchestrator.cli.output import show, write_out
from kernelfleet.orchestrator.formats.verdicts import as_markdown
from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.orchestrator.model.verdicts import VerdictRow
from kernelfleet.orchestrator.panels.blocks import Answer
from kernelfleet.orchestrator.panels.comparison import verdict_table


def present(outcome: Outcome[VerdictRow], shown: GateFormat) -> NoReturn:
    """Print the rows and what was judged, and exit with the gate's code."""
    if shown is GateFormat.markdown:
        write_out(None, [as_markdown(outcome)])
    else:
        show(outcome.rows, Format(shown.value), lambda: [*verdict_table(outcome), Answer(outcome.headline)])
    finish(outcome)
