"""Wrap another runner, so that it measures a project's benchmark files in this host's build of the project."""

import json
from collections.abc import Generator, Sequence
from dataclasses import replace

from kernelfleet.workers.building.projects import BuildFailed
from kernelfleet.workers.model.events import Event
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.model.project import ONLY
from kernelfleet.workers.model.sides import unnamed
from kernelfleet.workers.planning.ab_sides import import_path
from kernelfleet.workers.runners.interface import Assignment, Runner


def run(inner: Runner, assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    """Build each of the plan's projects on this host, and then measure with the runner ``inner``.

    The plan's paths point into the driver's build of the project, so they are first changed to point into this host's.
    """
    plan_json = json.dumps(replace(assignment.plan, tasks=list(tasks)).to_json())
    folders = []
    for key, project in assignment.plan.projects.items():
        try:
            root = yield from assignment.built(key)
        except BuildFailed as error:
            for task in tasks:
                unbuilt = [variant for variant in task.variants if key in (ONLY, unnamed(variant)[0])]
                others = [variant for variant in task.variants if variant not in unbuilt]
                yield from replace(task, variants=unbuilt).unmeasured(assignment.machine.name, "crashed", str(error))
                reason = f"there is nothing to compare it with: {key} does not build"
                yield from replace(task, variants=others).unmeasured(
                    assignment.machine.name, "skipped", reason, "unpaired"
                )
            return
        # Replace the build folder wherever it occurs in the plan. [1:-1] drops the quotes and keeps JSON's escapes.
        plan_json = plan_json.replace(json.dumps(project["built_at"])[1:-1], json.dumps(str(root))[1:-1])
        folders = import_path(root, root / project["folder"]) if key == ONLY else []
    plan = Plan.from_json(json.loads(plan_json))
    yield from inner(replace(assignment, plan=plan, import_path=folders), plan.tasks)
