"""Declare the ``llm`` benchmarks. Each variant is the same build of ggml, on another share of the cores.

A result's ``items`` is the number of times that one call repeats its operation.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfleet.kernels.api import Benchmark, Case, Params, ThreadCount, benchmark, threads_of
from kernelfleet.kernels.errors import Unavailable
from kernelfleet.kernels.host.facts import HOST
from kernelfleet.kernels.host.llama_builds import ggml_folder
from kernelfleet.kernels.models.steps import mean_keys
from kernelfleet.kernels.models.weights import random_rows
from kernelfleet.kernels.suite.llm import formulas, graphs, shapes

_THREADS: dict[str, ThreadCount] = {"one_thread": 1, "quarter": "quarter", "half": "half", "all_threads": "all"}
#: The rows that weights and keys repeat. They are primes, so that no row can be mistaken for its neighbour's tile.
_DISTINCT_ROWS, _DISTINCT_KEYS = 23, 61
#: ggml rounds activations to 8 bits, and in some releases sums attention in float16.
_ROUNDED, _HALF_SUMS, _HALF = 3e-2, 0.2, 2e-3


def _declare(name: str, cases: list[Params], reference: Any, tolerance: float, flops: Callable[..., float]) -> Any:
    def decorate(build: Callable[..., Case]) -> Benchmark:
        options: dict[str, Any] = {"tolerance": tolerance, "arithmetic": None, "work": flops, "version": 1}
        declared = benchmark(cases, name=name, reference=reference, **options)(build)
        for variant, threads in _THREADS.items():
            declared.variant(
                variant,
                role="peer",
                threads=threads,
                prepare=functools.partial(_prepare, getattr(graphs, f"for_{name.removeprefix('llm_')}"), threads),
                skip=functools.partial(_reason_to_skip, threads, flops),
            )(graphs.compute)
        return declared

    return decorate


def _prepare(build: Callable[..., Any], threads: ThreadCount, *arguments: Any) -> Any:
    return build(threads_of(threads, HOST.threads), *arguments)


def _reason_to_skip(threads: ThreadCount, flops: Callable[..., float], **params: Any) -> str | None:
    try:
        ggml_folder()
    except Unavailable as reason:
        return str(reason)
    count = threads_of(threads, HOST.threads)
    if threads != 1 and count == 1:
        return "that is one thread here"
    return "it is for more threads" if flops(**params) > count * shapes.MOST_FLOPS_A_THREAD else None


def _case(
    rng: np.random.Generator, shape: tuple[int, ...], *fixed: Any, out: np.ndarray, nodes: int, flops: float
) -> Case:
    """Return a case whose first input is random. Only that changes when the answer is checked again."""

    def inputs(rng: np.random.Generator) -> tuple[Any, ...]:
        return rng.standard_normal(shape, np.float32), *fixed

    return Case(*inputs(rng), out=out, items=nodes, flops=nodes * flops, substitute=inputs)


def _product_flops(t: int, k: int, n: int, used: int = 1, **_: object) -> float:
    return 2 * t * k * n * used


@_declare(shapes.PRODUCT, shapes.PRODUCTS, formulas.product, _ROUNDED, _product_flops)
def product(rng: np.random.Generator, kind: str, t: int, k: int, n: int, take: int) -> Case:
    rows, out = random_rows(rng, kind, _DISTINCT_ROWS, k), np.empty((t, n), np.float32)
    return _case(
        rng, (t, k), rows, kind, n, out=out, nodes=shapes.product_nodes(t, k, n), flops=_product_flops(t, k, n)
    )


@_declare(shapes.EXPERTS, shapes.EXPERT_PRODUCTS, formulas.experts, _ROUNDED, _product_flops)
def experts(rng: np.random.Generator, kind: str, t: int, k: int, n: int, experts: int, used: int, take: int) -> Case:
    rows, out = random_rows(rng, kind, _DISTINCT_ROWS, k), np.empty((t, used, n), np.float32)
    chosen = rng.random((t, experts)).argsort()[:, :used].astype(np.int32)
    work = {"nodes": shapes.product_nodes(t, k, n, used), "flops": _product_flops(t, k, n, used)}
    return _case(rng, (t, k), rows, kind, n, chosen, experts, out=out, **work)  # type: ignore[arg-type]


def _attention_flops(t: int, depth: int, width: int, kv_heads: int, group: int, **_: object) -> float:
    return 4 * t * mean_keys(t, depth) * width * kv_heads * group


@_declare(shapes.ATTENTION, shapes.ATTENTIONS, formulas.attention, _HALF_SUMS, _attention_flops)
def attention(
    rng: np.random.Generator, t: int, depth: int, width: int, kv_heads: int, group: int, capped: bool, take: int
) -> Case:
    k, v = rng.standard_normal((2, _DISTINCT_KEYS, width)).astype(np.float16)
    out, sizes = np.empty((t, kv_heads * group, width), np.float32), (t, depth, width, kv_heads, group)
    nodes, flops = shapes.attention_nodes(*sizes), _attention_flops(*sizes)
    return _case(rng, out.shape, k.copy(), v.copy(), depth, kv_heads, capped, out=out, nodes=nodes, flops=flops)


@_declare(shapes.SMALL_OP, shapes.SMALL, formulas.small_op, _HALF, lambda op, t, width: t * width)
def small_op(rng: np.random.Generator, op: str, t: int, width: int) -> Case:
    out = np.empty((t, formulas.MOST_ROUTED if op == "route" else width), np.float16 if op == "store" else np.float32)
    y = rng.standard_normal((t, width), np.float32)
    return _case(rng, y.shape, y, op, out=out, nodes=shapes.small_nodes(t), flops=t * width)


@_declare(shapes.NODES, shapes.GRAPHS, lambda x, nodes: x + x, 0, lambda nodes: nodes)
def nodes(rng: np.random.Generator, nodes: int) -> Case:
    return _case(rng, (16,), nodes, out=np.empty(16, np.float32), nodes=nodes, flops=16)
