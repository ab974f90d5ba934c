"""Declare the ``model_attention`` benchmark, whose cases read a prompt, or decode one token against a KV cache.

``q`` is ``[heads, queries, dim]``, and ``k`` and ``v`` are ``[kv_heads, keys, dim]``. The parameter ``cache`` is the
number type of ``k`` and ``v``. Variants with the role ``peer`` are other libraries, timed for comparison.
"""

from typing import Any

import numpy as np

from kernelfleet.kernels.api import Case, benchmark, grid
from kernelfleet.kernels.peers import calls, ggml, ik, pytorch
from kernelfleet.kernels.suite.attention import formula, fused, torch_peer

_CACHES = {"f32": np.float32, "f16": np.float16}
#: A quarter of Llama-3-8B's heads. As in that model, four heads of ``q`` share each head of the KV cache.
_PROMPTS = [
    case
    for length in (256, 1024)
    for case in grid(heads=8, kv_heads=2, queries=length, keys=length, dim=128, causal=True, cache=_CACHES)
]
#: An image model's tokens all see each other.
_IMAGES = [
    case
    for length in (256, 1024)
    for case in grid(heads=8, kv_heads=8, queries=length, keys=length, dim=64, causal=False, cache="f32")
]
_DECODING = grid(heads=32, kv_heads=8, queries=1, keys=[512, 4096], dim=128, causal=True, cache=_CACHES)
#: The block sizes that ``kernelfleet tune`` searches. The empty configuration stands for the defaults.
_CONFIGURATIONS = [{}, *grid(block_queries=[64, 128, 256], block_keys=[48, 96, 192, 384])]


def _flops(heads: int, queries: int, keys: int, dim: int, causal: bool, **_: object) -> int:
    """Return the flops of a case, counting only the keys that each query sees."""
    return 4 * heads * dim * (queries * keys - (queries * (queries - 1) // 2 if causal else 0))


def _footprint(heads: int, kv_heads: int, queries: int, keys: int, dim: int, causal: bool, cache: str) -> int:
    return 2 * dim * (4 * heads * queries + np.dtype(_CACHES[cache]).itemsize * kv_heads * keys)


@benchmark(
    _PROMPTS + _IMAGES + _DECODING,
    reference=formula.attention,
    tolerance=2e-5,
    checked=grid(heads=6, kv_heads=2, queries=[1, 21], keys=211, dim=72, causal=[False, True], cache=_CACHES),
    work=_flops,
    footprint=_footprint,
)
def model_attention(
    rng: np.random.Generator, heads: int, kv_heads: int, queries: int, keys: int, dim: int, causal: bool, cache: str
) -> Case:
    q = rng.standard_normal((heads, queries, dim), np.float32)
    k, v = (rng.standard_normal((kv_heads, keys, dim), np.float32).astype(_CACHES[cache]) for _ in range(2))
    flops = _flops(heads, queries, keys, dim, causal)
    return Case(q, k, v, causal, out=np.empty_like(q), flops=flops, bytes=2 * (q.nbytes + k.nbytes))


def _in_order(q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool, out: np.ndarray) -> tuple[Any, ...]:
    """Convert a case's arguments to the order and the types that our kernels take."""
    return q, fused.as_cache(k), fused.as_cache(v), out, causal


def _only_with(wanted: str) -> Any:
    """Return a ``skip`` function that leaves out every case whose KV cache is not of the wanted type."""
    return lambda cache, **_: None if cache == wanted else f"it is for an {wanted} cache"


def _by_query(q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool) -> np.ndarray:
    """Return the answer in the order in which ggml writes it."""
    return formula.attention(q, k, v, causal).transpose(1, 0, 2).reshape(q.shape)


def _unless_ik_can(keys: int, dim: int, cache: str, **_: object) -> str | None:
    is_its_own = cache == "f16" and dim in (64, 96, 128, 256) and keys % 32 == 0
    return ik.reason_to_skip() if is_its_own else "its own kernels need an f16 cache, a usual width and keys in 32s"


model_attention.variant("simd", needs="sse2|neon", prepare=_in_order, tune=_CONFIGURATIONS)(fused.attention_with)
model_attention.variant("threads", needs="sse2|neon multicore", threads="all", prepare=_in_order)(fused.threads)
# With a half-precision cache, both libraries also round the queries or their sums to half precision.
for _name, _cache, _tolerance in (("torch", "f32", None), ("torch_half", "f16", 1e-2)):
    model_attention.variant(
        _name,
        needs=pytorch.NEEDS,
        role="peer",
        tolerance=_tolerance,
        prepare=torch_peer.for_attention,
        skip=_only_with(_cache),
    )(pytorch.call)
for _name, _library, _skip in (("ggml", ggml, ggml.reason_to_skip), ("ik", ik, _unless_ik_can)):
    model_attention.variant(
        _name, role="peer", reference=_by_query, tolerance=5e-2, prepare=_library.for_attention, skip=_skip
    )(calls.make_call)
model_attention.stored_definition = "be4d713af06036e9"
