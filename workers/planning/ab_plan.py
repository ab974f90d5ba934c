"""Build the plan for ``ab``. Each side's benchmarks are read in a separate process, since their modules share names."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.plain import from_plain
from kernelfleet.workers.model.plan import Plan, Settings, Task
from kernelfleet.workers.model.records import case_key
from kernelfleet.workers.model.sides import SIDES, SideCode, named
from kernelfleet.workers.planning import isolation
from kernelfleet.workers.planning.ab_sides import Side, import_path
from kernelfleet.workers.planning.selection import is_file
from kernelfleet.workers.stats.significance import THRESHOLD
from kernelfleet.workers.system import own_code, user_files

#: The code that lists a side's tasks. A side may be another checkout of kernelfleet, whose modules this code then
#: imports, so the names that it uses must stay.
_READ_PLAN = """
def answer(targets, filters):
    from kernelfleet.workers.model.plan import Settings
    from kernelfleet.workers.planning.selection import select
    return select(targets, filters, Settings())[0].to_json()
"""
_USUAL_FILES = ("bench*.py", "bench*/*.py")


def ab_plan(
    sides: Sequence[Side],
    targets: Sequence[str],
    filters: Sequence[str],
    settings: Settings,
    fleet: bool,
    threshold: float = THRESHOLD,
) -> Plan:
    """Plan a comparison of some suites or files on two sides."""
    if any(Path(target).is_absolute() for target in targets):
        raise InputError("name benchmark files relative to each side; an absolute path would be the same file on both")
    with ThreadPoolExecutor() as pool:
        side_plans = list(pool.map(lambda side: plan_of_side(side, targets, filters, settings), sides))
    return merged_plan(sides, side_plans, settings, fleet, threshold)


def merged_plan(
    sides: Sequence[Side], side_plans: Sequence[Plan], settings: Settings, fleet: bool, threshold: float
) -> Plan:
    """Join each side's own plan. With ``fleet``, the result carries their code, for hosts that do not have it."""
    tasks: dict[str, Task] = {}
    stored: dict[str, Any] = {"threshold": threshold}
    for name, side, side_plan in zip(SIDES, sides, side_plans, strict=True):
        stored[name] = _code_of(side, side_plan, fleet)
        for task in side_plan.tasks:
            empty = replace(task, origin="", variants=[], on_gpu=[], gpu_kinds={})
            merged = tasks.setdefault(case_key(task.benchmark, task.params), empty)
            merged.variants.extend(named(name, variant) for variant in task.variants)
            merged.on_gpu.extend(named(name, variant) for variant in task.on_gpu)
            merged.gpu_kinds.update({named(name, variant): task.kind_of(variant) for variant in task.on_gpu})
    return Plan(list(tasks.values()), settings, duel=stored)


def _code_of(side: Side, own: Plan, fleet: bool) -> SideCode:
    tasks = own.tasks
    files = {task.benchmark: Path(task.origin) for task in tasks if is_file(task.origin)}
    for path in files.values():
        if not path.is_relative_to(side.root):
            raise InputError(f"{path} is not inside {side.title}, so it would be the same file on both sides")
    return SideCode(
        title=side.title,
        root=str(side.root),
        origins=list(side.origins),
        folder=side.folder.relative_to(side.root).as_posix(),
        texts=user_files.gather_tree(side.root, own.files) if fleet else {},
        files={benchmark: path.relative_to(side.root).as_posix() for benchmark, path in files.items()},
        modules={task.benchmark: task.origin for task in tasks if not is_file(task.origin)},
    )


def is_kernelfleet(side: Side) -> bool:
    """Say whether a side is a checkout of this project, whose built-in suites can then be compared."""
    return (side.root / ".typing/kernelfleet").is_dir()


def usual_files(folder: Path) -> list[str]:
    """Return the files in a folder that match ``bench*.py`` or ``bench*/*.py`` and seem to declare a benchmark."""
    found = sorted(path for pattern in _USUAL_FILES for path in folder.glob(pattern))
    return [str(path) for path in found if declares_benchmarks(path)]


def declares_benchmarks(path: Path) -> bool:
    """Say whether a file seems to declare a benchmark, without running it."""
    return path.is_file() and all(word in path.read_bytes() for word in (b"kernelfleet", b"benchmark("))


def plan_of_side(side: Side, targets: Sequence[str], filters: Sequence[str], settings: Settings) -> Plan:
    """List a side's tasks and files, in a process that imports the side's code."""
    if not targets and not is_kernelfleet(side):
        targets = usual_files(side.folder)
        if not targets:
            raise InputError(f"{side.title} has no benchmark in {' or '.join(_USUAL_FILES)}; name the files to compare")
    path = import_path(side.root, side.folder)
    environment = own_code.preferring(side.root, side.folder, side.origins, user_files.importing_from(path, os.environ))
    files = " or ".join(targets) or "its suites"
    try:
        listed = isolation.ask(_READ_PLAN, [targets, filters], files, settings, side.folder, environment)
    except InputError as error:
        raise InputError(f"{side.title}: {error}") from None
    tasks = [from_plain(Task, task) for task in listed["tasks"]]
    return Plan(tasks, settings, listed["files"], listed["must_beat"])
