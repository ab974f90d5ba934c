"""`OPS` maps each op to its built-in benchmark, so that a plug-in can add a variant for a policy to choose.

For example: ``OPS[Op.MATMUL].variant("mine", backend=Backend.NPU, needs="npu")``. The family is found through the
catalog, as any other is, because nothing else in this package needs the kernels.
"""

import importlib

from kernelfleet.kernels.api import Benchmark, catalog
from kernelfleet.kernels.dispatch.request import Op

__all__ = ["OPS"]

OPS: dict[Op, Benchmark] = importlib.import_module(catalog.families()["dispatch"]).OPS
