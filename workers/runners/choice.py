"""Chooses the runner for each task. A new runner is added here."""

import functools

from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.model.project import PROGRAM
from kernelfleet.workers.runners import ab_callables, ab_programs, built, callables, programs, tuning
from kernelfleet.workers.runners.interface import Runner

_BUILT_CALLABLES = functools.partial(built.run, callables.run)
_BUILT_AB = functools.partial(built.run, ab_callables.run)


def runner_for(plan: Plan, task: Task) -> Runner:
    """Return the runner for a task. Consecutive tasks that have the same runner are given to it together."""
    if task.origin == PROGRAM:
        return ab_programs.run if plan.duel else programs.run
    if plan.duel:
        return _BUILT_AB if plan.projects else ab_callables.run
    if plan.tuning and plan.tuning["spaces"]:
        return tuning.run
    return _BUILT_CALLABLES if plan.projects else callables.run
