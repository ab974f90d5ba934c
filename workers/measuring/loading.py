"""Imports a plan's benchmarks into the measuring process, and hashes them before any of their code runs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kernelfleet.kernels import Benchmark, InputError, Variant
from kernelfleet.kernels.api import catalog
from kernelfleet.kernels.api.spelling import composed_params
from kernelfleet.kernels.hashing.fingerprint import Hashes, hashes_of
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import CEILING, digest
from kernelfleet.workers.model.tuning import variant_of
from kernelfleet.workers.system import process_state, user_files


class LoadedBenchmark:
    def __init__(self, benchmark: Benchmark, is_users: bool = False) -> None:
        self.benchmark, self.is_users = benchmark, is_users
        self.hashes = {name: hashes_of(benchmark, variant) for name, variant in benchmark.variants.items()}

    def role_of(self, variant: Variant) -> str:
        family = catalog.families()["ceilings"].rpartition(".")[0]
        return CEILING if getattr(self.benchmark.build, "__module__", "").startswith(f"{family}.") else variant.role

    def variant(self, name: str, task: Task) -> Variant:
        """Return one of a task's variants, which may be a configuration of a declared one."""
        declared = self.benchmark.variants[variant_of(name)]
        return replace(declared, name=name, config=task.configs[name]) if name in task.configs else declared

    def as_written(self, task: Task) -> Task:
        """Return the task with its parameters in the Unicode form that the benchmark's source uses.

        A plan holds them normalised, but the builder may use them as dictionary keys or file names, which must match
        exactly.
        """
        if not repr(task.params).isascii():
            for params in (*self.benchmark.timed, *self.benchmark.checked):
                if repr(composed_params(params)) == repr(task.params):
                    return replace(task, params=params)
        return task

    def hashes_of(self, variant: Variant) -> Hashes:
        declared = self.hashes[variant_of(variant.name)]
        if variant.name in self.hashes:
            return declared
        return declared._replace(code=digest([declared.code, variant.config]))


class LoadedBenchmarks:
    """The benchmarks that a process has loaded."""

    def __init__(self, benchmarks: Mapping[str, Sequence[str]], files: Mapping[str, dict[str, str]]) -> None:
        """Load the named benchmarks of each origin (a module or a user's file). ``files`` is `Plan.files`.

        All are loaded and hashed now, before running a case can change a module that two origins share.
        """
        self._names, self._files = benchmarks, files
        self._loaded: dict[str, dict[str, LoadedBenchmark]] = {}
        for origin in benchmarks:
            with suppress(InputError):  # `benchmark_of` will try again, and raise the error for each task.
                self._load(origin)

    def benchmark_of(self, task: Task) -> LoadedBenchmark:
        """Return a task's benchmark, or raise InputError if this host does not have it as it was planned."""
        if task.origin not in self._loaded:
            self._load(task.origin)
        loaded = self._loaded[task.origin].get(task.benchmark)
        if loaded is None or not set(map(variant_of, task.variants)) <= set(loaded.hashes):
            raise InputError(f"{task.origin} declares other benchmarks or variants here; use needs instead")
        return loaded

    def _load(self, origin: str) -> None:
        if origin in self._files:
            declared = catalog.load_file(user_files.locate(origin, self._files[origin]))
        else:
            declared = catalog.load_module(origin)
        process_state.restore()
        wanted = self._names.get(origin, declared)
        self._loaded[origin] = {
            name: LoadedBenchmark(declared[name], origin in self._files) for name in wanted if name in declared
        }
