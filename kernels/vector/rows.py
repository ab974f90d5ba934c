"""These vector routines work on one row of float32, and are shared by softmax, attention and other operations.

Each handles whole vectors first. ``body`` is the number of elements that those cover, and the elements that are left
over take the same steps one at a time.
"""

import numpy as np

from kernelfleet.kernels.vector import (
    LANES,
    Ptr,
    Vec,
    bitcast,
    convert,
    fma,
    largest,
    like,
    load,
    maximum,
    minimum,
    rounded,
    splat,
    store,
    total,
)
from kernelfleet.kernels.vector.jit import helper, inline

#: The floats that one step of a loop handles: four registers' worth (`WIDE`) or two (`_PAIR`). The registers are
#: independent, so that no instruction waits for the one before it.
WIDE, _PAIR = 4 * LANES, 2 * LANES


@inline
def exp(x: Vec) -> Vec:
    """Return ``e^x`` in each lane, with ``x`` first clamped to the range from -86 to 87.

    It is ``2^n · e^r`` with ``|r| ≤ ln 2 / 2``. ``e^r`` is Taylor's series to the sixth power, which is within 2e-7.
    """
    x = minimum(like(x, 87.0), maximum(like(x, -86.0), x))
    whole = rounded(x * 1.4426950408889634)
    n = convert(whole, np.float32)
    # ln 2 in two parts, the first short enough that its product with n is exact.
    r = fma(n, like(x, 2.1219444005469057e-4), fma(n, like(x, -0.693359375), x))
    series = fma(fma(fma(r, like(x, 1 / 720), like(x, 1 / 120)), r, like(x, 1 / 24)), r, like(x, 1 / 6))
    series = fma(fma(fma(series, r, like(x, 0.5)), r, like(x, 1.0)), r, like(x, 1.0))
    return bitcast(bitcast(series, np.int32) + (whole << 23), np.float32)


@helper
def row_max(row: Ptr, count: int) -> np.float32:
    tops, body = splat(row[0], WIDE), count - count % WIDE
    for i in range(0, body, WIDE):
        tops = maximum(load(row + i, WIDE), tops)
    top = largest(tops)
    for i in range(body, count):
        top = max(top, row[i])
    return top


@helper
def exponentiate(row: Ptr, count: int, scale: np.float32, top: np.float32, out: Ptr) -> np.float32:
    """Store ``exp(scale · (row - top))`` in ``out``, and return its sum. ``top`` is softmax's maximum."""
    sums, body = splat(np.float32(0), _PAIR), count - count % _PAIR
    for i in range(0, body, _PAIR):
        powers = exp((load(row + i, _PAIR) - top) * scale)
        store(out + i, powers)
        sums += powers
    result = total(sums)
    for i in range(body, count):
        store(out + i, exp((load(row + i, 1) - top) * scale))
        result += out[i]
    return result


@helper
def scale_row(row: Ptr, count: int, factor: np.float32) -> None:
    body = count - count % WIDE
    for i in range(0, body, WIDE):
        store(row + i, load(row + i, WIDE) * factor)
    for i in range(body, count):
        row[i] *= factor
