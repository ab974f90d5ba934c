"""Fused attention, ``softmax(q·kᵀ / √dim)·v``, which never holds more than a small block of the scores.

For each block of queries, and each block of keys: scores by ``linear``'s dot-product tiles, then an online softmax,
then the values. When a query's largest score grows, what it has summed so far is scaled down to match.
"""

import math
from typing import Any

import numpy as np

from kernelfleet.kernels.dispatch.cpu.lanes import WIDE, exponentiate, row_max, scale_row
from kernelfleet.kernels.dispatch.formulas import Array
from kernelfleet.kernels.jit import helper, kernel
from kernelfleet.kernels.linear.tiled import few_rows
from kernelfleet.kernels.vector import (
    LANES,
    Ptr,
    dot_tile,
    load_rows,
    on_stack,
    pointer,
    splat_rows,
    store_rows,
    zero_bytes,
)

_QUERIES, _KEYS = 16, 192
_SCORES = _QUERIES * _KEYS


def _weigher(rows: int, lanes: int) -> Any:
    @helper
    def weigh(shares: Ptr, v: Ptr, keys: int, dim: int, first: int, out: Ptr) -> int:
        """Add ``shares·v`` to some rows of ``out``, in whole tiles from column ``first``. Returns where they end."""
        while first + lanes <= dim:
            sums = load_rows(out + first, dim, rows, lanes)
            for s in range(keys):
                values = load_rows(v + (s * dim + first), 0, 1, lanes)
                sums = dot_tile(sums, splat_rows(shares + s, _KEYS, rows, lanes), values)
            store_rows(out + first, dim, sums)
            first += lanes
        return first

    return weigh


_four_wide, _one_wide, _one_narrow, _one_lane = (
    _weigher(4, 2 * LANES),
    _weigher(1, WIDE),
    _weigher(1, 4),
    _weigher(1, 1),
)


@helper
def _add_values(shares: Ptr, rows: int, v: Ptr, keys: int, dim: int, out: Ptr) -> None:
    fours, done = rows - rows % 4, 0
    for row in range(0, fours, 4):
        done = _four_wide(shares + row * _KEYS, v, keys, dim, 0, out + row * dim)
    for row in range(rows):
        own, target, column = shares + row * _KEYS, out + row * dim, done if row < fours else 0
        if column < dim:
            column = _one_narrow(own, v, keys, dim, _one_wide(own, v, keys, dim, column, target), target)
            _one_lane(own, v, keys, dim, column, target)


@helper
def _attend(q: Ptr, rows: int, k: Ptr, v: Ptr, keys: int, dim: int, out: Ptr) -> None:
    scores = on_stack(np.float32, _SCORES)
    tops, weights = on_stack(np.float32, _QUERIES), on_stack(np.float32, _QUERIES)
    scale = np.float32(1 / math.sqrt(dim))
    zero_bytes(out, 4 * rows * dim)
    for row in range(rows):
        tops[row], weights[row] = -np.inf, 0
    for start in range(0, keys, _KEYS):
        count = min(_KEYS, keys - start)
        few_rows(q, k + start * dim, scores, rows, dim, count, _KEYS)
        for row in range(rows):
            own = scores + row * _KEYS
            top = row_max(own, count)
            if top > tops[row]:
                fade = math.exp((tops[row] - top) * scale)
                scale_row(out + row * dim, dim, fade)
                tops[row], weights[row] = top, weights[row] * fade
            weights[row] += exponentiate(own, count, scale, tops[row], own)
        _add_values(scores, rows, v + start * dim, count, dim, out)
    for row in range(rows):
        scale_row(out + row * dim, dim, np.float32(1) / weights[row])


@kernel
def fused(q: Array, k: Array, v: Array, out: Array) -> None:
    (heads, queries, dim), keys = q.shape, k.shape[1]
    for head in range(heads):
        shared = head * keys * dim
        for row in range(0, queries, _QUERIES):
            own, rows = (head * queries + row) * dim, min(_QUERIES, queries - row)
            _attend(pointer(q) + own, rows, pointer(k) + shared, pointer(v) + shared, keys, dim, pointer(out) + own)
