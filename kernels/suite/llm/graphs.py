"""Build each ``llm`` case's graphs in ggml, as llama.cpp builds a model's.

A model reads all its other layers between two uses of some weights or keys, so those always come from memory. Here
they have enough copies to overflow the caches, and each call computes the next graph of a `Ring` that covers them all.
"""

import ctypes
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernelfleet.kernels.host.facts import HOST
from kernelfleet.kernels.models.steps import KEYS_ROUNDED_TO
from kernelfleet.kernels.peers import ggml_backends
from kernelfleet.kernels.peers.ggml_graphs import Tensors, backend_for, buffer_type_for, causal_mask, type_number
from kernelfleet.kernels.suite.llm import formulas, shapes

#: The copies add up to this many times the caches, but to no more than a share of the memory.
_OVER_CACHES, _LEAST_BYTES, _MEMORY_SHARE = 4, 128 << 20, 0.25
#: More than the tensors that any small op makes.
_MOST_IN_A_SMALL_OP = 16
#: It is kept, since a case is prepared many times.
_mask = functools.lru_cache(1)(causal_mask)


class Ring:
    """Graphs that give the same answer, to be computed in turn."""

    #: It counts on from ring to ring, so that no variant is given copies that another has just read.
    _turns = itertools.count()

    def __init__(self, tensors: Tensors, backend: int, results: Sequence[int], nodes: int, size: int) -> None:
        """Each graph has ``nodes`` of the ``results``, and at most ``size`` tensors for each of them."""
        self._tensors, self._backend = tensors, ctypes.c_void_p(backend)
        self._compute = ggml_backends.library().ggml_backend_graph_compute
        groups = (results[start : start + nodes] for start in range(0, len(results), nodes))
        self._graphs = [ctypes.c_void_p(tensors.graph(group, size * nodes)) for group in groups]

    def compute(self) -> None:
        if status := self._compute(self._backend, self._graphs[next(self._turns) % len(self._graphs)]):
            raise RuntimeError(f"ggml ended a graph with the status {status}")


def compute(ring: Ring) -> None:
    ring.compute()


class _Copies(NamedTuple):
    owner: Tensors
    tensors: list[int]


def _bytes_to_overflow() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(max(_LEAST_BYTES, _OVER_CACHES * max(HOST.all_caches.values(), default=0)), int(_MEMORY_SHARE * memory))


@functools.lru_cache(1)
def _copies(buffer_type: int, kind: str, shape: tuple[int, ...], rows: bytes, in_a_graph: int) -> _Copies:
    """Return copies of a tensor that repeats some rows. They are kept, since a case is prepared many times."""
    size = ggml_backends.call("row_size", type_number(kind), int(np.prod(shape)))
    count = in_a_graph * -(-_bytes_to_overflow() // (in_a_graph * size))
    owner, data = Tensors(count), np.resize(np.frombuffer(rows, np.uint8), size)
    return _Copies(owner, owner.copies(buffer_type, kind, shape, data, count))


def _products(threads: int, x: np.ndarray, rows: np.ndarray, kind: str, shape: tuple[int, ...], out: np.ndarray,
              chosen: np.ndarray | None = None) -> tuple[Ring]:  # fmt: skip
    nodes = shapes.product_nodes(len(x), shape[-1], shape[-2], 1 if chosen is None else chosen.shape[1])
    buffer_type = buffer_type_for(kind, shape)
    weights = _copies(buffer_type, kind, shape, rows.tobytes(), nodes)
    tensors = Tensors(3 * len(weights.tensors)).keep(weights)
    inputs = [tensors.of(x)] if chosen is None else [tensors.of(x[:, None]), tensors.of(chosen)]
    results = [tensors.place(tensors.product(copy, *inputs), out) for copy in weights.tensors]
    return (Ring(tensors, backend_for(results[0], buffer_type, threads), results, nodes, 4),)


def for_product(threads: int, x: np.ndarray, rows: np.ndarray, kind: str, n: int, out: np.ndarray) -> tuple[Ring]:
    return _products(threads, x, rows, kind, (n, x.shape[1]), out)


def for_experts(
    threads: int, x: np.ndarray, rows: np.ndarray, kind: str, n: int, chosen: np.ndarray, count: int, out: np.ndarray
) -> tuple[Ring]:
    return _products(threads, x, rows, kind, (count, n, x.shape[1]), out, chosen)


def for_attention(
    threads: int, q: np.ndarray, k: np.ndarray, v: np.ndarray, depth: int, kv_heads: int, capped: bool, out: np.ndarray
) -> tuple[Ring]:
    """The cache is laid out as llama.cpp's is, with all the heads of one token together."""
    t, heads, width = q.shape
    nodes, keys = shapes.attention_nodes(t, depth, width, kv_heads, heads // kv_heads), depth + t
    length = keys + -keys % KEYS_ROUNDED_TO
    caches = _caches((length, kv_heads, width), keys, k.tobytes(), v.tobytes(), nodes)
    tensors = Tensors(8 * len(caches.tensors)).keep(caches)

    def by_head(tensor: int) -> int:
        return tensors.seen_as(tensors.op("permute", tensor, 0, 2, 1, 3))

    queries, mask = by_head(tensors.of(q)), tensors.of(_mask(t, depth, length))
    options = (width**-0.5, 0.0, formulas.SCORE_CAP if capped else 0.0)
    results = [
        tensors.place(tensors.op("flash_attn_ext", queries, by_head(its_k), by_head(its_v), mask, *options), out)
        for its_k, its_v in zip(caches.tensors[::2], caches.tensors[1::2], strict=True)
    ]
    return (Ring(tensors, ggml_backends.backends(threads).cpu, results, nodes, 8),)


@functools.lru_cache(1)
def _caches(shape: tuple[int, int, int], keys: int, k: bytes, v: bytes, nodes: int) -> _Copies:
    """Return copies of a cache's keys and values, alternately. Only their first ``keys`` rows are ever read."""
    _, kv_heads, width = shape
    count = nodes * -(-_bytes_to_overflow() // (nodes * 4 * keys * kv_heads * width))
    owner = Tensors(2 * count)
    tensors = [owner.new("F16", shape) for _ in range(2 * count)]
    base, pitch = owner.allocated(ggml_backends.plain_buffer_type(), tensors)
    for first, rows in enumerate((k, v)):
        data = np.resize(np.frombuffer(rows, np.float16), (keys, 1, width)).repeat(kv_heads, axis=1)
        for place in range(first, 2 * count, 2):
            ctypes.memmove(base + place * pitch, data.ctypes.data, data.nbytes)
    return _Copies(owner, tensors)


def for_small_op(threads: int, x: np.ndarray, y: np.ndarray, op: str, out: np.ndarray) -> tuple[Ring]:
    nodes = shapes.small_nodes(len(x))
    tensors = Tensors(2 * nodes * _MOST_IN_A_SMALL_OP)
    results = [_small_op(tensors, x, y, op, out) for _ in range(nodes)]
    return (Ring(tensors, ggml_backends.backends(threads).cpu, results, nodes, _MOST_IN_A_SMALL_OP),)


def _small_op(tensors: Tensors, x: np.ndarray, y: np.ndarray, op: str, out: np.ndarray) -> int:
    def into_out(name: str, *arguments: object) -> int:
        return tensors.place(tensors.op(name, *arguments), out)

    t, of = len(x), tensors.of
    match op:
        case "norm":
            return into_out("mul", into_out("rms_norm", of(x), formulas.EPSILON), of(y[0]))
        case "add":
            return into_out("add", of(x), of(y))
        case "rope":
            heads, positions = of(x.reshape(t, -1, formulas.ROPE_WIDTH)), of(np.arange(t, dtype=np.int32))
            return into_out("rope", heads, positions, formulas.ROPE_WIDTH, 0)
        case "store":
            return tensors.seen_as(tensors.op("set_rows", of(out), of(x), of(np.arange(t, dtype=np.int64))))
        case "swiglu" | "geglu":
            return into_out(f"{op}_split", of(x), of(y))
        case "swiglu_oai":
            return into_out(op, of(x), of(y), formulas.OAI_ALPHA, formulas.OAI_LIMIT)
        case "tanh":
            return into_out(op, of(x))
    return _route(tensors, x, into_out)


def _route(tensors: Tensors, x: np.ndarray, into_out: Callable[..., int]) -> int:
    def computed(size: int, name: str, *arguments: object) -> int:
        return tensors.place(tensors.op(name, *arguments), np.empty(size, np.float32))

    def view(name: str, *arguments: object) -> int:
        return tensors.seen_as(tensors.op(name, *arguments))

    (t, experts), used, descending = x.shape, formulas.MOST_ROUTED, 1
    chances = computed(x.size, "soft_max", tensors.of(x))
    chosen = view("view_2d", computed(x.size, "argsort", chances, descending), used, t, 4 * experts, 0)
    weights = view(
        "reshape_2d", computed(used * t, "get_rows", view("reshape_3d", chances, 1, experts, t), chosen), used, t
    )
    return into_out("div", weights, computed(t, "sum_rows", weights))


def for_nodes(threads: int, x: np.ndarray, nodes: int, out: np.ndarray) -> tuple[Ring]:
    tensors = Tensors(3 * nodes)
    source = tensors.of(x)
    results = [tensors.place(tensors.op("add", source, source), out) for _ in range(nodes)]
    return (Ring(tensors, ggml_backends.backends(threads).cpu, results, nodes, 2),)
