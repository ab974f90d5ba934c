"""Choose how packed weights are prefetched when they are read only once, as in decoding. CPUs differ in this."""

import itertools
from collections.abc import Callable

import numpy as np

from kernelfleet.kernels.suite.quantized import Kind, product
from kernelfleet.kernels.vector.arrays import empty_aligned
from kernelfleet.kernels.vector.picks import picked

#: The values of `product`'s ``reading``. The plain one is two pages ahead, in order.
_CHOICES = (8192, 2048, 4096, 16384, 32768, product.STREAMED)
#: Smaller weights are not worth a trial.
_LEAST_BYTES = 1 << 17
#: The trial goes round some matrices of this shape, which between them overflow the caches.
_K, _N, _TRIAL_BYTES = 4096, 1024, 256 << 20


def reading_for(kind: Kind, rows: int, panels: np.ndarray) -> int:
    if rows > 2 or panels.nbytes < _LEAST_BYTES:
        return _CHOICES[0]
    return picked(f"{kind.name.lower()}_prefetch", _CHOICES, lambda: _trial(kind))


def _trial(kind: Kind) -> Callable[[int], None]:
    row_bytes = _K // kind.weights * kind.bytes
    matrices = empty_aligned((_TRIAL_BYTES // (_N * row_bytes), _N, row_bytes), np.uint8)
    matrices.fill(0x3C)  # Every kind's steps are then ordinary numbers.
    x, out, in_turn = np.ones((1, _K), np.float32), np.empty((1, _N), np.float32), itertools.cycle(matrices)
    return lambda reading: product.product_of(kind)(x, next(in_turn), out, reading)
