"""A gate must not pass on a measure that a project declares and nothing reports, such as one that is misspelt."""

from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar

from kernelfleet.orchestrator.model.outcome import Outcome
from kernelfleet.workers.model.measures import TIME, Declarations
from kernelfleet.workers.system.perf_events import EVENTS

R = TypeVar("R")


def checked_for_measures(
    outcome: Outcome[R], declared: Declarations, reported: Collection[str], is_whole: bool
) -> Outcome[R]:
    """Make an outcome incomplete if its results lack a declared measure. A part of a project may well lack one."""
    reported = {TIME, *reported}
    unseen = [name for name, one in declared.items() if name not in reported and one.get("judge", True)]
    if not unseen:
        return outcome
    lacking = f"no result has {', '.join(unseen)}; they have {', '.join(sorted(reported))}"
    if counters := [name for name in unseen if name in EVENTS]:
        lacking += f"; measure with --counters {','.join(counters)}"
    if is_whole:
        return replace(outcome, gaps=[*outcome.gaps, lacking])
    return replace(outcome, notes=[*outcome.notes, f"warning: {lacking}"])
