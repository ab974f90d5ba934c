"""The command that measures one result again."""

import shlex

from kernelfleet.orchestrator.services.results import result_id
from kernelfleet.orchestrator.store.runs import Run
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Machine, Result, case_key


def command_for(run: Run, result: Result, machine: Machine | None) -> str | None:
    """None for a result that `kernelfleet run` did not make."""
    task = next((task for task in run.plan.tasks if case_key(task.benchmark, task.params) == result.key[1]), None)
    if task is None or run.plan.duel:
        return None
    settings, words = run.plan.settings, ["kernelfleet", "run"]
    words += [task.origin if task.origin in run.plan.files else task.benchmark, "-k", result_id(result)]
    words += ["--gguf", task.extras["source"]["path"]] if "source" in task.extras else []
    words += ["--isa", machine.hardware.isa] if machine else []
    words += ["--on", result.machine] + ["--check"] * settings.check
    words += ["--cpus", ",".join(map(str, settings.cpus))] if settings.cpus else []
    for name in ("budget", "timeout"):
        words += [f"--{name}", f"{getattr(settings, name):g}"] * (getattr(settings, name) != getattr(Settings, name))
    return shlex.join(words)
