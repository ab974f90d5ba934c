"""The rows of ``compare`` and ``ab`` for a measure other than time."""

from collections.abc import Sequence

from kernelfleet.orchestrator.model.verdicts import VerdictRow
from kernelfleet.workers.model.measures import Measure, ratio_of
from kernelfleet.workers.stats.measure_verdicts import judge

LOOKS_WORSE = "it looks worse, but its values are too few or too noisy to tell"
MAY_BE_WORSE = "its values are too few or too noisy to rule out twice the threshold"


def measure_row(
    of_time: VerdictRow,
    rule: Measure,
    base: Sequence[float],
    head: Sequence[float],
    others: Sequence[float] = (),
    obstacle: str | None = None,
) -> VerdictRow:
    """Judge one measure of the result that ``of_time`` is about. ``obstacle`` says why its sides do not compare."""
    row: VerdictRow = {
        **of_time,
        "measure": rule.name,
        "unit": rule.unit,
        "base_ns": None,
        "head_ns": None,
        "base": None,
        "head": None,
        "base_count": len(base),
        "head_count": len(head),
        "verdict": "inconclusive",
        "ratio": None,
        "ratio_low": None,
        "ratio_high": None,
        "difference": None,
        "reason": obstacle,
    }
    if obstacle:
        return row
    if not (base and head):
        row["reason"] = f"{'base' if head else 'head'} has no {rule.name}"
        row["base_status" if head else "head_status"] = "skipped"
        return row
    found = judge(rule, base, head, others)
    row["verdict"], row["base"], row["head"] = found.verdict, found.base, found.head
    row["difference"], row["ratio"] = found.head - found.base, ratio_of(found.base, found.head)
    if row["ratio"]:
        row["ratio_low"] = max(0.0, row["ratio"] - found.half_width / found.base)
        row["ratio_high"] = row["ratio"] + found.half_width / found.base
    if found.verdict == "inconclusive" and rule.is_worse(found.base, found.head):
        row["reason"] = LOOKS_WORSE
    elif found.verdict == "inconclusive" and found.may_be_far_worse(rule):
        row["reason"] = MAY_BE_WORSE
    elif found.verdict == "worse" and rule.better is None:
        row["reason"] = "it changed, and no direction is declared to be better"
    return row
