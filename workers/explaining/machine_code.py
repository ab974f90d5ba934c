"""Compile one variant for this host, as a run would, and return its machine code."""

import re
import subprocess
from dataclasses import replace
from typing import Any

from kernelfleet.kernels import Benchmark, Variant
from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.api.compiled_variant import Compiled
from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.building.build import Build
from kernelfleet.workers.building.errors import CannotMeasure
from kernelfleet.workers.detection.hardware import choose_cpus, detect_hardware
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.explaining.listings import Function, from_assembly, from_objdump
from kernelfleet.workers.explaining.summary import summarise
from kernelfleet.workers.measuring import verification
from kernelfleet.workers.measuring.eligibility import skip_reason
from kernelfleet.workers.measuring.watch import SETUP_SECONDS
from kernelfleet.workers.model.plan import Settings, Task
from kernelfleet.workers.model.records import CPU, Hardware
from kernelfleet.workers.planning.selection import select

_MOST_NAMED = 5
#: The names of the functions that the linker (``_START_UP``) and numba (``_NUMBA_GLUE``) add to a variant's own code.
_START_UP = re.compile(
    r"_init|_fini|(de)?register_tm_clones|__do_global_dtors_aux|frame_dummy|call_weak_fn|.*[.@]plt.*"
)
_NUMBA_GLUE = re.compile(r"_?(cfunc\.|_ZN7cpython|NRT_|nrt_|\.dtor).*")


def answer(targets: list[str], wanted: str) -> dict[str, Any]:
    """Return the id and the `Summary` of the one variant that the ``-k`` filter ``wanted`` matches.

    ``targets`` are suites or benchmark files. This imports users' files, so ``explain`` calls it in a child process
    through `planning.isolation.ask`, which requires the name ``answer``.
    """
    plan, benchmarks = select(targets, [wanted], Settings())
    choices = {(task.benchmark, name): task for task in reversed(plan.tasks) for name in task.variants}
    ids = [f"{case_id(task.benchmark, task.params)}/{name}" for (_, name), task in choices.items()]
    if len(ids) > 1:
        raise InputError(f"{wanted!r} matches {len(ids)} variants; name one, such as {', '.join(ids[:_MOST_NAMED])}")
    [((_, name), task)] = choices.items()
    benchmark, hardware = benchmarks[task.benchmark], detect_hardware()
    variant = benchmark.variants[name]
    if variant.device != CPU:
        raise InputError(f"{ids[0]} runs on a GPU, and only a CPU's code can be explained")
    if reason := skip_reason(variant, task.params, hardware, len(choose_cpus(hardware)[1])):
        raise InputError(f"{ids[0]} cannot run on this host: {reason}")
    if isinstance(variant.function, Compiled):
        functions = _compiled(variant.function, variant, hardware)
    else:
        functions = _jitted(benchmark, variant, task)
    return {"id": ids[0], **summarise(functions)}


def _compiled(code: Compiled, variant: Variant, hardware: Hardware) -> list[Function]:
    try:
        library = Build(code, variant.config or {}, DEVICES[CPU].toolchain, hardware, SETUP_SECONDS).run()
    except CannotMeasure as error:
        raise InputError(f"{variant.name} cannot be built: {error.reason}") from None
    command = ["objdump", "-d", "-C", "--no-show-raw-insn", str(library.path)]
    try:
        objdump = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"reading compiled code needs objdump, from binutils: {error}") from None
    functions = [function for function in from_objdump(objdump.stdout) if not _START_UP.fullmatch(function.name)]
    # The linker has kept only what the variant reaches, except in a ready-made library.
    return functions if library.is_indirect else _reached_from(library.symbol, functions)


def _reached_from(name: str, functions: list[Function]) -> list[Function]:
    """Return the named function, and every function that it calls directly or indirectly."""
    others = {function.name: function for function in functions}
    if name not in others:
        raise InputError(f"the library has no function named {name}")
    reached = [others.pop(name)]
    for function in reached:
        called = (re.search(r"<(.*?)(@plt)?>$", text) for text, _ in function.instructions)
        reached += [others.pop(found[1]) for found in called if found and found[1] in others]
    return reached


def _jitted(benchmark: Benchmark, variant: Variant, task: Task) -> list[Function]:
    import numba

    from kernelfleet.kernels.vector.indirect import compile_for

    function: Any = variant.instantiate()
    compiled = None
    if isinstance(function, numba.core.registry.CPUDispatcher):
        arguments = verification.build(benchmark, task).arguments
        prepared = variant.prepare(*arguments) if variant.prepare else arguments
        # numba cannot show the code of a function that came from its cache, so this compiles a copy.
        copy = numba.jit(locals=function.locals, **function.targetoptions)(function.py_func)
        compiled = compile_for(copy, prepared if isinstance(prepared, tuple) else (prepared,))
    if compiled is None:
        raise InputError(f"{variant.name} is called from Python; only a jitted or compiled variant has machine code")
    functions = from_assembly(copy.inspect_asm(compiled.signature.args))
    return [
        replace(listing, name=_plain_name(listing.name))
        for listing in functions
        if not _NUMBA_GLUE.fullmatch(listing.name)
    ]


def _plain_name(mangled: str) -> str:
    """Return the function's own name. numba mangles its module, a serial number and its types into a symbol too."""
    rest, name = mangled.lstrip("_").removeprefix("ZN"), mangled
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name
