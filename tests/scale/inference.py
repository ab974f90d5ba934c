"""The work behind the speed targets, on the targets' own shapes and on others that no suite has.

Set KERNELFLEET_GGML and KERNELFLEET_IK, to builds for the instruction set that is measured. Then:

kernelfleet run tests/scale/inference.py ceilings --db FILE --format json | python tests/scale/targets.py
"""

from dataclasses import replace

import numpy as np

from kernelfleet.kernels import Case, benchmark, grid, ops
from kernelfleet.kernels.api import catalog
from kernelfleet.kernels.suite.packw import packed_size
from kernelfleet.kernels.suite.packw.benchmarks import formula
from kernelfleet.kernels.suite.quantized import KINDS
from kernelfleet.kernels.vector import Fixed

BUILT_IN = {name: one for module in catalog.families().values() for name, one in catalog.load_module(module).items()}


def on_shapes(built_in, name, cases, ours=(), **changes):
    """Return a built-in benchmark with other cases, some of its own variants, and the peers that are like those."""
    original = BUILT_IN[built_in]
    threads = {1, *(original.variants[key].threads for key in ours)}
    variants = {
        key: replace(variant, must_beat=None)
        for key, variant in original.variants.items()
        if key in ours or (variant.role == "peer" and variant.threads in threads)
    }
    return replace(original, name=f"target_{name}", timed=cases, checked=[], suites={}, variants=variants, **changes)


def shapes(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


_HEADS = "heads kv_heads queries keys dim causal cache"
prompts = on_shapes(
    "model_attention",
    "attention",
    shapes(
        _HEADS,
        *((8, 8, length, length, 64, False, "f32") for length in (256, 1024)),
        (12, 12, 300, 300, 72, False, "f32"),
        (6, 6, 777, 777, 128, False, "f32"),
        (8, 2, 512, 512, 128, True, "f32"),
        (8, 2, 512, 512, 128, True, "f16"),
        (9, 3, 512, 512, 64, True, "f16"),
    ),
    ["simd"],
)
#: Llama-3-8B's heads, and those of a 0.5B and a 135M model.
_DECODING = shapes(
    _HEADS,
    *((32, 8, 1, keys, 128, True, "f16") for keys in (512, 4096)),
    (14, 2, 1, 1536, 64, True, "f16"),
    (9, 3, 1, 2048, 64, True, "f16"),
)
decoding = [
    on_shapes("model_attention", f"decoding{suffix}", _DECODING, ["simd"], cold=bool(suffix))
    for suffix in ("", "_cold")
]

projections = on_shapes(
    "linear",
    "linear",
    shapes(
        "t k n",
        *((t, k, n) for t in (1, 8) for k, n in ((1152, 1152), (4096, 4096), (896, 4864))),
        *((48, 1536, 3072), (40, 2048, 2048), (56, 896, 4864)),
        *((768, 1536, 1536), (1024, 1152, 2880), (900, 2000, 1000), (800, 5600, 2240)),
    ),
    ["simd", "packed"],
    effort=3,
)

small = on_shapes("linear", "ops_linear", shapes("t k n", (8, 512, 64), (6, 384, 96), (12, 256, 128)))
small.variant("ops")(ops.linear)
small.variant("ops_prepacked", prepare=lambda x, w, out: (x, ops.prepack(w, "F32"), out))(ops.linear)


def _quantized_cases(kind, rows):
    """A large layer, and a 135M model's, whose rows are 576 long wherever a kind's blocks allow that."""
    small = (576, 1536) if kind.weights == 32 else (1536, 576)
    return [case for k, n in ((4096, 4096), small) for case in grid(t=rows, k=k, n=n, data="random")]


quantized = [
    on_shapes(
        f"matmul_{name.lower()}",
        name.lower() + suffix,
        _quantized_cases(kind, rows),
        ["packed", "threads"],
        cold=bool(suffix),
    )
    for name, kind in KINDS.items()
    for suffix, rows in (("", [1, 4, 21, 512]), ("_cold", [1]))
]

dequantize = on_shapes("q4k_whole", "ops_dequantize", grid(blocks=[4096, 3000], data="random"))
dequantize.variant("ops")(ops.dequantize_q4_k)

int8 = on_shapes(
    "matmul_int8",
    "int8",
    shapes("m n k", *((side,) * 3 for side in (256, 512, 1024)), (300, 700, 500), (900, 400, 1000)),
    ["no_amx"],
)


#: A large array from numpy starts 16 bytes past a cache line, and a case's arrays start on one.
_OFFSET = 4


def _packed(w):
    return np.pad(formula(w, np.empty(0), Fixed(16, 1, 1)), (_OFFSET, 0))


@benchmark(grid(side=[3584, 3000]), reference=_packed, tolerance=0, arithmetic=None, effort=2)
def target_ops_pack_weights(rng, side):
    w = rng.random((1, side, side), np.float32)
    return Case(w, out=np.empty(_OFFSET + packed_size(w.shape, 16, 1, 1), np.float32))


@target_ops_pack_weights.variant("ops")
def _pack(w, out):
    out[:_OFFSET] = 0
    ops.pack_weights(w, 16, out=out[_OFFSET:])


def _copied(w):
    return np.pad(w.ravel(), (0, _OFFSET + packed_size(w.shape, 16, 1, 1) - w.size))


@target_ops_pack_weights.variant("copyto", role="peer", needs="module:numpy", reference=_copied)
def _copy(w, out):
    np.copyto(out[: w.size], w.ravel())
    out[w.size :] = 0
