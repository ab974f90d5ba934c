"""What is measured: the benchmark API, the vector layer and the kernel families.

Importing this package is cheap. numba is loaded by ``ops``, ``vector`` and the families.
"""

from kernelfleet.kernels.api import Backend, Benchmark, Case, Variant, benchmark, grid
from kernelfleet.kernels.compiled_variant import compiled
from kernelfleet.kernels.errors import InputError, Unavailable

__all__ = ["Backend", "Benchmark", "Case", "InputError", "Unavailable", "Variant", "benchmark", "compiled", "grid"]
