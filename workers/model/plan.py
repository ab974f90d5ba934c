"""What a run measures and how, as plain data that travels to every host and is stored with the run."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.measures import MeasureDeclaration
from kernelfleet.workers.model.project import PROGRAM, Project
from kernelfleet.workers.model.records import CPU, Key, Result, SkipKind, Status, case_key
from kernelfleet.workers.model.tuning import Config, TuningPlan, configured_name


@dataclass(frozen=True)
class Task:
    """One case, with the variants to measure on it.

    ``origin`` says where the benchmark is declared: a module's name, the path of a user's file, or `PROGRAM` for a
    project's program. It is empty for a Python benchmark in the plan of an ``ab``, where each side has its own origin.
    """

    origin: str
    benchmark: str
    params: dict[str, Any]
    variants: list[str]
    #: More arguments for the builder that are not part of the case's id, such as a tensor's position in a model file.
    extras: dict[str, Any] = field(default_factory=dict)
    #: The variants that run on a GPU, and which of the host's GPUs that is.
    on_gpu: list[str] = field(default_factory=list)
    gpu: int = 0
    #: In ``ab``, time even jitted variants from Python.
    from_python: bool = False
    #: Set in ``ab``: the measuring process waits for its supervisor's permission before each round, so that the two
    #: sides' processes take their rounds alternately.
    in_step: bool = False
    #: In ``ab``, take shorter samples of the single-threaded CPU variants, unless the benchmark can have cold cases.
    short_samples: bool = False
    #: The kind of GPU (a key of `DEVICES`) of each variant in ``on_gpu``.
    gpu_kinds: dict[str, str] = field(default_factory=dict)
    #: For each name in ``variants`` that stands for a tuning configuration, its settings. See `tuning.configured_name`.
    configs: dict[str, dict[str, Any]] = field(default_factory=dict)

    def kind_of(self, variant: str) -> str:
        """Return the kind of device that a variant runs on."""
        return self.gpu_kinds.get(variant, CPU)

    def device_of(self, variant: str) -> str:
        """Return the device that a variant's result is stored under."""
        return f"{self.kind_of(variant)}:{self.gpu}" if variant in self.on_gpu else CPU

    def with_configs(self, variant: str, configs: Iterable[Config]) -> "Task":
        """Add some configurations of one of the benchmark's variants, each as a variant of its own."""
        configs_by_name = {configured_name(variant, config): config for config in configs}
        gpu_kinds = dict.fromkeys(configs_by_name, self.kind_of(variant)) if variant in self.on_gpu else {}
        return replace(
            self,
            variants=[*self.variants, *configs_by_name],
            configs=self.configs | configs_by_name,
            on_gpu=[*self.on_gpu, *gpu_kinds],
            gpu_kinds=self.gpu_kinds | gpu_kinds,
        )

    def unmeasured(self, machine: str, status: Status, reason: str, skip_kind: SkipKind | None = None) -> list[Result]:
        """Return a result with no time for each variant."""
        return [
            Result(machine, self.benchmark, self.params, v, status, reason, self.device_of(v), skip_kind=skip_kind)
            for v in self.variants
        ]


@dataclass(frozen=True)
class Settings:
    #: The ISA caps from ``--isa``. Empty means each host's own default: ``KERNELFLEET_ISA``, or else no cap.
    isas: list[str] = field(default_factory=list)
    #: The CPUs from ``--cpus``. Empty lets each host choose.
    cpus: list[int] = field(default_factory=list)
    #: Verify the variants without timing them.
    check: bool = False
    #: Seconds that one variant of one case may take in all.
    timeout: float = 120.0
    #: Seconds of sampling for one variant of one case. Sampling ends sooner if the intervals become narrow enough.
    budget: float = 0.15
    #: GiB that the measuring process may hold. None means most of what is free.
    memory: float | None = None
    #: Seconds to wait for a host that another run is measuring on, or for a database that is down.
    wait: float = 600.0
    #: The events from ``--counters``.
    counters: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in ("timeout", "budget", "memory", "wait"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} must be a positive number, not {value:g}")


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    settings: Settings = field(default_factory=Settings)
    #: For each user's file, its text, the modules that it imports from beside it, and the files of its compiled
    #: variants, by relative path. `planning.user_files` makes and reads these.
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    #: For each benchmark, the variants that must be faster than another: ``{"linear": {"simd": "scalar"}}``. A rule for
    #: one case is under its `case_key`.
    must_beat: dict[str, dict[str, str]] = field(default_factory=dict)
    #: The settings of an ``ab`` run: the threshold, and both sides' code (see `sides`). None for any other run.
    duel: dict[str, Any] | None = None
    tuning: TuningPlan | None = None
    #: The projects from a ``kernelfleet.toml``. An ordinary run has one, under the key `project.ONLY`. An ``ab`` has
    #: one under ``base`` and one under ``head``.
    projects: dict[str, Project] = field(default_factory=dict)
    #: In an ``ab``, how its measures are judged. See `measures.rule_for`.
    measures: dict[str, MeasureDeclaration] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of results that are planned for each machine."""
        return sum(len(task.variants) for task in self.tasks)

    @property
    def families(self) -> int:
        """The number of kinds of task in the plan: 2 if it has both programs and Python benchmarks, or else 1.

        ``ab`` makes a separate statistical test for each kind. This is unrelated to families of built-in benchmarks.
        """
        return max(1, len({task.origin == PROGRAM for task in self.tasks}))

    def still_to_measure(self, machine: str, done: Collection[Key]) -> Iterator[Task]:
        """Yield the tasks without the variants whose results on ``machine`` are in ``done``, omitting empty tasks."""
        for task in self.tasks:
            case = case_key(task.benchmark, task.params)
            if variants := [variant for variant in task.variants if (machine, case, variant) not in done]:
                yield replace(task, variants=variants)

    def lost(self, machines: Iterable[str], done: Collection[Key], reason: str) -> list[Result]:
        """Return a result with the status ``lost`` for everything planned for these machines and not in ``done``."""
        tasks = ((name, task) for name in machines for task in self.still_to_measure(name, done))
        return [result for name, task in tasks for result in task.unmeasured(name, "lost", reason)]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Plan":
        tasks = [Task(**task) for task in data["tasks"]]
        return replace(cls(**data), tasks=tasks, settings=Settings(**data["settings"]))
