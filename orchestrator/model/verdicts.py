"""A row of ``compare`` or of ``ab``: one variant of one case on one machine, on both sides."""

from typing import NotRequired, TypedDict

from kernelfleet.orchestrator.model.history import VariantOnMachine
from kernelfleet.workers.stats.significance import Verdict


class SideFacts(TypedDict):
    """Each side's time, status, and count of results (for ``ab``, of pairs). A missing side has no status."""

    base_ns: float | None
    base_count: int
    base_status: str | None
    head_ns: float | None
    head_count: int
    head_status: str | None
    #: The two sides' values in the row's measure, and its unit.
    base: float | None
    head: float | None
    unit: str


class Ruling(TypedDict):
    verdict: Verdict
    #: Head's value minus base's. None if the two could not be compared.
    difference: float | None
    #: Head's value divided by base's, and its 95% interval. None also if either is not positive.
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    reason: str | None


class VerdictRow(VariantOnMachine, SideFacts, Ruling):
    #: Only from ``ab``.
    run: NotRequired[int]
    #: Only when two machines are compared. ``machine`` is then the head.
    base_machine: NotRequired[str]


def not_compared(reason: str) -> Ruling:
    return Ruling(verdict="inconclusive", difference=None, ratio=None, ratio_low=None, ratio_high=None, reason=reason)


def is_compared(row: VerdictRow) -> bool:
    return row["difference"] is not None
