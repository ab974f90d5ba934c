"""Which hosts should have been in the newest runs, and were not?"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TypedDict

from kernelfleet.orchestrator.model.runs import INCOMPLETE, Attendance
from kernelfleet.orchestrator.store import Database, run_lists

#: A host that has been away for longer than this is taken to be retired.
_PERIOD = timedelta(days=30)
#: A host is measured regularly once it has been in this many runs, and overdue after this many of its usual intervals.
_REGULAR_RUNS = 3
_OVERDUE = 1.5


class MissingHost(TypedDict):
    machine: str
    #: The last run that was to measure it.
    run: int
    reason: str


def missing_hosts(database: Database) -> list[MissingHost]:
    """Return the hosts that never joined their last run, dropped out of it, or are overdue for a regular run."""
    all_runs = run_lists.attendance(database, _PERIOD)
    runs_by_host: defaultdict[str, list[Attendance]] = defaultdict(list)
    for run in all_runs:
        for name in run.joined | run.absent:
            runs_by_host[name].append(run)
    cut_short = {host_runs[-1].run for host_runs in runs_by_host.values() if host_runs[-1].status == INCOMPLETE}
    dropouts = {run_id: _dropouts(database, run_id) for run_id in cut_short}
    found = []
    for name, host_runs in sorted(runs_by_host.items()):
        last = host_runs[-1]
        if name in last.absent:
            reason = f"it was expected in run {last.run}, and has not joined"
        elif name in dropouts.get(last.run, ()):
            reason = f"it dropped out of run {last.run}"
        elif _is_overdue(host_runs, all_runs[-1]):
            reason = f"it used to be measured regularly, and has not been since {last.started_at[:10]}"
        else:
            continue
        found.append(MissingHost(machine=name, run=last.run, reason=reason))
    return found


def _dropouts(database: Database, run_id: int) -> set[str]:
    """Return the hosts that lost results in a run. If every host did, the run itself failed, so none is blamed."""
    counts = run_lists.progress_by_machine(database, run_id)
    losers = {row["machine"] for row in counts if row["lost"]}
    return losers if len(losers) < len(counts) else set()


def _is_overdue(own: Sequence[Attendance], newest: Attendance) -> bool:
    if len(own) < _REGULAR_RUNS:
        return False
    starts = [datetime.fromisoformat(run.started_at) for run in own]
    usual = statistics.median_low(later - earlier for earlier, later in itertools.pairwise(starts))
    return datetime.fromisoformat(newest.started_at) - starts[-1] > _OVERDUE * max(usual, run_lists.ONE_NIGHT)
