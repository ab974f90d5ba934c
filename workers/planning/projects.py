"""Plan what a ``kernelfleet.toml`` describes: for ``run``, or on both sides of ``ab``."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.workers.building.projects import BuildFailed, build
from kernelfleet.workers.detection.hardware import choose_cpus, detect_hardware
from kernelfleet.workers.model.plan import Plan, Settings, Task
from kernelfleet.workers.model.project import DEFAULT_VARIANT, ONLY, PROGRAM, PROJECT_FILE, Project
from kernelfleet.workers.model.records import Result, case_key
from kernelfleet.workers.model.sides import HEAD, SIDES, named
from kernelfleet.workers.planning.ab_plan import declares_benchmarks, merged_plan, plan_of_side
from kernelfleet.workers.planning.ab_sides import Side, origins_of
from kernelfleet.workers.planning.project_file import (
    ProjectFile,
    is_project_file,
    read_packed_project_file,
    read_project_file,
)
from kernelfleet.workers.planning.selection import filtered
from kernelfleet.workers.system import trees
from kernelfleet.workers.system.archives import archive_path
from kernelfleet.workers.system.lock import HostLock

#: Shows the user a progress message.
Say = Callable[[str], None]
_MOST_LINKS_NAMED = 10


def project_target(targets: Sequence[str]) -> str | None:
    """Return the project file among some targets. With no target, that is the one in the current folder, if any."""
    if not targets:
        return PROJECT_FILE if Path(PROJECT_FILE).is_file() else None
    files = [target for target in targets if is_project_file(target)]
    if files and len(set(targets)) > 1:
        raise InputError(f'{files[0]} goes alone; list benchmark files in it, as in benchmarks = ["bench.py"]')
    return files[0] if files else None


@dataclass(frozen=True)
class _Packed:
    """A project whose ``kernelfleet.toml`` has been read, and whose files have been packed into an archive."""

    declared: ProjectFile
    project: Project

    def program_tasks(self) -> list[Task]:
        cases = self.declared.cases
        return [Task(PROGRAM, name, params, [DEFAULT_VARIANT]) for name in cases for params in cases[name]]

    def build_here(self, settings: Settings, say: Say) -> None:
        self.project["built_at"] = str(_build_here(self.project, settings, say))

    def built_side(self, title: str) -> Side:
        """Return the driver's build of the project as a `Side`, from which `plan_of_side` can read benchmark files."""
        root = Path(str(self.project["built_at"]))
        return Side(title, root, root / self.project["folder"], origins=self.project["origins"])


def project_plan(target: str, filters: Sequence[str], settings: Settings, say: Say) -> Plan:
    """Plan a project's programs and benchmark files."""
    file = Path(target).resolve()
    declared = read_project_file(file)
    return _plan_of(file, declared, Side(target, trees.root_of(file.parent), file.parent), filters, settings, say)


def commit_plan(side: Side, targets: Sequence[str], filters: Sequence[str], settings: Settings, say: Say) -> Plan:
    """Plan a project, or some benchmark files, as they are in a commit. One that it lacks comes from the work tree."""
    project = project_target(targets)
    files = [os.path.relpath(target) for target in ([project] if project else targets)]
    for file in files:
        own = (side.folder / file).resolve()
        if not own.is_relative_to(side.root):
            raise InputError(f"{file} is not inside the repository, so it would be the same at every commit")
        if not own.exists():
            own.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, own)
    own = (side.folder / files[0]).resolve()
    declared = read_project_file(own) if project else ProjectFile(None, files, {}, {})
    side = replace(side, folder=own.parent) if project else side
    return _plan_of(Path(files[0]).resolve(), declared, side, filters, settings, say)


def _plan_of(
    file: Path, declared: ProjectFile, side: Side, filters: Sequence[str], settings: Settings, say: Say
) -> Plan:
    packed = _pack(file, declared, side, [side], filters, say)
    plan = Plan([], settings)
    if declared.benchmarks:
        packed.build_here(settings, say)
        plan = plan_of_side(packed.built_side(side.title), packed.declared.benchmarks, [], settings)
    return _with_programs(plan, packed.program_tasks(), {ONLY: packed.project}, filters)


def project_ab_plan(
    sides: Sequence[Side], target: str, filters: Sequence[str], settings: Settings, threshold: float, say: Say
) -> Plan:
    """Plan a project on both sides. A side that has no project file yet uses the one in the current folder."""
    packed = {}
    for name, side in zip(SIDES, sides, strict=True):
        side_file = side.folder / target
        file = side_file if side_file.exists() and not Path(target).is_absolute() else Path(target).resolve()
        folder = side.folder if Path(target).is_absolute() else side_file.parent.resolve()
        with _naming(side):
            packed[name] = _pack(file, read_project_file(file), replace(side, folder=folder), sides, filters, say)
    plan = Plan([], settings, duel={"threshold": threshold})
    if files := list(dict.fromkeys(file for one in packed.values() for file in one.declared.benchmarks)):
        for side_project, side in zip(packed.values(), sides, strict=True):
            with _naming(side):
                side_project.build_here(settings, say)
        built = [side_project.built_side(side.title) for side_project, side in zip(packed.values(), sides, strict=True)]
        listed = [side_project.declared.benchmarks for side_project in packed.values()]
        with ThreadPoolExecutor() as pool:
            side_plans = list(pool.map(_plan_of_files, built, listed, [files] * 2, [settings] * 2))
        plan = merged_plan(built, side_plans, settings, False, threshold)
    programs: dict[str, Task] = {}
    for name, side_project in packed.items():
        for task in side_project.program_tasks():
            merged = programs.setdefault(case_key(task.benchmark, task.params), replace(task, variants=[]))
            merged.variants.append(named(name, DEFAULT_VARIANT))
    projects = {name: side_project.project for name, side_project in packed.items()}
    plan = replace(plan, measures=packed[HEAD].declared.measures)
    return _with_programs(plan, list(programs.values()), projects, filters)


@contextmanager
def _naming(side: Side) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{side.title}: {error}") from None


def _plan_of_files(side: Side, listed: list[str], of_either: list[str], settings: Settings) -> Plan:
    """Plan the benchmark files that a side lists, and those that only the other lists, if they work on this side."""
    plan = plan_of_side(side, listed, [], settings) if listed else Plan([])
    for file in of_either:
        if file not in listed and declares_benchmarks(side.folder / file):
            with suppress(InputError):
                plan, listed = plan_of_side(side, [*listed, file], [], settings), [*listed, file]
    return plan


def _with_programs(plan: Plan, programs: list[Task], projects: dict[str, Project], filters: Sequence[str]) -> Plan:
    """Add the programs to a plan of benchmark files. Only the hosts can tell which programs the filters match."""
    clashes = {task.benchmark for task in plan.tasks} & {task.benchmark for task in programs}
    if clashes:
        raise InputError(f"a program and a benchmark are both named {min(clashes)!r}; rename one")
    tasks = filtered(plan.tasks, filters, on_sides=bool(plan.duel)) + programs
    if not tasks:
        raise nothing_matches(filters)
    return replace(plan, tasks=tasks, projects=projects)


def with_env_values(stored: Plan) -> Plan:
    """Give a stored plan the values of its programs' ``env``, which are not stored, by reading the project again.

    A cluster's driver lacks the project's own file, and so reads the copy that the run was started with.
    """
    project = stored.projects.get(ONLY)
    if not project or not any(program["env"] for program in project["programs"].values()):
        return stored
    file = Path(project["file"])
    try:
        if file.exists():
            declared = read_project_file(file)
        else:
            member = Path(project["folder"], file.name).as_posix()
            declared = read_packed_project_file(archive_path(project["tree"]), member)
    except (OSError, KeyError):
        raise InputError(f"{file} is gone, and the values of its env are not stored; start a new run") from None
    programs = {}
    for name, program in project["programs"].items():
        env = declared.programs[name]["env"] if name in declared.programs else {}
        if env.keys() != program["env"].keys():
            raise InputError(f"the env of programs.{name} in {file} no longer sets the same variables; start a new run")
        programs[name] = program | {"env": env}
    return replace(stored, projects={ONLY: project | {"programs": programs}})


def refuse_unmatched_filters(plan: Plan, results: Sequence[Result]) -> None:
    """Raise if ``-k`` matched nothing. With a project's programs, that is known only after the hosts built them."""
    project = plan.projects.get(ONLY)
    if project and project["filters"] and not results:
        raise nothing_matches(project["filters"])


def nothing_matches(filters: Sequence[str]) -> InputError:
    return InputError(f"no case or variant of the project matches {' or '.join(map(repr, filters))}")


def _pack(
    file: Path, declared: ProjectFile, side: Side, sides: Sequence[Side], filters: Sequence[str], say: Say
) -> _Packed:
    """Pack ``side``, which is one of ``sides``. Its folder is the one in which the project's commands run."""
    if not side.folder.is_relative_to(side.root):
        raise InputError(f"{file} is not inside {side.root}")
    tree = trees.pack(side.root, side.origin, side.versions)
    for link, target in list(tree.outward_links.items())[:_MOST_LINKS_NAMED]:
        lack = "every host needs its own copy there" if target.exists() else "there is no such file"
        say(f"warning: {link} is a link to {target}, outside the project, and {lack}")
    uses_pytest = any(program["format"] == "pytest-benchmark" for program in declared.programs.values())
    project = Project(
        file=str(file),
        tree=tree.digest,
        folder=side.folder.relative_to(side.root).as_posix(),
        origins=origins_of(sides),
        build=declared.build,
        programs=declared.programs,
        has_own_python=uses_pytest and not declared.benchmarks,
        filters=list(filters),
        built_at=None,
    )
    return _Packed(declared, project)


def _build_here(project: Project, settings: Settings, say: Say) -> Path:
    """Build a project on this host, since its benchmark files may import what the build makes."""
    hardware, deadline = detect_hardware(), time.monotonic() + settings.wait
    with closing(HostLock()) as lock:
        while not lock.try_acquire():
            if time.monotonic() > deadline:
                raise InfrastructureError(f"another run held this host for more than {settings.wait:g} s")
            time.sleep(0.05)
        if project["build"]:
            say("building the project here, to read its benchmark files")
        with closing(build(project, hardware, choose_cpus(hardware)[1])) as steps:
            try:
                while True:
                    next(steps)
            except StopIteration as finished:
                return Path(finished.value)
            except BuildFailed as error:
                raise InputError(f"its benchmark files cannot be read, because {error}") from None
