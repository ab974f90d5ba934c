"""Measure a project's benchmark files in this host's own build of the project, with any other runner."""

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
    """Build each project, and have ``inner`` measure with the driver's paths replaced by this host's."""
    text, folders = json.dumps(replace(assignment.plan, tasks=list(tasks)).to_json()), []
    for key, project in assignment.plan.projects.items():
        try:
            root = yield from assignment.built(key)
        except BuildFailed as error:
            for task in tasks:
                own = [variant for variant in task.variants if key in (ONLY, unnamed(variant)[0])]
                others = [variant for variant in task.variants if variant not in own]
                yield from replace(task, variants=own).unmeasured(assignment.machine.name, "crashed", str(error))
                reason = f"there is nothing to compare it with: {key} does not build"
                yield from replace(task, variants=others).unmeasured(assignment.machine.name, "skipped", reason)
            return
        text = text.replace(json.dumps(project["built_at"])[1:-1], json.dumps(str(root))[1:-1])
        folders = import_path(root, root / project["folder"]) if key == ONLY else []
    plan = Plan.from_json(json.loads(text))
    yield from inner(replace(assignment, plan=plan, import_path=folders), plan.tasks)
