"""Declare the ``packw`` benchmark, which packs the weights of real models' batched GEMMs as XNNPACK does.

The weights are ``w[g, nc, kc]``: groups, output channels and input channels. ``packw/__init__.py`` defines the packed
layout and its numbers ``nr``, ``kr`` and ``sr``. ``memcpy`` has the role ``yardstick``: it is timed only for
comparison.
"""

import numpy as np

from kernelfleet.kernels.api import Backend, Case, benchmark, grid
from kernelfleet.kernels.suite.packw import packed_size, scalar, transposing
from kernelfleet.kernels.vector import Fixed, copy_bytes, pointer, zero_bytes
from kernelfleet.kernels.vector.jit import kernel

#: ``(nr, kr, sr)``, by the layout's name.
LAYOUTS = {f"x{nr}": (nr, 1, 1) for nr in (2, 4, 8, 12, 16)} | {"x8s4": (8, 1, 4)}
#: The shapes ``(g, nc, kc)`` that XNNPACK benchmarks, by model.
MODELS = {
    "albert": [(12, 64, 384), (12, 384, 64)],
    "mobilebert": [(4, 32, 384), (4, 384, 32)],
    "sd1x_diffusion": [
        (8, 4096, 40), (8, 40, 4096), (8, 77, 40), (8, 40, 77), (8, 1024, 80), (8, 80, 1024), (8, 77, 80),
        (8, 80, 77), (8, 256, 160), (8, 160, 256), (8, 77, 160), (8, 160, 77), (8, 64, 160), (8, 160, 64),
        (8, 77, 160), (8, 160, 77),
    ],
    "sd1x_encoder_decoder": [(1, 4096, 512), (1, 4096, 4096)],
    "sd1x_text_encoder": [(12, 77, 64), (12, 64, 77)],
    "attention": [
        (36186, 4, 16), (9, 4, 1792), (110, 16, 1024), (50, 16, 1536), (7, 16, 2304), (18, 16, 1792),
        (14, 16, 2048), (3, 16, 3072), (55, 14, 1024), (36, 6, 1536), (7, 10, 2304), (3, 12, 3072), (4, 8, 2048),
        (14, 2, 1536), (10, 2, 2048),
    ],
    "llm": [(1, 16, 1024), (1, 128, 1024), (1, 4096, 1024)],
}  # fmt: skip


def formula(w: np.ndarray, bias: np.ndarray, layout: Fixed) -> np.ndarray:
    """Return the packed weights, computed in numpy. The kernels' answers are checked against this."""
    (groups, nc, kc), (nr, kr, sr) = w.shape, layout.values
    panels, depth = -(-nc // nr), -(-kc // (kr * sr)) * kr * sr
    padded = np.zeros((groups, panels * nr, 1 + depth), np.float32)
    padded[:, :nc, 0], padded[:, :nc, 1 : 1 + kc] = bias if bias.size else 0, w
    s, j, r = np.ogrid[: depth // kr, :nr, :kr]
    k = s // sr * kr * sr + (s + j) % sr * kr + r
    order = np.concatenate([np.arange(nr) * (1 + depth), (j * (1 + depth) + 1 + k).ravel()])
    return padded.reshape(groups * panels, nr * (1 + depth)).take(order, axis=1).ravel()


@benchmark(
    [
        case
        for model, shapes in MODELS.items()
        for g, nc, kc in shapes
        for case in grid(model=model, g=g, nc=nc, kc=kc, layout=LAYOUTS)
    ],
    reference=formula,
    tolerance=0,
    suites={"quick": grid(model="albert", g=12, nc=64, kc=384, layout="x8")},
    checked=grid(model="ragged", g=2, nc=19, kc=7, layout=["x8", "x8s4"]),
    arithmetic=None,
    cold=True,
    footprint=lambda model, g, nc, kc, layout: 4 * (g * nc * kc + packed_size((g, nc, kc), *LAYOUTS[layout])),
    effort=0.4,
)
def packw(rng: np.random.Generator, model: str, g: int, nc: int, kc: int, layout: str) -> Case:
    w, out = rng.random((g, nc, kc), np.float32), np.empty(packed_size((g, nc, kc), *LAYOUTS[layout]), np.float32)
    no_bias = np.empty((0, 0), np.float32)
    return Case(w, no_bias, Fixed(*LAYOUTS[layout]), out=out, bytes=w.nbytes + out.nbytes, items=w.size)


packw.variant("reference", backend=Backend.CPU_SCALAR, role="baseline", prepare=scalar.as_integers)(scalar.any_layout)
packw.variant("scalar_float", backend=Backend.CPU_SCALAR)(scalar.floats)
packw.variant("scalar_int", backend=Backend.CPU_SCALAR)(scalar.integers)
packw.variant("simd128", needs="sse2|neon")(transposing.narrow)
packw.variant("simd128_prefetch", needs="sse2|neon")(transposing.narrow_prefetch)
packw.variant("widest", needs="sse2|neon")(transposing.widest)
packw.variant("streaming", needs="sse2|neon")(transposing.streaming)


def _copied(w: np.ndarray, bias: np.ndarray, layout: Fixed) -> np.ndarray:
    return np.pad(w.ravel(), (0, packed_size(w.shape, *layout.values) - w.size))


@packw.variant("memcpy", role="yardstick", reference=_copied, prepare=lambda w, bias, layout, out: (w, out))
@kernel
def _memcpy(w: np.ndarray, out: np.ndarray) -> None:
    """Write as many bytes as packing does, with the C library: copy the weights, and zero the rest of ``out``."""
    copy_bytes(pointer(out), pointer(w), 4 * w.size)
    zero_bytes(pointer(out) + w.size, 4 * (out.size - w.size))
