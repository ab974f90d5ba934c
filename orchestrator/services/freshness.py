"""Keep a gate from passing on a history that has stopped, and say what was left out for being dated in the future."""

from dataclasses import replace
from datetime import datetime, timedelta

from kernelfleet.orchestrator.analysis.rhythm import longest_silence
from kernelfleet.orchestrator.formats.text import count, in_a_sentence
from kernelfleet.orchestrator.model.outcome import PASSED, Outcome, R
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store import Database, run_lists
from kernelfleet.workers.model.records import now

#: Enough to see several nights of a fleet in which each host has a run of its own.
_MOST_RUNS = 5_000


def checked_for_age(outcome: Outcome[R], database: Database, scope: Scope) -> Outcome[R]:
    """Make a passing outcome incomplete if the newest result is overdue. Any other outcome only gets a note."""
    outcome = replace(outcome, notes=[*outcome.notes, *future_notes(database, scope)])
    times = run_lists.times_of_runs(database, scope, _MOST_RUNS)
    if not times:
        return outcome
    *starts, newest = times
    asked_at = datetime.fromisoformat(min(now(), scope.until or now()))
    age, limit = asked_at - newest, longest_silence(starts)
    if age <= limit:
        return outcome
    message = (
        f"the history has stopped: its newest result is {_days(age)} old, and one was due within {_days(limit)}. "
        f"Measure again, or ask about the past with --until {newest + timedelta(days=1):%Y-%m-%d}"
    )
    if outcome.exit_code == PASSED:
        return replace(outcome, gaps=[message])
    return replace(outcome, notes=[*outcome.notes, message])


def future_notes(database: Database, scope: Scope) -> list[str]:
    """Return a warning if results are left out because they are dated in the future."""
    ahead = [f"run {number}" for number in run_lists.runs_ahead(database)]
    if scope.until or not ahead:
        return []
    return [f"warning: left out results that are dated in the future: {in_a_sentence(ahead)}; see `runs exclude`"]


def _days(time: timedelta) -> str:
    hours = round(time / timedelta(hours=1))
    return count(hours, "hour") if hours < 72 else count(time.days, "day")
