"""A GPU's limits. Bandwidth is taken at several sizes, since the size of a GPU's cache is not detected."""

from typing import Any

import numpy as np

from kernelfleet.kernels.api import Backend, Case, benchmark, grid
from kernelfleet.kernels.dispatch import formulas
from kernelfleet.kernels.dispatch.gpu import launching

_THREADS, _ROUNDS, _SIDE = 1 << 20, 256, 4096
_ONCE = grid(take=1)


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
    return launching.copier("device_to_device"), *_halves(data), data.nbytes // 2


gpu_bandwidth.variant("memcpy", backend=Backend.GPU_COMPUTE, device="cuda", prepare=_by_the_driver)(launching.copy)


@benchmark(_ONCE, reference=None, suites={"quick": _ONCE})
def gpu_peak_f32(rng: np.random.Generator, take: int) -> Case:
    return Case(rng.uniform(0.5, 0.9, _THREADS).astype(np.float32), _ROUNDS, flops=2 * 32 * _ROUNDS * _THREADS)


launching.add_kernel(gpu_peak_f32, "fma", "limits", "fma")


@benchmark(_ONCE, reference=None, suites={"quick": _ONCE})
def gpu_peak_tf32(rng: np.random.Generator, take: int) -> Case:
    """The rate of a large cuBLAS product: the best that can be had, and a little below the data sheet."""
    x, w = rng.random((2, _SIDE, _SIDE), np.float32)
    return Case(x, w, out=np.empty_like(x), flops=2 * _SIDE**3)


launching.add_cublas(gpu_peak_tf32, formulas.matmul)

BENCHMARKS = [gpu_bandwidth, gpu_peak_f32, gpu_peak_tf32]
