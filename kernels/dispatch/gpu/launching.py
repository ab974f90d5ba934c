"""Declaring GPU variants without importing the GPU's libraries, which most hosts lack."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kernelfleet.kernels.api import Backend, Benchmark
from kernelfleet.kernels.hostfiles import sources_hash

#: TF32 keeps 10 bits of each input's fraction, and sums in float32.
TF32_TOLERANCE = 4e-3


def add_kernel(declared: Benchmark, name: str, module: str, kernel: str, arguments: Any = None, **options: Any) -> None:
    """``kernel`` names a function in a module of this folder. ``arguments(*arrays)`` may choose what it is given."""
    sources = sources_hash(Path(__file__).parent)

    def prepare(*given: Any) -> tuple[Any, ...]:
        _ = sources  # The variant's code hash follows what this closes over, and cannot see a lazy import.
        given = arguments(*given) if arguments else given
        return getattr(importlib.import_module(f"{__package__}.{module}"), kernel)(*given), *given

    declared.variant(name, backend=Backend.GPU_COMPUTE, device="cuda", prepare=prepare, **options)(_launch)


def _launch(configured: Any, *arguments: Any) -> None:
    configured(*arguments)


def copier(direction: str) -> Callable[[Any, Any, int], None]:
    """The driver's ``copy(target, source, bytes)``. An array's own methods add 80 µs of Python to an upload."""
    return getattr(importlib.import_module("numba.cuda.cudadrv.driver"), direction)


def copy(by: Callable[[Any, Any, int], None], target: Any, source: Any, size: int) -> Any:
    by(target, source, size)
    return target


def add_cublas(declared: Benchmark, function: Callable[..., None]) -> None:
    """A function written for numpy, on CuPy's arrays, whose products then go to cuBLAS as TF32."""

    def prepare(*arrays: Any) -> tuple[Any, ...]:
        import cupy
        from cupy._core import _routines_linalg

        return _routines_linalg, *map(cupy.asarray, arrays)

    def in_tf32(linalg: Any, *arrays: Any) -> None:
        # CuPy's public switch, CUPY_TF32, would hold for other variants in this process too.
        before = linalg.get_compute_type(np.float32)
        linalg.set_compute_type(np.float32, linalg.COMPUTE_TYPE_TF32)
        try:
            function(*arrays)
        finally:
            linalg.set_compute_type(np.float32, before)

    declared.variant(
        "cublas_tf32",
        needs="cuda tensor_cores module:cupy",
        backend=Backend.GPU_TENSOR_CORE,
        device="cuda",
        tolerance=TF32_TOLERANCE,
        prepare=prepare,
        skip=_without_tf32,
    )(in_tf32)


def _without_tf32(**_: Any) -> str | None:
    """cuBLAS would fall back on plain float32 and say nothing."""
    import cupy

    return None if int(cupy.cuda.Device().compute_capability) >= 80 else "TF32 needs compute capability 8.0"
