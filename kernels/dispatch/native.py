"""Make dispatch decisions from jitted code, in tens of nanoseconds. Python can call both entry points too.

`decide_static` picks the backend that `static` does, and `decide` mirrors `FittedPolicy.decide`. A request is given as
numbers, which must be those of a valid `Request`:

- ``op`` is the number of an `Op`, the operation to run.
- ``total``, ``gpu`` and ``cold`` are the bytes of input: in all, on the GPU, and on disk.
- ``shape`` is four integers, or zeros for none. A matmul uses the first three.
- ``allowed`` has bit ``b`` set if `Backend` number ``b`` may be picked. 0 and 1 are the CPU, 2 and 3 the GPU, and 4 an
  NPU.

`packing` describes the table that `decide` reads. In it, an op's ``entry`` leads to a grid of times, whose rows are
batch sizes and whose columns are sizes in bytes. A *link* is a way that data moves: to the GPU, from it, or from disk
(*promotion*).
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from kernelfleet.kernels.dispatch import static
from kernelfleet.kernels.dispatch.packing import (
    COLUMNS,
    DOWNLOAD_AT,
    ENTRY,
    LOW,
    PROMOTION_AT,
    ROWS,
    SMALLEST,
    START,
    TIE,
    UPLOAD_AT,
    VARIANTS,
)
from kernelfleet.kernels.dispatch.request import OUTPUT_PER_144, Op
from kernelfleet.kernels.dispatch.surface import GAP, NOT_MEASURED
from kernelfleet.kernels.vector import Ptr, opaque, pointer
from kernelfleet.kernels.vector.jit import inline, kernel

__all__ = ["EVERY_BACKEND", "NO_SHAPE", "decide", "decide_static"]

EVERY_BACKEND = 0b11111
NO_SHAPE = (0, 0, 0, 0)

_OPS = len(Op)
_BASE, _OUTPUT_PER_144 = np.array(static.BASE) * static.ONE, np.array(OUTPUT_PER_144)
#: ``_HALVINGS[n]`` is ``2**-n``. 144 is the divisor that goes with `OUTPUT_PER_144`.
_HALVINGS, _144 = 0.5 ** np.arange(64), np.uint64(144)
_static_link = inline(static.link_cost)


@kernel
def decide_static(op: int, total: int, gpu: int, allowed: int) -> int:
    """Return the number of the backend that the static policy picks, or -1 if there is none."""
    if not 0 <= op < _OPS:
        return -1
    down, up = _static_link(gpu), _static_link(total - gpu)
    best, least = -1, static.MAX_COST
    for backend in range(5):
        cost = _BASE[op, backend] + (down if backend < 2 else up if backend < 4 else _static_link(total))
        if allowed >> backend & 1 and cost < least:
            best, least = backend, cost
    return best


@inline
def _lesser(first: float, second: float) -> float:
    """Return the smaller number. This is one instruction, whereas ``min`` needs more to handle NaN."""
    return first if first < second else second


@inline
def _greater(first: float, second: float) -> float:
    return first if first > second else second


@inline
def _place(entry: Ptr, size: int) -> tuple[int, float, float]:
    """Return the grid's column for a size, and the interpolation weights of that column and of the next.

    It clamps with min and max instead of branching, because sizes vary and a branch would often be mispredicted.
    """
    low = int(entry[LOW])
    column = min(max(63 - leading_zeros(size) - low, 0), int(entry[COLUMNS]) - 2)
    scaled = size * _HALVINGS[np.uint64(low + column)]
    inside = _lesser(_greater(scaled, 1.0), 2.0)
    return column, 2.0 - inside, (inside - 1.0) * _greater(0.5 * scaled, 1.0)


@inline
def _link(table: Ptr, start: int, size: int) -> float:
    """Return the ns to move ``size`` bytes over the link whose coefficients begin at ``table[start]``."""
    line = table + (start + 2 * (64 - leading_zeros(size)))
    return line[0] + line[1] * size


@inline
def _extent(op: int, total: int, shape: tuple[int, int, int, int]) -> tuple[int, int, int]:
    """Return the size in bytes, the batch and the output's bytes, as `request.extent` does but without branches."""
    a, b, c, d = shape
    # Each flag is 1 or 0, and multiplying by it selects a formula. `opaque` stops LLVM from making that a branch again.
    matmul, attention = opaque(int((op == 0) & (a > 0))), opaque(int((op == 1) & (a > 0)))
    other = 1 - matmul - attention
    size = matmul * 4 * b * c + attention * 8 * a * c * d + other * total
    output = 4 * a * b * (matmul + attention * d) + np.int64(np.uint64(other * total * _OUTPUT_PER_144[op]) // _144)
    return size, matmul * a + attention * b + other, output


@kernel
def decide(
    packed: np.ndarray, op: int, total: int, gpu: int, cold: int, shape: tuple[int, int, int, int], allowed: int
) -> tuple[int, int, float, bool, bool]:
    """Pick an implementation by ``packed``, which is a `FittedPolicy`'s ``packed`` table.

    Returns the backend (or -1), the index in the op's ``variants``, the cost in ns, whether the second-best is tied
    with it, and whether the request is outside what was measured.
    """
    table = pointer(packed)
    if not 0 <= op < _OPS or table[op * ENTRY + VARIANTS] == 0:
        return -1, -1, 0.0, False, False
    entry = table + op * ENTRY
    count, top = int(entry[VARIANTS]), int(entry[ROWS]) - 1
    backends = table + int(entry[START])
    size, batch, output = _extent(op, total, shape)
    # left and right weigh the two columns around the size, and near and far the two rows around the batch.
    column, left, right = _place(entry, size)
    row = min(63 - leading_zeros(batch), top)
    scaled, below_top = batch * _HALVINGS[np.uint64(row)], opaque(int(row < top))
    far = (scaled - 1.0) * below_top
    near = scaled - 2.0 * far
    unsure = (near > 1.0) | (size < entry[SMALLEST]) | (size > backends[count + row + (far > 0)])
    pitch = int(entry[COLUMNS]) * count
    # The times of every variant at two adjacent grid points: in this row, and then in the next.
    nodes = backends + (count + top + 1 + row * pitch + column * count)
    above = nodes + pitch * below_top

    # on_host and on_gpu are the ns to move the data if the op runs there. The output goes where most inputs were.
    wanted_on_gpu = opaque(int(2 * gpu > total))
    sending = _link(table, DOWNLOAD_AT + (UPLOAD_AT - DOWNLOAD_AT) * wanted_on_gpu, output)
    on_host = _link(table, DOWNLOAD_AT, gpu) + sending * wanted_on_gpu
    on_gpu = _link(table, UPLOAD_AT, total - gpu) + sending * (1 - wanted_on_gpu)
    promotion = _link(table, PROMOTION_AT, cold)
    if promotion < NOT_MEASURED:
        on_host, on_gpu = on_host + promotion, on_gpu + promotion
    unsure = unsure | (promotion >= NOT_MEASURED) | ((op <= 1) & (shape[0] == 0))

    best, least, next_least = -1, NOT_MEASURED, NOT_MEASURED
    for i in range(count):
        backend = int(backends[i])
        time = near * (left * nodes[i] + right * nodes[count + i]) + far * (left * above[i] + right * above[count + i])
        # `backend >> 1 == 1` is true for the GPU backends, 2 and 3. GAP is a huge cost that is never picked.
        cost = time + (on_gpu if backend >> 1 == 1 else on_host) if allowed >> backend & 1 else GAP
        best += (i - best) * opaque(int(cost < least))
        least, next_least = _lesser(least, cost), _lesser(next_least, _greater(least, cost))
    if best < 0:
        return -1, -1, 0.0, False, False
    is_gpu = opaque(int(int(backends[best]) >> 1 == 1))
    own = least - on_gpu * is_gpu - on_host * (1 - is_gpu)
    return int(backends[best]), best, least, next_least - least <= own * (entry[TIE] - 1.0), unsure
