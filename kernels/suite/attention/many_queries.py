"""Compute attention for many queries, as two matrix multiplies with one query in each vector lane.

    scores[key, query] = k[key, :] · q[:, query]        sums[d, query] += Σ v[key, d] · shares[key, query]

Keys and values are broadcast straight from the KV cache, so it is never packed, and the softmax never sums across
lanes. Only the queries and the output are transposed, once each.

The keys are taken a block at a time, with an online softmax. In the names here:

- ``top`` is a query's largest score so far.
- A ``share`` is ``2^(score − top)``, a softmax term that is not yet normalised. The queries are first scaled by
  ``1 / (ln 2 · √dim)``, which is what lets the base be 2.
- ``weight`` is the sum of a query's shares so far, by which its output is divided at the end.
- ``fade`` is the factor that scales the earlier sums down when ``top`` grows.
- A ``panel`` is the working memory of `COLUMNS` queries, in rows of that many floats. It has ``dim`` rows of the
  transposed queries, ``dim`` rows of sums, and four rows of ``state``: top, weight, fade, and the index of the
  last key that the causal mask lets each query see.
"""

import math

import numpy as np

from kernelfleet.kernels.gemm.engine import COLUMNS
from kernelfleet.kernels.gemm.outer import add_outer_products, pack_panel
from kernelfleet.kernels.suite.attention.kv_cache import as_floats
from kernelfleet.kernels.vector import (
    Fixed,
    Ptr,
    Vec,
    as_fixed,
    bitcast,
    convert,
    dot_tile,
    fixed,
    fma,
    like,
    load,
    load_rows,
    load_transposed,
    maximum,
    repeat,
    splat,
    store,
    store_rows,
)
from kernelfleet.kernels.vector.jit import helper, inline

#: The score of a masked key. It is below any real score, and stays finite when a real score is subtracted from it.
_HIDDEN = -1e30
#: Adding this to a float32 rounds it to an integer. The low bits of the sum then hold that integer plus 127, which is
#: the bias of a float32 exponent.
_ROUNDER = 1.5 * 2**23 + 127


@inline
def _power_of_two(x: Vec) -> Vec:
    """Return ``2^x`` for x ≤ 0. An ``x`` below -125 is treated as -125.

    It is computed as ``2^n · 2^r``, with an integer n and ``|r| ≤ ½``. The polynomial for ``2^r`` is within 2e-7.
    """
    x = maximum(like(x, -125.0), x)
    shifted = x + _ROUNDER
    r = x - (shifted - _ROUNDER)
    # Estrin's scheme, which has a shorter chain of dependent steps than Horner's.
    low, middle = fma(r, like(x, 0.69314698), like(x, 1.0)), fma(r, like(x, 5.5507337e-2), like(x, 0.24022242))
    high, square = fma(r, like(x, 1.3264727e-3), like(x, 9.6715128e-3)), r * r
    series = fma(fma(high, square, middle), square, low)
    return series * bitcast(bitcast(shifted, np.int32) << 23, np.float32)


@helper
def _score(shape: Fixed, k: Ptr, dim: int, queries: Ptr, scores: Ptr, ahead: Ptr, further: Ptr) -> None:
    """Store the scores of a few keys against a panel's queries, and prefetch from ``ahead`` and ``further``.

    ``shape`` is the register tile, as `add_outer_product` takes it. Its first number is the count of keys.
    """
    sums = repeat(splat(np.float32(0), COLUMNS), fixed(shape, 0))
    sums = add_outer_products(shape, sums, k, dim, 1, queries, 0, dim, (ahead, further), 4 * fixed(shape, 0))
    store_rows(scores, COLUMNS, sums)


@helper
def _weigh(shape: Fixed, v: Ptr, dim: int, shares: Ptr, keys: int, fade: Ptr, totals: Ptr) -> None:
    """Scale a few rows of a panel's sums by ``fade``, and add ``v·shares`` to them.

    ``totals`` points at those rows. ``shape`` is the register tile, and its first number is the count of rows.
    """
    rows = fixed(shape, 0)
    zeros = repeat(splat(np.float32(0), COLUMNS), rows)
    sums = dot_tile(zeros, load_rows(totals, COLUMNS, rows, COLUMNS), load_rows(fade, 0, 1, COLUMNS))
    store_rows(totals, COLUMNS, add_outer_products(shape, sums, v, 1, dim, shares, 0, keys, (fade, fade), 0))


@helper
def _soften(scores: Ptr, keys: int, state: Ptr) -> None:
    """Do one step of the online softmax: turn scores into shares in place, and update top, weight and fade."""
    old_top = load(state, COLUMNS)
    top = other_top = old_top
    for key in range(0, keys - 1, 2):
        top = maximum(load(scores + key * COLUMNS, COLUMNS), top)
        other_top = maximum(load(scores + (key + 1) * COLUMNS, COLUMNS), other_top)
    top = maximum(load(scores + (keys - 1) * COLUMNS, COLUMNS), maximum(top, other_top))
    fade = _power_of_two(old_top - top)
    weight = load(state + COLUMNS, COLUMNS) * fade
    for key in range(keys):
        share = _power_of_two(load(scores + key * COLUMNS, COLUMNS) - top)
        store(scores + key * COLUMNS, share)
        weight += share
    store_rows(state, COLUMNS, (top, weight, fade))


@helper
def _hide_later_keys(scores: Ptr, start: int, first: int, keys: int, last_seen: Ptr) -> None:
    """Apply the causal mask to a block that begins at key ``start``, from the block's row ``first`` on."""
    for key in range(first, keys):
        is_later = convert(load(last_seen, COLUMNS) - (start + key), np.int32) >> 31
        row = bitcast(load(scores + key * COLUMNS, COLUMNS), np.int32)
        hidden = bitcast(splat(np.float32(_HIDDEN), COLUMNS), np.int32)
        store(scores + key * COLUMNS, bitcast(row ^ ((row ^ hidden) & is_later), np.float32))


@helper
def _add_block(panel: Ptr, k: Ptr, v: Ptr, start: int, keys: int, dim: int, seen_by_all: int, scores: Ptr) -> None:
    """Add a block of keys and values, which begins at key ``start``, to one panel.

    Every query of the panel sees the first ``seen_by_all`` keys of the cache, so those need no mask.
    """
    totals, state = panel + dim * COLUMNS, panel + 2 * dim * COLUMNS
    key = 0
    while key < keys:
        # The last two are prefetched: these keys' values, which are read next, and the next block's keys.
        arguments = (k + key * dim, dim, panel, scores + key * COLUMNS, v + key * dim, k + (key + keys) * dim)
        if keys - key >= 6 and keys - key != 8:
            _score(as_fixed((6, COLUMNS, 1)), *arguments)
            key += 6
        elif keys - key >= 4:
            _score(as_fixed((4, COLUMNS, 1)), *arguments)
            key += 4
        else:
            _score(as_fixed((1, COLUMNS, 1)), *arguments)
            key += 1
    _hide_later_keys(scores, start, max(0, seen_by_all - start), keys, state + 3 * COLUMNS)
    _soften(scores, keys, state)
    d = 0
    while d < dim:
        others = (v + d, dim, scores, keys, state + 2 * COLUMNS, totals + d * COLUMNS)
        if dim - d >= 6 and dim - d != 8:
            _weigh(as_fixed((6, COLUMNS, 1)), *others)
            d += 6
        elif dim - d >= 4:
            _weigh(as_fixed((4, COLUMNS, 1)), *others)
            d += 4
        else:
            _weigh(as_fixed((1, COLUMNS, 1)), *others)
            d += 1


@inline
def _panel_floats(dim: int) -> int:
    return (2 * dim + 4) * COLUMNS


@helper
def _begin(q: Ptr, first: int, width: int, dim: int, queries: int, before: int, panel: Ptr) -> None:
    """Set up a panel for ``width`` rows of ``q``, starting at row ``first``.

    Row ``r`` of ``q`` sees the keys up to ``before + r mod queries``.
    """
    pack_panel(q + first * dim, dim, width, dim, panel, COLUMNS)
    scale, zeros = np.float32(1 / math.log(2) / math.sqrt(dim)), splat(np.float32(0), COLUMNS)
    for d in range(dim):
        store(panel + d * COLUMNS, load(panel + d * COLUMNS, COLUMNS) * scale)
        store(panel + (dim + d) * COLUMNS, zeros)
    state = panel + 2 * dim * COLUMNS
    store_rows(state, COLUMNS, (zeros + _HIDDEN, zeros))
    for lane in range(COLUMNS):
        state[3 * COLUMNS + lane] = before + (first + min(lane, width - 1)) % queries


@helper
def _finish(panel: Ptr, width: int, dim: int, out: Ptr) -> None:
    """Divide a panel's sums by their weights, and transpose them into ``width`` rows of ``out``."""
    totals = panel + dim * COLUMNS
    weight = load(totals + (dim + 1) * COLUMNS, COLUMNS)
    factor = like(weight, 1.0) / weight
    for d in range(dim):
        store(totals + d * COLUMNS, load(totals + d * COLUMNS, COLUMNS) * factor)
    whole, body = width - width % 4, dim - dim % 8
    for row in range(0, whole, 4):
        for d in range(0, body, 8):
            store_rows(out + (row * dim + d), dim, load_transposed(totals + (d * COLUMNS + row), COLUMNS, 8))
    for row in range(width):
        for d in range(body if row < whole else 0, dim):
            out[row * dim + d] = totals[d * COLUMNS + row]


@inline
def scratch_floats(block_queries: int, block_keys: int, dim: int) -> int:
    """Return the number of floats of scratch space that `attend` needs."""
    return block_keys * (COLUMNS + 2 * dim) + (block_queries // COLUMNS + 1) * _panel_floats(dim) + 64


@helper
def attend(
    blocks: Fixed, q: Ptr, k: Ptr, v: Ptr, out: Ptr, shape: tuple[int, int, int, int], before: int, scratch: Ptr
) -> None:
    """Compute attention for the rows of ``q`` that share one head of the KV cache.

    ``blocks`` is the numbers of queries and of keys that are handled at a time. ``shape`` is the rows of ``q``, the
    queries in one of its heads, the keys, and dim. Query ``i`` of a head sees the keys up to ``before + i``.
    """
    (rows, queries, keys, dim), block_keys = shape, fixed(blocks, 1)
    block_rows = max(1, fixed(blocks, 0) // COLUMNS) * COLUMNS
    scores, panels = scratch, scratch + block_keys * COLUMNS
    converted = panels + block_rows // COLUMNS * _panel_floats(dim)
    for first in range(0, rows, block_rows):
        end = min(first + block_rows, rows)
        for row in range(first, end, COLUMNS):
            panel = panels + (row - first) // COLUMNS * _panel_floats(dim)
            _begin(q, row, min(COLUMNS, end - row), dim, queries, before, panel)
        for start in range(0, keys_seen(first, end, queries, before, keys)[1], block_keys):
            count = min(block_keys, keys - start)
            own_k = as_floats(k + start * dim, count * dim, converted)
            own_v = as_floats(v + start * dim, count * dim, converted + block_keys * dim)
            for row in range(first, end, COLUMNS):
                by_all, by_any = keys_seen(row, min(row + COLUMNS, end), queries, before, keys)
                panel = panels + (row - first) // COLUMNS * _panel_floats(dim)
                if start < by_any:
                    _add_block(panel, own_k, own_v, start, min(count, by_any - start), dim, by_all, scores)
        for row in range(first, end, COLUMNS):
            panel = panels + (row - first) // COLUMNS * _panel_floats(dim)
            _finish(panel, min(COLUMNS, end - row), dim, out + row * dim)


@inline
def keys_seen(first: int, end: int, queries: int, before: int, keys: int) -> tuple[int, int]:
    """Return how many keys are seen by every row from ``first`` to ``end − 1``, and how many by at least one."""
    in_one_head = first // queries == (end - 1) // queries
    lowest, highest = (first % queries, (end - 1) % queries) if in_one_head else (0, queries - 1)
    return min(keys, before + lowest + 1), min(keys, before + highest + 1)
