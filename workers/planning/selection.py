"""From suites, files and filters to a plan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kernelfleet.kernels import Benchmark, catalog
from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.workers.model.plan import Plan, Settings, Task
from kernelfleet.workers.model.records import case_key
from kernelfleet.workers.planning import user_files
from kernelfleet.workers.planning.id_filter import matching

QUICK, FULL = "quick", "full"


def select(
    targets: Sequence[str], filters: Sequence[str], settings: Settings, gguf: Path | None = None
) -> tuple[Plan, dict[str, Benchmark]]:
    """The plan, and the benchmarks in it.

    With no target the suite is ``quick``; but a filter that matches nothing there is tried on ``full``, so that
    any result's id can be pasted back. With ``gguf``, that model's tensors replace the cases of ``q4k``.
    """
    for attempt in [targets] if targets else [["q4k"]] if gguf else [[QUICK], [FULL]]:
        tasks, declared = _collect(attempt, settings.check)
        tasks = _with_model(tasks, gguf) if gguf else tasks
        if tasks := _filtered(tasks, filters):
            chosen = {task.benchmark: declared[task.benchmark] for task in tasks}
            files = {origin: user_files.gather(Path(origin)) for origin in {t.origin for t in tasks} if is_file(origin)}
            must_beat = {
                name: {variant.name: variant.must_beat for variant in benchmark.variants.values() if variant.must_beat}
                for name, benchmark in chosen.items()
            }
            return Plan(tasks, settings, files, must_beat), chosen
    wanted = " or ".join(map(repr, filters))
    raise InputError(f"no case or variant in {', '.join(attempt)} matches {wanted}; `kernelfleet list` shows their ids")


def is_file(target: str) -> bool:
    return target.endswith(".py") or "/" in target


def _collect(targets: Sequence[str], check: bool) -> tuple[list[Task], dict[str, Benchmark]]:
    # Files load first: one may import a built-in benchmark to add a variant, and then stands for it.
    loaded = {str(Path(t).resolve()): catalog.load_file(Path(t)) for t in dict.fromkeys(targets) if is_file(t)}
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
        on_gpu = [variant.name for variant in benchmark.variants.values() if variant.device == "cuda"]
        for params in cases + (benchmark.checked if check else []):
            task = Task(origins[name], name, params, list(benchmark.variants), on_gpu=on_gpu)
            tasks.setdefault(case_key(name, params), task)
    return _spread_ceilings(list(tasks.values())), declared


def _spread_ceilings(tasks: list[Task]) -> list[Task]:
    """The takes of the ceilings go first, last, and evenly between, so that one busy spell cannot spoil them all."""
    module = catalog.families()["ceilings"]
    others = [task for task in tasks if task.origin != module]
    takes = max((task.params["take"] for task in tasks if task.origin == module), default=1)
    places = [(index + 0.5, task) for index, task in enumerate(others)]
    places += [
        ((t.params["take"] - 1) / max(1, takes - 1) * (len(others) or 0.1), t) for t in tasks if t.origin == module
    ]
    return [task for _, task in sorted(places, key=lambda place: place[0])]


def _suite(name: str) -> Iterator[tuple[str, Benchmark, list[Params]]]:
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


def _with_model(tasks: list[Task], path: Path) -> list[Task]:
    from kernelfleet.kernels.q4k.model_file import tensors_of

    models = {task.benchmark: task for task in tasks if task.benchmark in ("q4k_whole", "q4k_matvec")}
    if not models:
        raise InputError("--gguf goes with the q4k suite: kernelfleet run q4k --gguf FILE")
    tasks = [task for task in tasks if not task.benchmark.startswith("q4k_")]
    for tensor in tensors_of(path):
        data = {"data": "".join(c if c.isprintable() else "?" for c in f"{path.name}:{tensor.name}")}
        sizes = {"q4k_whole": {"blocks": tensor.blocks}, "q4k_matvec": {"rows": tensor.rows, "k": tensor.k}}
        tasks += [
            replace(task, params={**sizes[name], **data}, extras={"source": tensor.source})
            for name, task in models.items()
        ]
    return tasks


def _filtered(tasks: list[Task], filters: Sequence[str]) -> list[Task]:
    if not filters:
        return tasks
    ids = [{variant: f"{case_id(t.benchmark, t.params)}/{variant}" for variant in t.variants} for t in tasks]
    kept = matching({one for variants in ids for one in variants.values()}, filters)
    narrowed = [replace(t, variants=[v for v in t.variants if of[v] in kept]) for t, of in zip(tasks, ids, strict=True)]
    return [task for task in narrowed if task.variants]
