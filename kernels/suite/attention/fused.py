"""These are the entry points of the attention kernels, on one thread and on several.

They are *fused*: the scores, the softmax and the product with ``v`` are computed a block at a time, by `few_queries` or
`many_queries`. ``q`` is ``[heads, queries, dim]``. ``k`` and ``v``, called the *cache* (for KV cache), are
``[kv_heads, keys, dim]``. A half-precision cache is passed as uint16.
"""

import functools
from typing import Any

import numba
import numpy as np

from kernelfleet.kernels.gemm.engine import COLUMNS
from kernelfleet.kernels.suite.attention import few_queries, many_queries
from kernelfleet.kernels.vector import Fixed, aligned, as_fixed, pointer
from kernelfleet.kernels.vector.indirect import address_of, call_at, compile_for
from kernelfleet.kernels.vector.jit import helper, kernel, parallel_kernel

Array = np.ndarray
#: The default numbers of queries and of keys that `many_queries` handles at a time.
BLOCK_QUERIES, BLOCK_KEYS = 64, 96
#: `many_queries` is used if at least this many rows of ``q`` share a head of the cache. It puts one query in each of
#: `COLUMNS` vector lanes, so with fewer rows too many of the lanes would be idle.
_MANY = COLUMNS * 5 // 8
#: The address of `attention`'s machine code, by the number type of the cache.
_ADDRESSES: dict[np.dtype, int | None] = {}
_attend_few, _attend_many = few_queries.attend, many_queries.attend
_few_floats, _many_floats = few_queries.scratch_floats, many_queries.scratch_floats


@helper
def _attend(blocks: Fixed, q: Array, k: Array, v: Array, out: Array, causal: bool, space: Array) -> None:
    """Compute attention for each head of the cache in turn. ``space`` is scratch memory."""
    (heads, queries, dim), (kv_heads, keys, _) = q.shape, k.shape
    # Query i sees the keys up to `before + i`. Without a causal mask, `before` is large enough that it sees them all.
    rows, before = heads // kv_heads * queries, keys - queries if causal else keys
    for head in range(kv_heads):
        own, cached = head * rows * dim, head * keys * dim
        arrays = (pointer(q) + own, pointer(k) + cached, pointer(v) + cached, pointer(out) + own)
        if rows >= _MANY:
            _attend_many(blocks, *arrays, (rows, queries, keys, dim), before, aligned(space))
        else:
            _attend_few(*arrays, (rows, queries, keys, dim), before, aligned(space))


@functools.cache
def attention_with(block_queries: int = BLOCK_QUERIES, block_keys: int = BLOCK_KEYS) -> Any:
    """Return ``attention(q, k, v, out, causal)`` with these block sizes."""

    @kernel
    def attention(q: Array, k: Array, v: Array, out: Array, causal: bool) -> None:
        dim = q.shape[2]
        if len(k):
            space = np.empty(max(_few_floats(dim), _many_floats(block_queries, block_keys, dim)), np.float32)
            _attend(as_fixed((block_queries, block_keys)), q, k, v, out, causal, space)

    return attention


attention = attention_with()


@kernel
def unmasked(q: Array, k: Array, v: Array, out: Array) -> None:
    attention(q, k, v, out, False)


@parallel_kernel
def by_head(address: int, parts: int, q: Array, k: Array, v: Array, out: Array, causal: bool) -> None:
    """Divide the heads of ``q`` between ``parts`` threads, each of which calls the kernel at ``address``.

    A thread gets whole heads of the cache, unless there are fewer of those than threads.
    """
    group = len(q) // len(k)
    unit = group if len(k) >= parts else 1
    for part in numba.prange(parts):
        first = len(q) // unit * np.int64(part) // parts * unit
        end = len(q) // unit * (np.int64(part) + 1) // parts * unit
        while first < end:
            shared, stop = first // group, min(end, (first // group + 1) * group)
            cache = k[shared : shared + 1], v[shared : shared + 1]
            call_at(address, (q[first:stop], cache[0], cache[1], out[first:stop], causal))
            first = stop


def threads(*arguments: Any) -> None:
    """Run `attention` on all of numba's threads."""
    cache = arguments[1].dtype
    if cache not in _ADDRESSES:
        _ADDRESSES[cache] = address_of(compile_for(attention, arguments), arguments)
    by_head(_ADDRESSES[cache], numba.get_num_threads(), *arguments)


def as_cache(keys_or_values: Array) -> Array:
    """Return float16 keys or values viewed as uint16, because numba has no half-precision type on the CPU."""
    return keys_or_values.view(np.uint16) if keys_or_values.dtype == np.float16 else keys_or_values
