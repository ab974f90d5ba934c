"""From suites, files and filters to a plan."""

from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from kernelfleet.kernels import Benchmark, Variant
from kernelfleet.kernels.api import Params, case_id, catalog
from kernelfleet.kernels.api.spelling import composed_params
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.workers.model.id_filter import matching
from kernelfleet.workers.model.plan import Plan, Settings, Task
from kernelfleet.workers.model.records import CPU, case_key
from kernelfleet.workers.model.sides import unnamed
from kernelfleet.workers.system import user_files

QUICK, FULL = "quick", "full"


def select(
    targets: Sequence[str], filters: Sequence[str], settings: Settings, gguf: Path | None = None
) -> tuple[Plan, dict[str, Benchmark]]:
    """Return the plan, and the benchmarks in it. This imports users' files into the calling process.

    With no target the suite is ``quick``; but a filter that matches nothing there is tried on ``full``, so that
    any result's id can be pasted back. With ``gguf``, that model's tensors replace the cases of each family that can
    read a model.
    """
    if targets:
        attempts = [targets]
    elif gguf:
        attempts = [_families_that_read_models()]
    else:
        attempts = [[QUICK], [FULL]]
    for attempt in attempts:
        tasks, declared = _collect(attempt, settings.check)
        if gguf:
            tasks = _with_model(tasks, declared, gguf)
        tasks = filtered(tasks, filters)
        if tasks:
            chosen = {task.benchmark: declared[task.benchmark] for task in tasks}
            return _plan(tasks, chosen, settings), chosen
    wanted = " or ".join(map(repr, filters))
    raise InputError(f"no case or variant in {', '.join(attempt)} matches {wanted}; `kernelfleet list` shows their ids")


def _plan(tasks: list[Task], benchmarks: dict[str, Benchmark], settings: Settings) -> Plan:
    origins = dict.fromkeys(task.origin for task in tasks)
    files = {
        origin: user_files.gather(Path(origin), _variants_from(origin, tasks, benchmarks))
        for origin in origins
        if is_file(origin)
    }
    return Plan(tasks, settings, files, _required_wins(tasks, benchmarks))


def _required_wins(tasks: list[Task], benchmarks: dict[str, Benchmark]) -> dict[str, dict[str, str]]:
    """Return `Plan.must_beat`."""
    rules: dict[str, dict[str, str]] = {}
    for task in tasks:
        variants = benchmarks[task.benchmark].variants
        for name in task.variants:
            rule = variants[name].must_beat
            if rival := rule(**task.params) if callable(rule) else rule:
                if rival not in variants:
                    raise InputError(f"must_beat gave {rival!r}, which is not a variant of {task.benchmark}")
                rules.setdefault(case_key(task.benchmark, task.params) if callable(rule) else task.benchmark, {})[
                    name
                ] = rival
    return rules


def _variants_from(origin: str, tasks: list[Task], benchmarks: dict[str, Benchmark]) -> list[Variant]:
    """Return the variants that are planned from one file."""
    names = dict.fromkeys((task.benchmark, name) for task in tasks if task.origin == origin for name in task.variants)
    return [benchmarks[benchmark].variants[name] for benchmark, name in names]


def is_file(target: str) -> bool:
    """Say whether a target or an origin names a user's file, and not a suite or a module."""
    return target.endswith(".py") or "/" in target


def _collect(targets: Sequence[str], check: bool) -> tuple[list[Task], dict[str, Benchmark]]:
    """Return a task for every case of the targets, and their benchmarks by name."""
    # Files load first, because a file may import a built-in benchmark to add a variant. The file is then that
    # benchmark's origin.
    loaded = {str(Path(t).resolve()): _load(Path(t)) for t in dict.fromkeys(targets) if is_file(t)}
    members = [(origin, b, b.timed) for origin, benchmarks in loaded.items() for b in benchmarks.values()]
    members += [member for target in targets if not is_file(target) for member in _suite(target)]
    declared: dict[str, Benchmark] = {}
    origins: dict[str, str] = {}
    tasks: dict[str, Task] = {}
    for origin, benchmark, cases in members:
        name = benchmark.name
        if declared.setdefault(name, benchmark) is not benchmark:
            raise InputError(f"{origins[name]} and {origin} both declare a benchmark named {name!r}; rename one")
        origins.setdefault(name, origin)
        gpu_kinds = {
            variant.name: str(variant.device) for variant in benchmark.variants.values() if variant.device != CPU
        }
        for params in map(composed_params, cases + (benchmark.checked if check else [])):
            task = Task(
                origins[name], name, params, list(benchmark.variants), on_gpu=list(gpu_kinds), gpu_kinds=gpu_kinds
            )
            tasks.setdefault(case_key(name, params), task)
    return _spread_ceilings(list(tasks.values())), declared


def _load(path: Path) -> dict[str, Benchmark]:
    with chdir(Path.cwd()):  # The file may call chdir, and the other targets are relative paths.
        return catalog.load_file(path)


def _spread_ceilings(tasks: list[Task]) -> list[Task]:
    """Spread the benchmarks that measure ceilings through the run, so that one busy period cannot spoil them all.

    Their cases are repeated, and the parameter ``take`` numbers the repeats from 1.
    """
    module = catalog.families()["ceilings"]
    ceilings = [task for task in tasks if task.origin == module]
    others = [task for task in tasks if task.origin != module]
    repeats = max((task.params["take"] for task in ceilings), default=1)
    spacing = (len(others) or 0.1) / max(1, repeats - 1)
    places = [(index + 0.5, task) for index, task in enumerate(others)]
    places += [((task.params["take"] - 1) * spacing, task) for task in ceilings]
    return [task for _, task in sorted(places, key=lambda place: place[0])]


def _suite(name: str) -> Iterator[tuple[str, Benchmark, list[Params]]]:
    """Yield the module, the benchmark and the cases of each member of a suite."""
    families = catalog.families()
    modules = [families[name]] if name in families else list(families.values())
    known = {QUICK, FULL, *families}
    for module in modules:
        for benchmark in catalog.load_module(module).values():
            known |= {benchmark.name, *benchmark.suites}
            if name in (FULL, benchmark.name, *families):
                yield module, benchmark, benchmark.timed
            elif name in benchmark.suites:
                yield module, benchmark, benchmark.suites[name]
    if name not in known:
        raise unknown("suite", name, known)


def _families_that_read_models() -> list[str]:
    return [
        family
        for family, module in catalog.families().items()
        if any(map(catalog.model_reader, catalog.load_module(module).values()))
    ]


def _with_model(tasks: list[Task], benchmarks: dict[str, Benchmark], path: Path) -> list[Task]:
    """Replace the cases of each family that can read a GGUF model with cases made from the model at ``path``."""
    readers = {name: catalog.model_reader(benchmark) for name, benchmark in benchmarks.items()}
    templates = {task.benchmark: task for task in tasks}
    from_model = [
        replace(templates[case.benchmark], params=case.params, extras=case.extras)
        for read in dict.fromkeys(readers.values())
        if read
        for case in read(path)
        if case.benchmark in templates
    ]
    if not from_model and any(readers.values()):
        raise InputError(f"{path} has no tensor for these benchmarks; `kernelfleet run --gguf FILE` takes every type")
    if not from_model:
        suites = _families_that_read_models()
        raise InputError(f"--gguf goes with the {' or '.join(suites)} suite: kernelfleet run {suites[0]} --gguf FILE")
    return [task for task in tasks if not readers[task.benchmark]] + from_model


def filtered(tasks: list[Task], filters: Sequence[str], on_sides: bool = False) -> list[Task]:
    """Keep the variants whose ids match a filter, and the tasks that have any.

    Set ``on_sides`` for the tasks of an ``ab``, so that ``base:`` or ``head:`` before a variant's name is ignored.
    """
    if not filters:
        return tasks

    def id_of(task: Task, variant: str) -> str:
        return f"{case_id(task.benchmark, task.params)}/{unnamed(variant)[1] if on_sides else variant}"

    kept = matching({id_of(task, variant) for task in tasks for variant in task.variants}, filters)
    narrowed = [replace(task, variants=[name for name in task.variants if id_of(task, name) in kept]) for task in tasks]
    return [task for task in narrowed if task.variants]
