"""Pack GEMM weights one element at a time. This file also has the outer loops that the SIMD kernels use.

The weights ``w[groups, nc, kc]`` have ``nc`` output channels of ``kc`` weights. They become *panels* of ``nr``
channels, each a row of biases and then a run of *steps*, which hold ``kr`` weights of every channel. ``sr`` rotates the
weights, and ``layout`` is ``Fixed(nr, kr, sr)``. ``packw/__init__.py`` has the formula.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.frame import round_up
from kernelfleet.kernels.vector import Fixed, Ptr, fixed, opaque, pointer, recast, scalar_only
from kernelfleet.kernels.vector.jit import helper, inline, kernel


@helper
def _by_the_formula(w: np.ndarray, bias: np.ndarray, nr: int, kr: int, sr: int, out: Ptr) -> None:
    scalar_only()
    groups, nc, kc = w.shape
    for g in range(groups):
        for first in range(0, nc, nr):
            for j in range(nr):
                out[j] = bias[g, first + j] if bias.size and first + j < nc else 0
            out += nr
            for s in range(round_up(kc, kr * sr) // kr):
                for j in range(nr):
                    for r in range(kr):
                        k = ((s & -sr) + ((s + j) & (sr - 1))) * kr + r
                        out[j * kr + r] = w[g, first + j, k] if k < kc and first + j < nc else 0
                out += nr * kr


@kernel
def any_layout(w: np.ndarray, bias: np.ndarray, nr: int, kr: int, sr: int, out: np.ndarray) -> None:
    _by_the_formula(w, bias, nr, kr, sr, pointer(out))


def as_integers(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: np.ndarray) -> tuple[Any, ...]:
    """Convert a case's arguments to those of `any_layout`, which takes the layout as run-time integers."""
    return w, bias, *layout.values, out


def panel_loop(put: Any, four_steps: Any) -> Any:
    """Return the loops that every kernel for ``kr = 1`` and ``sr ≤ 4`` shares.

    They store the biases, and the last steps if ``kc`` is not a multiple of four.

    ``put(target, value)`` stores one float. ``four_steps(source, kc, channels, layout, target, k)`` packs steps
    k to k + 3 of a panel that has ``channels`` real channels.
    """

    @helper
    def pack(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: Ptr) -> None:
        (groups, nc, kc), nr, sr = w.shape, fixed(layout, 0), fixed(layout, 2)
        for g in range(groups):
            for first in range(0, nc, nr):
                source, channels = pointer(w) + (g * nc + first) * kc, min(nr, nc - first)
                for j in range(nr):
                    put(out + j, pointer(bias)[g * nc + first + j] if bias.size and j < channels else np.float32(0))
                out += nr
                for quad in range(kc >> 2):
                    four_steps(source, kc, channels, layout, out, 4 * quad)
                    out += 4 * nr
                for s in range(kc & -4, round_up(kc, sr)):
                    for j in range(nr):
                        k = (s & -sr) + ((s + j) & (sr - 1))
                        put(out + j, source[j * kc + k] if k < kc and j < channels else np.float32(0))
                    out += nr

    return pack


@inline
def put_float(target: Ptr, value: np.float32) -> None:
    target[0] = value


def _moving(kind: type[np.generic]) -> Any:
    """Return a packing loop, unrolled by four along k, that moves each value as the type ``kind``.

    The type decides whether values go through floating-point or integer registers.
    """

    @inline
    def four_steps(source: Ptr, kc: int, channels: int, layout: Fixed, target: Ptr, k: int) -> None:
        nr, sr, out = fixed(layout, 0), fixed(layout, 2), recast(target, kind)
        for j in range(nr):
            row = recast(source + (j * kc + k), kind)
            for s in range(4):
                out[s * nr + j] = opaque(row[(s & -sr) + ((s + j) & (sr - 1))] if j < channels else kind(0))

    return panel_loop(put_float, four_steps)


_floats, _integers = _moving(np.float32), _moving(np.uint32)


@kernel
def floats(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: np.ndarray) -> None:
    _floats(w, bias, layout, pointer(out))


@kernel
def integers(w: np.ndarray, bias: np.ndarray, layout: Fixed, out: np.ndarray) -> None:
    _integers(w, bias, layout, pointer(out))
