"""``list``: what can be measured."""

import itertools

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.cli.options import Db, Filters, Format, Gguf, Shown, Targets
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.panels.blocks import table


def list_benchmarks(
    targets: Targets = None, filters: Filters = None, gguf: Gguf = None, db: Db = None, shown: Shown = Format.table
) -> None:
    """List the cases and variants that can be measured.

    With no suite or file, list every built-in one.
    """
    from kernelfleet.orchestrator.services.benchmarks import list_variants

    rows = list_variants(targets or [], filters or [], gguf, say)
    cases = itertools.groupby(rows, lambda row: case_id(row["benchmark"], row["params"]))
    lines = ([case, [row["variant"] for row in variants]] for case, variants in cases)
    show(rows, shown, lambda: [table(lines, "case", "variants")])
