"""Compute attention for a few queries, as when a model decodes a token.

The keys are taken a block at a time. Their scores come from the dot-product kernel of ``linear``, and an online softmax
runs along each query's row of scores. In the names here:

- ``top`` is a query's largest score so far.
- A ``share`` is ``exp((score − top) / √dim)``, a softmax term that is not yet normalised.
- ``weight`` is the sum of a query's shares so far, by which its output is divided at the end.
- ``fade`` is the factor that scales the earlier sums down when ``top`` grows.
"""

import math
from typing import Any

import numpy as np

from kernelfleet.kernels.gemm.engine import COLUMNS
from kernelfleet.kernels.suite.attention.kv_cache import as_floats
from kernelfleet.kernels.suite.linear.dot_tiles import few_rows
from kernelfleet.kernels.vector import (
    LANES,
    Ptr,
    dot_tile,
    load_rows,
    splat_rows,
    store_rows,
    zero_bytes,
)
from kernelfleet.kernels.vector.jit import helper, inline
from kernelfleet.kernels.vector.rows import WIDE, exponentiate, row_max, scale_row

#: The most rows of ``q`` that the scratch space has room for, and the number of keys in a block.
_QUERIES, _KEYS = COLUMNS, 96


def _weigher(rows: int, lanes: int) -> Any:
    """Return a helper that adds ``shares·v`` to ``rows`` rows of the output, ``lanes`` columns at a time."""

    @helper
    def weigh(shares: Ptr, v: Ptr, keys: int, dim: int, first: int, out: Ptr) -> int:
        """Add ``shares·v`` to some rows of ``out``, in whole tiles from column ``first``. Returns where they end."""
        # A tile is `rows` by `lanes`. The result is the first column left to do, where a whole tile no longer fits.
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
    """Add ``shares·v`` to every row of ``out``: in wide tiles where they fit, and in narrower ones at the edges."""
    fours, done = rows - rows % 4, 0
    for row in range(0, fours, 4):
        done = _four_wide(shares + row * _KEYS, v, keys, dim, 0, out + row * dim)
    for row in range(rows):
        own, target, column = shares + row * _KEYS, out + row * dim, done if row < fours else 0
        if column < dim:
            column = _one_narrow(own, v, keys, dim, _one_wide(own, v, keys, dim, column, target), target)
            _one_lane(own, v, keys, dim, column, target)


@inline
def scratch_floats(dim: int) -> int:
    """Return the number of floats of scratch space that `attend` needs."""
    return _QUERIES * (_KEYS + 2) + _KEYS * dim + 16


@helper
def attend(q: Ptr, k: Ptr, v: Ptr, out: Ptr, shape: tuple[int, int, int, int], before: int, scratch: Ptr) -> None:
    """Compute attention for the rows of ``q`` that share one head of the KV cache.

    ``shape`` is the rows of ``q``, the queries in one of its heads, the keys, and dim. Query ``i`` of a head sees the
    keys up to ``before + i``.
    """
    rows, queries, keys, dim = shape
    scores, tops = scratch, scratch + _QUERIES * _KEYS
    weights, converted, scale = tops + _QUERIES, tops + 2 * _QUERIES, np.float32(1 / math.sqrt(dim))
    zero_bytes(out, 4 * rows * dim)
    for row in range(rows):
        tops[row], weights[row] = -np.inf, 0
    for start in range(0, keys, _KEYS):
        count = min(_KEYS, keys - start)
        few_rows(q, as_floats(k + start * dim, count * dim, converted), scores, rows, dim, count, _KEYS)
        for row in range(rows):
            own, seen = scores + row * _KEYS, max(0, min(count, before + row % queries + 1 - start))
            top = row_max(own, seen) if seen else tops[row]
            if top > tops[row]:
                fade = math.exp((tops[row] - top) * scale)
                scale_row(out + row * dim, dim, fade)
                tops[row], weights[row] = top, weights[row] * fade
            weights[row] += exponentiate(own, seen, scale, tops[row], own)
            for hidden in range(seen, count):
                own[hidden] = 0
        _add_values(scores, rows, as_floats(v + start * dim, count * dim, converted), count, dim, out)
    for row in range(rows):
        scale_row(out + row * dim, dim, np.float32(1) / weights[row])
