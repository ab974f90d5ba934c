"""Builds a case's compiled variants, before anything of the case is timed."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from kernelfleet.kernels.api.compiled_variant import Compiled
from kernelfleet.workers.building.build import Build, Library
from kernelfleet.workers.building.instructions import code_digest
from kernelfleet.workers.building.loader import LoadedFunction
from kernelfleet.workers.detection.caps import cap_cpu
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.measuring.variant_run import VariantRun
from kernelfleet.workers.measuring.watch import SETUP_SECONDS
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Hardware

#: Applies a step to some variants, and reports any that fails in it.
ForEach = Callable[[list[VariantRun], Callable[[VariantRun], object]], None]
#: A compiler gets this fraction of the set-up timeout, so that it is stopped before the supervisor kills this process.
_SHARE_OF_SETUP_TIME = 0.9


def build_all(runs: list[VariantRun], for_each: ForEach, hardware: Hardware, settings: Settings) -> None:
    """Build the `Compiled` variants among ``runs``, in parallel on the measuring CPUs, and then load them."""
    seconds = _SHARE_OF_SETUP_TIME * max(settings.timeout, SETUP_SECONDS)
    builds = {
        run: Build(code, run.variant.config or {}, DEVICES[code.device].toolchain, hardware, seconds, cap_cpu(hardware))
        for run in runs
        if isinstance(code := run.variant.function, Compiled)
    }
    if not builds:
        return
    libraries: dict[VariantRun, Library] = {}
    with ThreadPoolExecutor(_usable_cpus()) as pool:
        started = {run: pool.submit(build.run) for run, build in builds.items()}

        def wait(run: VariantRun) -> None:
            try:
                with run.setting_up():
                    libraries[run] = started[run].result()
            finally:
                compiler = builds[run].compiler
                run.compiler = compiler.version if compiler else None

        for_each(list(builds), wait)
    for_each(list(libraries), lambda run: _load(run, libraries[run]))


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _load(run: VariantRun, library: Library) -> None:
    """Load a variant's built library, and give its function to ``run``.

    A library is unloaded after use only if it is one configuration of a tunable CPU variant and cannot have started a
    thread pool.
    """
    from kernelfleet.workers.measuring.compiled_function import CompiledFunction

    code = run.variant.function
    assert isinstance(code, Compiled)
    # OpenMP or a linked library may start threads, and unloading their code would crash them.
    may_have_pool = bool(code.linked or library.needs or not library.is_indirect) or "openmp" in " ".join(code.flags)
    may_unload = run.variant.config is not None and run.variant.threads == 1 and not may_have_pool
    with run.setting_up():
        loaded = LoadedFunction(library, may_unload and code.device == run.variant.device == "cpu")
        run.use(CompiledFunction(loaded, code.declaration, run.device.describe_array))
    run.library = library.path
    if run.variant.config is not None:
        run.machine_code = code_digest(library.path)
    if may_have_pool:
        run.look_for_pools()
