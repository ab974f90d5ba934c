"""Add CUDA kernels to benchmarks without importing the GPU's libraries, which most hosts lack.

A kernel is named as text. It is imported only by its variant's ``prepare``, the untimed step that makes the arguments
on the host that measures it.
"""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelfleet.kernels.api import Backend, Benchmark
from kernelfleet.kernels.host.cache import sources_hash


def add_kernel(declared: Benchmark, name: str, module: str, kernel: str, arguments: Any = None, **options: Any) -> None:
    """Add a CUDA kernel to the benchmark ``declared``, as the variant ``name``.

    ``kernel`` names a function in ``module`` of this folder, which returns a kernel with its launch sizes set.
    ``arguments(*arrays)``, if given, turns the case's arrays into the kernel's arguments.
    """
    sources = sources_hash(Path(__file__).parent)

    def prepare(*given: Any) -> tuple[Any, ...]:
        _ = sources  # The variant's code hash follows what this closes over, and cannot see a lazy import.
        given = arguments(*given) if arguments else given
        return getattr(importlib.import_module(f"{__package__}.{module}"), kernel)(*given), *given

    declared.variant(name, backend=Backend.GPU_COMPUTE, device="cuda", prepare=prepare, **options)(_launch)


def _launch(configured: Any, *arguments: Any) -> None:
    configured(*arguments)


def copier(direction: str) -> Callable[[Any, Any, int], None]:
    """Return the CUDA driver's ``copy(target, source, bytes)`` for a direction such as ``host_to_device``.

    An array's own methods would add 80 µs of Python to an upload.
    """
    return getattr(importlib.import_module("numba.cuda.cudadrv.driver"), direction)


def copy(by: Callable[[Any, Any, int], None], target: Any, source: Any, size: int) -> Any:
    """Copy ``size`` bytes with ``by``, a function from `copier`, and return the target so that it can be verified."""
    by(target, source, size)
    return target
