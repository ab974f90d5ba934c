"""Declare the ``quantized`` benchmarks, ``out[t, n] = x[t, k]·w[n, k]ᵀ`` on GGUF's quantised weights.

There is one for each *kind*, or block format, that `ops` can multiply. ``t`` is the number of tokens. ``data`` is
``random``, or names a tensor in a model file, and ``source`` then says where in the file it is. The variants ``packed``
and ``threads`` rearrange the weights before timing starts. llama.cpp and ik_llama.cpp are the *peers*.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernelfleet.kernels.api import Benchmark, Case, ModelCase, Params, benchmark, grid
from kernelfleet.kernels.models.weights import random_rows
from kernelfleet.kernels.peers import calls, ggml, ik
from kernelfleet.kernels.suite.quantized import KINDS, Q4_K, Kind, formula, product
from kernelfleet.kernels.suite.quantized.model_file import read_rows, tensors_of
from kernelfleet.kernels.suite.quantized.reading import reading_for

#: The values of ``t``, from one token to a long prompt.
ROWS = (1, 2, 8, 64, 512)
#: Llama-3-8B's projections.
SHAPES = [
    case
    for rows, k, n in ((ROWS, 4096, 4096), ([1, 64], 4096, 14336), ([1, 64], 14336, 4096))
    for case in grid(t=rows, k=k, n=n, data="random")
]
#: Larger cases from a model file are left out, unless they have one token. A model's output layer is far larger than
#: the rest, and is multiplied only by a prompt's last rows.
_MOST_MULTIPLY_ADDS = 512 * 4096 * 14336
#: The sizes that ``kernelfleet tune`` searches; see `product.product_of`. The empty configuration is the default.
_CONFIGURATIONS = [{}, *grid(rows=[3, 4, 6, 8, 10], block_rows=[64, 128, 256])]
#: Each peer's name, its module, whether it may rearrange the weights, and its tolerance. Neither layout is always the
#: faster. ggml keeps some activations' steps in half precision, and ik rounds activations in blocks of its own.
_PEERS = (
    ("ggml", ggml, True, 4e-3),
    ("ggml_plain", ggml, False, 4e-3),
    ("ik", ik, True, 3e-2),
    ("ik_plain", ik, False, 3e-2),
)
_STORED_DEFINITIONS = {"Q4_K": "18d72cd0e71f913d", "Q6_K": "6f7c88c1e088cbe4", "Q8_0": "007592d6c82146ed"}


def _name(kind: Kind) -> str:
    return f"matmul_{kind.name.lower()}"


def _declare(kind: Kind) -> Benchmark:
    @benchmark(
        SHAPES,
        name=_name(kind),
        reference=formula.product,
        suites={"quick": grid(t=8, k=1024, n=1024, data="random")} if kind is Q4_K else {},
        checked=grid(t=[1, 13], k=[kind.weights, 3 * kind.weights], n=[1, 70], data="random"),
        arithmetic="quantized",
        # When decoding (t=1), a model reads all its other layers between uses of these weights, which evicts them.
        cold=lambda t, k, n, data: t == 1,
        work=lambda t, k, n, data: 2 * t * k * n,
        footprint=lambda t, k, n, data: n * k // kind.weights * kind.bytes + 4 * t * (k + n),
        version=1,
    )
    def declared(rng: np.random.Generator, t: int, k: int, n: int, data: str, source: Any = None) -> Case:
        if source:
            blocks = read_rows((n, k // kind.weights * kind.bytes), **source)
        else:
            blocks = random_rows(rng, kind.name, n, k)
        x, out = rng.standard_normal((t, k), np.float32), np.empty((t, n), np.float32)
        return Case(x, blocks, kind.name, out=out, flops=2 * t * k * n, bytes=x.nbytes + blocks.nbytes + out.nbytes)

    def tuned(**configuration: int) -> Any:
        return product.product_of(kind, **configuration)

    declared.variant("simd", needs="sse2|neon", prepare=_as_they_are)(product.product_of(kind))
    declared.variant("packed", needs="sse2|neon", prepare=_packed, tune=_CONFIGURATIONS)(tuned)
    declared.variant("threads", needs="sse2|neon multicore", threads="all", prepare=_packed)(
        product.threaded_product_of(kind)
    )
    for peer, library, is_rearranged, usual in _PEERS:
        tolerance = 0.15 if (peer, kind.name) == ("ik_plain", "IQ4_XS") else usual  # Its sums can saturate.
        options: dict[str, Any] = {"role": "peer", "tolerance": tolerance, "skip": library.reason_to_skip}
        prepare = functools.partial(library.for_product, is_rearranged)
        declared.variant(peer, prepare=functools.partial(prepare, 1), **options)(calls.make_call)
        declared.variant(
            f"{peer}_threads", needs="multicore", threads="all", prepare=functools.partial(prepare, "all"), **options
        )(calls.make_call)
    declared.stored_definition = _STORED_DEFINITIONS.get(kind.name)
    return declared


def _as_they_are(x: np.ndarray, blocks: np.ndarray, kind: str, out: np.ndarray) -> tuple[Any, ...]:
    return x, blocks, out, product.UNPACKED


def _packed(x: np.ndarray, blocks: np.ndarray, kind: str, out: np.ndarray) -> tuple[Any, ...]:
    panels = product.pack(blocks, KINDS[kind])
    return x, panels, out, reading_for(KINDS[kind], len(x), panels)


BENCHMARKS = [_declare(kind) for kind in KINDS.values()]


def cases_from_model(path: Path) -> Iterator[ModelCase]:
    """Yield the cases of ``--gguf``. Layers repeat, so only the first tensor of each kind and shape is used."""
    seen = set()
    for tensor in tensors_of(path, KINDS):
        if (tensor.kind, tensor.rows, tensor.k) in seen or tensor.rows == 1:
            continue
        seen.add((tensor.kind, tensor.rows, tensor.k))
        for t in ROWS:
            if t == 1 or t * tensor.k * tensor.rows <= _MOST_MULTIPLY_ADDS:
                params: Params = {"t": t, "k": tensor.k, "n": tensor.rows, "data": tensor.label}
                yield ModelCase(_name(tensor.kind), params, {"source": tensor.source})
