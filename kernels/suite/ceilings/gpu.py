"""Declare the benchmarks that measure a GPU's ceilings: its peak arithmetic and its bandwidth.

Bandwidth is measured at several sizes, since the size of a GPU's cache is not detected. Every ceiling has the parameter
``take``, which numbers the repeats of a measurement. Here there is only one.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.api import Arithmetic, Backend, Benchmark, Case, benchmark, grid
from kernelfleet.kernels.suite.ceilings import opencl
from kernelfleet.kernels.suite.gpu_matmul.cases import product_case
from kernelfleet.kernels.suite.transformer.gpu import launching, peers

#: The threads of the multiply-add kernel and the iterations of its loop, each of which does 32 multiply-adds. Then the
#: side of the square matrices that cuBLAS multiplies.
_THREADS, _ROUNDS, _SIDE = 1 << 20, 256, 4096
_ONCE = grid(take=1)
#: These options leave out an OpenCL driver that runs on the CPU, since the CPU's ceilings apply to it.
_ON_OPENCL_GPU: dict[str, Any] = {"device": "opencl", "needs": "opencl_gpu"}


@benchmark(
    grid(mib=[2, 8, 32, 64, 96, 128, 512], take=1),
    reference=None,
    suites={"quick": grid(mib=[2, 128], take=1)},
    arithmetic=None,
    effort=0.3,
)
def gpu_bandwidth(rng: np.random.Generator, mib: int, take: int) -> Case:
    data = rng.random(mib << 18, np.float32)
    return Case(data, bytes=data.nbytes)


def _halves(data: Any) -> tuple[Any, Any]:
    return data[: len(data) // 2], data[len(data) // 2 :]


launching.add_kernel(gpu_bandwidth, "read", "limits", "read")
launching.add_kernel(gpu_bandwidth, "copy", "streaming", "copy", _halves)


def _by_the_driver(data: Any) -> tuple[Any, ...]:
    """Return the arguments with which `launching.copy` has the CUDA driver copy between the halves of ``data``."""
    return launching.copier("device_to_device"), *_halves(data), data.nbytes // 2


gpu_bandwidth.variant("memcpy", backend=Backend.GPU_COMPUTE, device="cuda", prepare=_by_the_driver)(launching.copy)
gpu_bandwidth.variant("opencl_read", **_ON_OPENCL_GPU)(opencl.read)
gpu_bandwidth.variant("opencl_copy", **_ON_OPENCL_GPU)(opencl.copy)


@benchmark(_ONCE, reference=None, suites={"quick": _ONCE})
def gpu_peak_f32(rng: np.random.Generator, take: int) -> Case:
    return Case(rng.uniform(0.5, 0.9, _THREADS).astype(np.float32), _ROUNDS, flops=2 * 32 * _ROUNDS * _THREADS)


launching.add_kernel(gpu_peak_f32, "fma", "limits", "fma")
gpu_peak_f32.variant("opencl_fma", **_ON_OPENCL_GPU)(opencl.fma)


@benchmark(_ONCE, reference=None, suites={"quick": _ONCE})
def gpu_peak_tf32(rng: np.random.Generator, take: int) -> Case:
    """Take the rate of a large cuBLAS product as the peak. It is a little below the data sheet's figure."""
    x, w = rng.random((2, _SIDE, _SIDE), np.float32)
    return Case(x, w, out=np.empty_like(x), flops=2 * _SIDE**3)


peers.add_cublas_product(gpu_peak_tf32, "tf32")


def _tensor_core_peak(arithmetic: Arithmetic) -> Benchmark:
    @benchmark(_ONCE, name=f"gpu_peak_{arithmetic}", reference=None, suites={"quick": _ONCE}, arithmetic=arithmetic)
    def peak(rng: np.random.Generator, take: int) -> Case:
        return product_case(rng, arithmetic, _SIDE, _SIDE, _SIDE)

    peers.add_cublas_product(peak, arithmetic)
    return peak


BENCHMARKS = [
    gpu_bandwidth,
    gpu_peak_f32,
    gpu_peak_tf32,
    _tensor_core_peak("fp16"),
    _tensor_core_peak("bf16"),
    _tensor_core_peak("int8"),
]
