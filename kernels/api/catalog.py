"""Find and import benchmarks: the built-in ones, those of installed plug-ins, and those in users' files.

A *family* is a group of related benchmarks that one module declares, such as ``q4k``. A *variant* is one implementation
of a benchmark, and a *builder* is the function that makes its inputs.
"""

import functools
import hashlib
import importlib
import importlib.metadata
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

from kernelfleet.kernels.api.declaring import Benchmark, ModelCase
from kernelfleet.kernels.errors import InfrastructureError, InputError, one_line

#: The group of entry points through which an installed package adds a family.
ENTRY_POINTS = "kernelfleet.benchmarks"
#: The group for modules that add variants to other families' benchmarks, as an NPU's package does to ``dispatch``.
VARIANT_POINTS = "kernelfleet.variants"


def families() -> dict[str, str]:
    """Return the module that declares each family. A built-in one is a ``benchmarks.py`` anywhere in ``suite``."""
    kernels = Path(__file__).parents[1]
    folders = (path.parent.relative_to(kernels) for path in kernels.glob("suite/**/benchmarks.py"))
    built_in = {folder.name: f"kernelfleet.kernels.{'.'.join(folder.parts)}.benchmarks" for folder in folders}
    plug_ins = {point.name: point.module for point in importlib.metadata.entry_points(group=ENTRY_POINTS)}
    return plug_ins | dict(sorted(built_in.items()))


@functools.cache
def _variant_modules() -> list[str]:
    return [point.module for point in importlib.metadata.entry_points(group=VARIANT_POINTS)]


def model_reader(benchmark: Benchmark) -> Callable[[Path], Iterable[ModelCase]] | None:
    """Return the function that turns a ``--gguf`` model into cases for a benchmark's family, if it has one.

    A family provides it as ``cases_from_model(path)``, in the module that defines its builders.
    """
    return getattr(sys.modules.get(getattr(benchmark.build, "__module__", "")), "cases_from_model", None)


def load_module(name: str) -> dict[str, Benchmark]:
    """Import a family's module, and return its benchmarks by name."""
    for module in _variant_modules():
        _import(module)
    return _declared(_import(name), name)


def _import(name: str) -> ModuleType:
    try:
        with redirect_stdout(sys.stderr):
            return importlib.import_module(name)
    except InfrastructureError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {name}: {one_line(error)}") from error


def load_file(path: Path) -> dict[str, Benchmark]:
    """Import a user's file. It can import the modules beside it, and what it prints stays off standard output."""
    if not path.is_file():
        raise InputError(f"there is no benchmark file {path}")
    full = path.resolve()
    name = f"kernelfleet_file_{hashlib.sha256(bytes(full)).hexdigest()[:12]}"
    module = ModuleType(name)
    module.__file__ = str(full)
    sys.modules[name] = module
    if str(full.parent) not in sys.path:
        sys.path.insert(0, str(full.parent))
    process = os.getpid()
    try:
        with redirect_stdout(sys.stderr):
            # Not through the bytecode cache, which misses an edit of the same length within the same second.
            exec(compile(full.read_bytes(), full, "exec"), vars(module))
    except (InfrastructureError, KeyboardInterrupt):
        raise
    except BaseException as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(full)]
        cause = str(error) if isinstance(error, InputError) else one_line(error)
        raise InputError(f"cannot import {path}{f', line {lines[-1]}' if lines else ''}: {cause}") from error
    finally:
        if os.getpid() != process:  # The user's file forked, and this is the child, which must not run on.
            os._exit(0)
    return _declared(module, str(path))


def _declared(module: ModuleType, title: str) -> dict[str, Benchmark]:
    """Return the benchmarks among a module's globals, and in its global lists and tuples, by name."""
    found: dict[str, Benchmark] = {}
    for value in vars(module).values():
        for declared in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(declared, Benchmark):
                continue
            if found.setdefault(declared.name, declared) is not declared:
                raise InputError(f"{title} declares two benchmarks named {declared.name!r}")
            if not declared.variants:
                raise InputError(
                    f"{title}: {declared.name} has no variant; add one with @{declared.name}.variant(NAME)"
                )
    if not found:
        raise InputError(f"{title} declares no benchmark; decorate a function with @benchmark(...)")
    return found
