"""Recognise hosts that exist for only one job, such as CI runners."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from kernelfleet.workers.model.records import Machine

#: A class's hosts are short-lived once they have followed one another on this many occasions.
_FEWEST_OCCASIONS = 3
#: Hosts that measure the same code within this time may exist side by side.
_SIDE_BY_SIDE = timedelta(hours=12)


class OnlyRun(NamedTuple):
    """The run of a machine that has taken part in no other."""

    machine: Machine
    commit: str | None
    started_at: datetime


def short_lived(only_runs: Iterable[OnlyRun]) -> dict[str, str]:
    """Return the hardware class of each short-lived host, by its name.

    Being measured once is not enough, as that is true of any new fleet. Hosts of one class must have followed one
    another, each with its own commit or on its own day. A class that rests only on a CPU's name may hide different
    machines, and does not count.
    """
    by_class = defaultdict(list)
    for run in sorted(only_runs, key=lambda run: run.started_at):
        if run.machine.hardware.cpu_signature and run.machine.hardware.usable_cores:
            by_class[run.machine.hardware.class_key].append(run)
    return {run.machine.name: key for key, runs in by_class.items() if _follow_one_another(runs) for run in runs}


def _follow_one_another(runs: list[OnlyRun]) -> bool:
    occasions = runs[:1]
    for run in runs:
        if run.commit != occasions[-1].commit or run.started_at - occasions[-1].started_at > _SIDE_BY_SIDE:
            occasions.append(run)
    return len(occasions) >= _FEWEST_OCCASIONS
