"""This package holds what kernelfleet measures: the API that declares benchmarks, and the built-in kernels.

A *benchmark* is an operation with a trusted reference, a *case* is a benchmark at one size, and a *variant* is one
implementation of it. A *family* is a folder of ``suite`` that groups related benchmarks, such as ``q4k``. The kernels
are written in numba with the explicit SIMD operations of ``vector``. docs/glossary.md defines the other words.

Importing this package is cheap, because numba is loaded only by ``ops``, ``vector`` and the families.
"""

from kernelfleet.kernels.api import Backend, Benchmark, Case, Variant, benchmark, grid
from kernelfleet.kernels.api.compiled_variant import compiled
from kernelfleet.kernels.errors import InputError, Unavailable

__all__ = ["Backend", "Benchmark", "Case", "InputError", "Unavailable", "Variant", "benchmark", "compiled", "grid"]
