"""Declare the ``linear`` benchmark, ``out[t, n] = x[t, k]·w[n, k]ᵀ`` in float32, and its implementations.

``t`` is the number of tokens, ``k`` the input width and ``n`` the output width. Variants with the role ``peer`` are
other libraries, timed for comparison. Those with ``packed`` in their name rearrange the weights before timing starts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfleet.kernels.api import Backend, Case, benchmark, grid
from kernelfleet.kernels.peers import calls, mkl, onednn, pytorch
from kernelfleet.kernels.suite.linear import prepacked, simple, tiled

#: One small case whose inputs are a fixed pattern, and not random. ``export --format linear-kv`` reports it.
CLASSIC = grid(t=8, k=512, n=64)
#: Each model's hidden width and feed-forward width.
MODELS = {"SANA 0.6B": (1152, 2880), "SANA 1.6B": (2240, 5600), "Llama-3-8B": (4096, 14336)}
SHAPES = [
    case
    for hidden, ffn in MODELS.values()
    for k, n in ((hidden, hidden), (hidden, ffn), (ffn, hidden))
    for case in grid(t=[1, 8, 64, 256, 1024], k=k, n=n)
]
#: The tile and block sizes that ``kernelfleet tune linear`` searches, for weights as they are and for packed ones. The
#: empty configuration leaves each size at its default for the CPU.
_RAW_BLOCKS = [{}, *grid(registers=[2, 3, 4], block_rows=[64, 128, 256], block_kib=[128, 256, 512, 768])]
_PACKED_BLOCKS = [{}, *grid(block_rows=[240, 1024], block_depth=[256, 512, 1024], block_panels=[1, 2, 4, 8])]


def _uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    values = rng.random(shape, np.float32)
    values -= 0.5
    return values


@benchmark(
    CLASSIC + SHAPES,
    reference=lambda x, w: x.astype(np.float64) @ w.astype(np.float64).T,
    tolerance=2e-5,
    suites={"quick": CLASSIC + grid(t=64, k=1152, n=1152)},
    checked=grid(t=[1, 7, 141], k=[1, 1037], n=[1, 35]),
    work=lambda t, k, n: 2 * t * k * n,
    footprint=lambda t, k, n: 4 * (t * k + n * k + t * n),
)
def linear(rng: np.random.Generator, t: int, k: int, n: int) -> Case:
    def random(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return _uniform(rng, t, k), _uniform(rng, n, k)

    def ramp(rows: int, period: int) -> np.ndarray:
        return ((np.arange(rows * k) % period + 1) / period).astype(np.float32).reshape(rows, k)

    x, w = (ramp(t, 7), ramp(n, 5)) if {"t": t, "k": k, "n": n} in CLASSIC else random(rng)
    out = np.empty((t, n), np.float32)
    return Case(x, w, out=out, flops=2 * t * k * n, bytes=x.nbytes + w.nbytes + out.nbytes, substitute=random)


def _slow_above(multiply_adds: float) -> Callable[..., str | None]:
    return lambda t, k, n: "too slow to time at this size" if t * k * n > multiply_adds else None


_too_slow_for_scalar = _slow_above(3e8)


def _scalar_if_timed(**sizes: int) -> str | None:
    return None if _too_slow_for_scalar(**sizes) else "scalar"


def _numpy(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
    np.matmul(x, w.T, out=out)


def _packed(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    return x, prepacked.pack(w), out


linear.variant("scalar", backend=Backend.CPU_SCALAR, role="baseline", skip=_too_slow_for_scalar)(simple.scalar)
linear.variant("dot8", needs="sse2|neon", skip=_slow_above(1.5e9))(simple.dot8)
linear.variant("simd", needs="sse2|neon", must_beat=_scalar_if_timed, tune=_RAW_BLOCKS)(tiled.projection)
linear.variant("packed", needs="sse2|neon", prepare=_packed, tune=_PACKED_BLOCKS)(prepacked.projection)
linear.variant("threads", needs="sse2|neon multicore", threads="all")(tiled.threads)
linear.variant("numpy", needs="module:numpy", role="peer")(_numpy)
linear.variant("numpy_threads", needs="module:numpy multicore", role="peer", threads="all")(_numpy)
linear.variant("torch", needs=pytorch.NEEDS, role="peer", prepare=pytorch.for_matmul)(pytorch.call)
linear.variant("mkl", needs=mkl.NEEDS, role="peer", prepare=mkl.for_product)(mkl.product)
linear.variant("mkl_packed", needs=mkl.NEEDS, role="peer", prepare=mkl.for_packed_product)(mkl.packed_product)
linear.variant("onednn", needs=onednn.NEEDS, role="peer", prepare=onednn.for_product)(calls.make_call)
linear.variant("onednn_packed", needs=onednn.NEEDS, role="peer", prepare=onednn.for_packed_product)(calls.make_call)
