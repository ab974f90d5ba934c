"""Phrases that several commands' tables share."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kernelfleet.orchestrator.formats.text import disturbances, figure, plain

if TYPE_CHECKING:
    from kernelfleet.orchestrator.analysis.leads import Lead
    from kernelfleet.orchestrator.model.results import Share

WIDTH = 120
RANGE_NOTE = "A speed-up is shown as a range where the host's speed varied too much to give one figure."
ROUGH_NOTE = "~ marks a time that is uncertain by more than a third."


def noise_note(flags: Iterable[str], where: str, has_rivals: bool) -> str:
    """Say what disturbed some measurements, and what that means for their verdicts."""
    advice = "Run again on a quiet host."
    if has_rivals:
        advice = (
            "Rivals are timed in the same rounds, so a winner holds unless it is marked as too noisy to tell; for "
            "exact times, run again on a quiet host."
        )
    return f"Noise {where}: {disturbances(flags)}. Those times may read high. {advice}"


def lead_text(lead: "Lead") -> str:
    """Return a speed-up such as ``2.12×``. If the paired ratio and the quotient of the medians disagree, give both."""
    return "–".join(map(figure, lead.uncertain_range or [lead.ratio])) + "×"


def share_text(share: "Share") -> str:
    return f"{share.share:.0%} {share.ceiling.removesuffix(', all cores')}"


def wrapped(text: str, indent: str = "", width: int = WIDTH) -> list[str]:
    """Break text into lines that fit the width. ``indent`` starts every line but the first."""
    return textwrap.wrap(plain(text), width, subsequent_indent=indent, break_on_hyphens=False)


def shortened(text: str) -> str:
    """Cut text to one line."""
    line = plain(text)
    return line if len(line) <= WIDTH else line[: WIDTH - 1] + "…"
