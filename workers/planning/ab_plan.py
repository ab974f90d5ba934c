"""One plan from both sides' benchmarks. Each side is read in a process of its own, since their modules share names."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.plan import Plan, Settings, Task
from kernelfleet.workers.model.records import case_key
from kernelfleet.workers.model.sides import SIDES, named
from kernelfleet.workers.planning import user_files
from kernelfleet.workers.planning.ab_sides import Side
from kernelfleet.workers.planning.selection import is_file
from kernelfleet.workers.runners.pairs import import_path
from kernelfleet.workers.stats.significance import THRESHOLD

#: Only released names, because a side may be a checkout of kernelfleet, which then runs this with its own code.
_LIST_TASKS = """
import json, os, sys
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
from kernelfleet.kernels import InputError
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.planning.selection import select
try:
    json.dump(select(*json.loads(sys.argv[1]), Settings())[0].to_json()["tasks"], answer)
except InputError as error:
    sys.exit(str(error))
answer.close()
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
    if any(Path(target).is_absolute() for target in targets):
        raise InputError("name benchmark files relative to each side; an absolute path would be the same file on both")
    with ThreadPoolExecutor() as pool:
        listed = list(pool.map(lambda side: _tasks_of(side, targets, filters), sides))
    tasks: dict[str, Task] = {}
    duel: dict[str, Any] = {"threshold": threshold}
    for name, side, own in zip(SIDES, sides, listed, strict=True):
        origins = {task.benchmark: task.origin for task in own}
        if outside := [o for o in origins.values() if is_file(o) and not Path(o).is_relative_to(side.root)]:
            raise InputError(f"{outside[0]} is not inside {side.title}, so it would be the same file on both sides")
        duel[name] = {
            "title": side.title,
            "root": str(side.root),
            "folder": side.folder.relative_to(side.root).as_posix(),
            "texts": user_files.gather_tree(side.root) if fleet else {},
            "files": {b: Path(o).relative_to(side.root).as_posix() for b, o in origins.items() if is_file(o)},
            "modules": {b: origin for b, origin in origins.items() if not is_file(origin)},
        }
        for task in own:
            both = tasks.setdefault(
                case_key(task.benchmark, task.params), replace(task, origin="", variants=[], on_gpu=[])
            )
            both.variants.extend(named(name, variant) for variant in task.variants)
            both.on_gpu.extend(named(name, variant) for variant in task.on_gpu)
    return Plan(list(tasks.values()), settings, duel=duel)


def is_kernelfleet(side: Side) -> bool:
    return (side.root / ".typing/kernelfleet").is_dir()


def _tasks_of(side: Side, targets: Sequence[str], filters: Sequence[str]) -> list[Task]:
    if not targets and not is_kernelfleet(side):
        found = sorted(path for pattern in _USUAL_FILES for path in side.folder.glob(pattern))
        targets = [
            str(path) for path in found if b"kernelfleet" in path.read_bytes() and b"benchmark(" in path.read_bytes()
        ]
        if not targets:
            raise InputError(f"{side.title} has no benchmark in {' or '.join(_USUAL_FILES)}; name the files to compare")
    done = subprocess.run(
        [sys.executable, "-P", "-c", _LIST_TASKS, json.dumps([targets, filters])],
        cwd=side.folder,
        env=user_files.importing_from(import_path(side.root, side.folder), os.environ),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise InputError(
            f"{side.title}: " + (done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
        )
    return [Task(**task) for task in json.loads(done.stdout)]
