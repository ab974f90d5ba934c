"""Compute attention for a few queries, as when a model decodes a token.

The keys are taken a block at a time. The cache is widened in registers as it is read, and an online softmax runs along
each query's row of scores. While one block of keys or of values is read, the next is prefetched. In the names here:

- ``pitch`` is ``dim`` rounded up to whole registers, which the copies of ``q`` and of the output are padded to.
- ``top`` is a query's largest score so far.
- A ``share`` is ``exp((score − top) / √dim)``, a softmax term that is not yet normalised.
- ``weight`` is the sum of a query's shares so far, by which its output is divided at the end.
- ``fade`` is the factor that scales the earlier sums down when ``top`` grows.
"""

import math
from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.engine import COLUMNS
from kernelfleet.kernels.suite.attention.kv_cache import first_floats, floats, line_length
from kernelfleet.kernels.vector import (
    LANES,
    REGISTERS,
    Ptr,
    dot_tile,
    load_rows,
    prefetch,
    repeat,
    splat,
    splat_rows,
    store_rows,
    store_totals,
    zero_bytes,
)
from kernelfleet.kernels.vector.jit import helper, inline
from kernelfleet.kernels.vector.rows import WIDE, exponentiate, row_max, scale_row

#: The most rows of ``q`` that the scratch space has room for, and the number of keys in a block.
_QUERIES, _KEYS = COLUMNS, 192


def _scorer(rows: int, keys: int) -> Any:
    """Return a helper that stores the scores of ``rows`` queries, ``keys`` keys at a time."""
    count = rows * keys

    @helper
    def score(q: Ptr, k: Ptr, first: int, end: int, dim: int, pitch: int, scores: Ptr, ahead: Ptr) -> int:
        """Start at key ``first``, and return the first key that is left when a whole tile no longer fits."""
        body = dim - dim % LANES
        while first + keys <= end:
            own, sums = k + first * dim, repeat(splat(np.float32(0), LANES), count)
            for line in range(0, keys * dim, line_length(k)):
                prefetch(ahead + (first * dim + line))
            for i in range(0, body, LANES):
                sums = dot_tile(sums, load_rows(q + i, pitch, rows, LANES), floats(own + i, dim, keys, LANES))
            if body < dim:
                last = first_floats(own + body, dim, dim - body, keys, LANES)
                sums = dot_tile(sums, load_rows(q + body, pitch, rows, LANES), last)
            store_totals(scores + first, _KEYS, 1, sums, keys)
            first += keys
        return first

    return score


def _weigher(rows: int, lanes: int) -> Any:
    """Return a helper that adds ``shares·v`` to ``rows`` rows of the output, ``lanes`` columns at a time."""

    @helper
    def weigh(shares: Ptr, v: Ptr, keys: int, dim: int, pitch: int, first: int, out: Ptr, ahead: Ptr) -> int:
        """Start at column ``first``, and return the first column that is left when a whole tile no longer fits."""
        while first + lanes <= dim:
            sums, wanted = load_rows(out + first, pitch, rows, lanes), ahead + first * keys
            for s in range(keys):
                for line in range(0, lanes, line_length(v)):
                    prefetch(wanted + (s * lanes + line))
                sums = dot_tile(
                    sums, splat_rows(shares + s, _KEYS, rows, lanes), floats(v + (s * dim + first), 0, 1, lanes)
                )
            store_rows(out + first, pitch, sums)
            first += lanes
        return first

    return weigh


_score_four, _score_one, _score_last = _scorer(4, 4 if REGISTERS == 32 else 3), _scorer(1, 8), _scorer(1, 1)
_weigh_four, _weigh_one = _weigher(4, (4 if REGISTERS == 32 else 2) * LANES), _weigher(1, WIDE)


@helper
def _weigh_rest(shares: Ptr, v: Ptr, keys: int, dim: int, first: int, out: Ptr) -> None:
    for column in range(first, dim, LANES):
        sums = load_rows(out + column, 0, 1, LANES)
        for s in range(keys):
            values = first_floats(v + (s * dim + column), 0, dim - column, 1, LANES)
            sums = dot_tile(sums, splat_rows(shares + s, 0, 1, LANES), values)
        store_rows(out + column, 0, sums)


@inline
def _in_fours(rows: int) -> int:
    """Return how many rows go through the tiles of four. Three left over are padded, and fewer go one at a time."""
    return (rows + 1) // 4 * 4


@helper
def _score(q: Ptr, rows: int, k: Ptr, keys: int, dim: int, pitch: int, scores: Ptr, ahead: Ptr) -> None:
    done = 0
    for row in range(0, _in_fours(rows), 4):
        done = _score_four(q + row * pitch, k, 0, keys, dim, pitch, scores + row * _KEYS, ahead)
    for row in range(rows):
        own, target, first = q + row * pitch, scores + row * _KEYS, done if row < _in_fours(rows) else 0
        if first < keys:
            first = _score_one(own, k, first, keys, dim, pitch, target, ahead)
            _score_last(own, k, first, keys, dim, pitch, target, ahead)


@helper
def _add_values(shares: Ptr, rows: int, v: Ptr, keys: int, dim: int, pitch: int, out: Ptr, ahead: Ptr) -> None:
    done = 0
    for row in range(0, _in_fours(rows), 4):
        done = _weigh_four(shares + row * _KEYS, v, keys, dim, pitch, 0, out + row * pitch, ahead)
    for row in range(rows):
        own, target, first = shares + row * _KEYS, out + row * pitch, done if row < _in_fours(rows) else 0
        if first < dim:
            _weigh_rest(own, v, keys, dim, _weigh_one(own, v, keys, dim, pitch, first, target, ahead), target)


@inline
def scratch_floats(dim: int) -> int:
    """Return the number of floats of scratch space that `attend` needs."""
    return _QUERIES * (_KEYS + 2 + 2 * (dim + LANES)) + 16


@helper
def attend(q: Ptr, k: Ptr, v: Ptr, out: Ptr, shape: tuple[int, int, int, int], before: int, scratch: Ptr) -> None:
    """Compute attention for the rows of ``q`` that share one head of the KV cache.

    ``shape`` is the rows of ``q``, the queries in one of its heads, the keys, and dim. Query ``i`` of a head sees the
    keys up to ``before + i``.
    """
    rows, queries, keys, dim = shape
    pitch, padded, scale = dim + -dim % LANES, max(rows, _in_fours(rows)), np.float32(1 / math.sqrt(dim))
    scores, copied = scratch, scratch + padded * _KEYS
    sums, tops = copied + padded * pitch, copied + 2 * padded * pitch
    weights = tops + rows
    zero_bytes(scratch, 4 * padded * (_KEYS + 2 * pitch))
    for row in range(rows):
        tops[row], weights[row] = -np.inf, 0
        for i in range(dim):
            copied[row * pitch + i] = q[row * dim + i]
    for start in range(0, keys, _KEYS):
        count = min(_KEYS, keys - start)
        _score(copied, rows, k + start * dim, count, dim, pitch, scores, v + start * dim)
        for row in range(rows):
            own, seen = scores + row * _KEYS, max(0, min(count, before + row % queries + 1 - start))
            whole = seen + -seen % WIDE
            for hidden in range(seen, whole):
                own[hidden] = -np.inf
            top = row_max(own, whole) if seen else tops[row]
            if top > tops[row]:
                fade = math.exp((tops[row] - top) * scale)
                scale_row(sums + row * pitch, pitch, fade)
                tops[row], weights[row] = top, weights[row] * fade
            weights[row] += exponentiate(own, whole, scale, tops[row], own)
            for hidden in range(seen, count):
                own[hidden] = 0
        _add_values(scores, rows, v + start * dim, count, dim, pitch, sums, k + (start + count) * dim)
    for row in range(rows):
        for i in range(dim):
            out[row * dim + i] = sums[row * pitch + i] / weights[row]
