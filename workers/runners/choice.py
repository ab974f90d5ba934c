"""Chooses the runner for each task. A new runner is added here."""

from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.runners import callables, pairs, tuning
from kernelfleet.workers.runners.interface import Runner


def runner_for(plan: Plan, task: Task) -> Runner:
    """Return the runner that measures a task. It is given the task together with its neighbours of the same runner."""
    if plan.duel:
        return pairs.run
    if plan.tuning and plan.tuning["spaces"]:
        return tuning.run
    return callables.run
