"""The ``linear`` benchmark: its shapes, variants and peers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfleet.kernels.api import Backend, Case, benchmark, grid
from kernelfleet.kernels.linear import prepacked, simple, tiled

CLASSIC = grid(t=8, k=512, n=64)
#: Hidden and feed-forward widths.
MODELS = {"SANA 0.6B": (1152, 2880), "SANA 1.6B": (2240, 5600), "Llama-3-8B": (4096, 14336)}
SHAPES = [
    case
    for hidden, ffn in MODELS.values()
    for k, n in ((hidden, hidden), (hidden, ffn), (ffn, hidden))
    for case in grid(t=[1, 8, 64, 256, 1024], k=k, n=n)
]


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


def _numpy(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
    np.matmul(x, w.T, out=out)


def _as_tensors(x: np.ndarray, w: np.ndarray, out: np.ndarray) -> tuple[Any, ...]:
    import torch

    return torch.mm, torch.from_numpy(x), torch.from_numpy(w).T, torch.from_numpy(out)


def _torch(mm: Any, x: Any, w: Any, out: Any) -> None:
    mm(x, w, out=out)


linear.variant("scalar", backend=Backend.CPU_SCALAR, role="baseline", skip=_slow_above(3e8))(simple.scalar)
linear.variant("dot8", needs="sse2|neon", skip=_slow_above(1.5e9))(simple.dot8)
linear.variant("simd", needs="sse2|neon", must_beat="scalar")(tiled.simd)
linear.variant("packed", needs="sse2|neon", prepare=lambda x, w, out: (x, prepacked.pack(w), out))(prepacked.packed)
linear.variant("threads", needs="sse2|neon multicore", threads="all")(tiled.threads)
linear.variant("numpy", needs="module:numpy", role="peer")(_numpy)
linear.variant("numpy_threads", needs="module:numpy multicore", role="peer", threads="all")(_numpy)
linear.variant("torch", needs="module:torch", role="peer", prepare=_as_tensors)(_torch)
