"""Declare the benchmarks on Q4_K, GGUF's format of 256 quantised weights to a block.

- ``q4k_whole`` dequantises whole blocks.
- ``q4k_iter`` sums the first ``k`` weights of each block, decoding them one at a time as an iterator would.
- ``q4k_matvec`` multiplies a matrix of ``rows × k`` weights by a vector.

The parameter ``data`` says where the blocks come from: ``random``, ``classic`` for a fixed pattern, or the name of a
tensor in a model file. ``source`` then says where in the file that tensor is.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernelfleet.kernels.api import Backend, Case, ModelCase, benchmark, grid
from kernelfleet.kernels.peers.ggml import reason_to_skip
from kernelfleet.kernels.suite.quantized import KINDS, Q4_K
from kernelfleet.kernels.suite.quantized import q4k_format as formula
from kernelfleet.kernels.suite.quantized.model_file import read_blocks, tensors_of
from kernelfleet.kernels.suite.quantized.q4k import ggml, matvec, scalar, simd
from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES, BLOCK_WEIGHTS
from kernelfleet.kernels.vector.arrays import empty_aligned
from kernelfleet.kernels.vector.jit import kernel

CLASSIC = grid(blocks=256, data="classic")
ITERATED = grid(blocks=256, k=[1, 8, 32, 256])


def _blocks(rng: np.random.Generator, count: int, data: str, source: dict[str, Any] | None) -> np.ndarray:
    if source:
        return read_blocks(count, **source)
    return formula.classic_blocks(count) if data == "classic" else formula.random_blocks(rng, count)


@benchmark(
    CLASSIC + grid(blocks=[16, 256, 4096, 131072], data="random"),
    reference=formula.dequantize,
    tolerance=0,
    name="q4k_whole",
    suites={"quick": CLASSIC},
    checked=grid(blocks=[1, 37], data="random"),
    footprint=lambda blocks, data: blocks * (BLOCK_BYTES + 4 * BLOCK_WEIGHTS),
)
def whole(rng: np.random.Generator, blocks: int, data: str, source: dict[str, Any] | None = None) -> Case:
    packed, out = _blocks(rng, blocks, data, source), np.empty((blocks, BLOCK_WEIGHTS), np.float32)
    # The classic blocks have a dmin of zero, which would hide a wrong minimum. So `substitute` gives random blocks for
    # the second check of each variant's answer.
    return Case(
        packed,
        out=out,
        bytes=packed.nbytes + out.nbytes,
        items=blocks,
        substitute=lambda rng: [formula.random_blocks(rng, blocks)],
    )


def _gguf(blocks: np.ndarray, out: np.ndarray) -> None:
    import gguf

    out[:] = gguf.quants.Q4_K.dequantize_blocks(blocks)


whole.variant("scalar", backend=Backend.CPU_SCALAR, role="baseline")(scalar.whole)
whole.variant("simd", needs="sse2|neon", must_beat="scalar")(simd.whole)
whole.variant("gguf", needs="module:gguf", role="peer")(_gguf)
whole.variant("ggml", role="peer", prepare=ggml.for_dequantize, skip=reason_to_skip)(ggml.dequantize)


@benchmark(
    ITERATED,
    reference=lambda blocks, k: formula.dequantize(blocks)[:, :k].sum(axis=1, dtype=np.float64),
    name="q4k_iter",
    suites={"quick": ITERATED},
    checked=grid(blocks=3, k=77),
    effort=0.5,
)
def iterated(rng: np.random.Generator, blocks: int, k: int) -> Case:
    out = np.empty(blocks, np.float32)
    read = blocks * (16 + min(k, 32) + (k - 1) // 64 * 32)
    return Case(
        formula.classic_blocks(blocks),
        k,
        out=out,
        bytes=read + out.nbytes,
        items=blocks,
        substitute=lambda rng: [formula.random_blocks(rng, blocks), k],
    )


iterated.variant("iter", backend=Backend.CPU_SCALAR)(scalar.iterate)


def _with_room(blocks: np.ndarray, k: int, out: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the arguments of `_whole`, with a buffer for the dequantised weights."""
    return blocks, empty_aligned((len(blocks), BLOCK_WEIGHTS), np.float32), out


@iterated.variant(
    "whole",
    needs="sse2|neon",
    role="yardstick",
    reference=lambda blocks, k: formula.dequantize(blocks)[:, -1],
    prepare=_with_room,
)
@kernel
def _whole(blocks: np.ndarray, weights: np.ndarray, last: np.ndarray) -> None:
    """Dequantise whole blocks, to find the ``k`` at which that costs as much as the iterator.

    It is a variant of every ``q4k_iter`` case, so that its samples alternate with the iterator's. If the two were timed
    even a second apart, a busy host could change that ``k`` by a factor of five.
    """
    simd.whole(blocks, weights)
    for b in range(len(last)):
        last[b] = weights[b, BLOCK_WEIGHTS - 1]


@benchmark(
    grid(rows=[256, 4096, 14336], k=4096, data="random") + grid(rows=4096, k=14336, data="random"),
    reference=formula.matvec,
    # An element of x that lies halfway between two int8 values may be rounded either way.
    tolerance=1e-3,
    name="q4k_matvec",
    suites={"quick": grid(rows=256, k=4096, data="random")},
    checked=grid(rows=[1, 5], k=[256, 768], data="random"),
    arithmetic="quantized",
    footprint=lambda rows, k, data: rows * k // BLOCK_WEIGHTS * BLOCK_BYTES,
)
def product(rng: np.random.Generator, rows: int, k: int, data: str, source: dict[str, Any] | None = None) -> Case:
    weights = _blocks(rng, rows * k // BLOCK_WEIGHTS, data, source).reshape(rows, -1, BLOCK_BYTES)
    x, out = rng.standard_normal(k, np.float32), np.empty(rows, np.float32)
    return Case(weights, x, out=out, flops=2 * rows * k, bytes=weights.nbytes + x.nbytes + out.nbytes)


product.variant("fused", needs="sse2|neon")(matvec.fused)
product.variant("ggml", role="peer", prepare=ggml.for_matvec, skip=reason_to_skip)(ggml.matvec)


def cases_from_model(path: Path) -> Iterator[ModelCase]:
    """Yield the cases of ``--gguf``: each Q4_K tensor of the model is dequantised whole, and multiplied by a vector."""
    for tensor in tensors_of(path, KINDS):
        if tensor.kind is Q4_K:
            extras = {"source": tensor.source}
            yield ModelCase(whole.name, {"blocks": tensor.blocks, "data": tensor.label}, extras)
            yield ModelCase(product.name, {"rows": tensor.rows, "k": tensor.k, "data": tensor.label}, extras)
