"""These CUDA kernels measure a GPU's read bandwidth, its peak float32 rate, and the cost of an empty launch.

``_NAME`` is a kernel. ``NAME`` takes the same arguments, and returns that kernel with its grid and block sizes set.
"""

from typing import Any

from numba import cuda, float32

from kernelfleet.kernels.suite.transformer.gpu.streaming import THREADS, load4

#: The elements that a thread block reads when each of its threads calls `load4` once.
_SPAN = 4 * THREADS


@cuda.jit
def _read(data: Any) -> None:
    i = cuda.blockIdx.x * 2 * _SPAN + cuda.threadIdx.x
    a, b = load4(data, i, float32(0)), load4(data, i + _SPAN, float32(0))
    if a[0] + a[1] + a[2] + a[3] + b[0] + b[1] + b[2] + b[3] < 0:  # Never, but the compiler cannot know.
        data[0] = 0


@cuda.jit
def _fma(data: Any, rounds: int) -> None:
    """Each round is 32 multiply-adds, in four chains."""
    i = cuda.grid(1)
    factor = data[i]
    a, b, c, d = factor, factor + float32(1), factor + float32(2), factor + float32(3)
    for _ in range(rounds):
        for _ in range(8):
            a, b, c, d = a * factor + factor, b * factor + factor, c * factor + factor, d * factor + factor
    if a + b + c + d < 0:
        data[i] = 0


@cuda.jit
def _nothing() -> None:
    pass


def read(data: Any) -> Any:
    return _read[-(-len(data) // (2 * _SPAN)), THREADS]


def fma(data: Any, rounds: int) -> Any:
    threads = min(THREADS, len(data))
    return _fma[len(data) // threads, threads]


def nothing() -> Any:
    return _nothing[1, 1]
