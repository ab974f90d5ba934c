"""The memory that holds a case's arrays while it is measured.

Each array lies between two guards: bytes with a known pattern, which show a write outside the array. A cold case has
many copies of its arrays, so that each has left the caches before it is used again.
"""

import random
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kernelfleet.kernels import Case

#: The size of each guard, in bytes.
GUARD = 1024
#: The byte that fills the guards of the inputs, and that of the outputs. The two differ, so that a write out of bounds
#: shows even if it copies a guard. As floats, the first pair is NaN and huge, so that a read out of bounds spoils the
#: answer. The second is huge and about 0.75, so that a write shows even if it only adds to a guard.
FIRST_GUARDS, SECOND_GUARDS = (0xFF, 0xFE), (0x7F, 0x3F)
_PAGE, _LINE, _ALLOCATORS_ALIGNMENT = 4096, 64, 16
#: The most bytes of all the copies of a warm case that works in place. They must stay in the smallest cache.
_FRESH_BYTES, _MOST_FRESH_COPIES = 16 << 10, 64


class _Slab:
    """Copies of one array, with its strides, each between two guards.

    A copy starts on a cache line, unless the builder misaligned the array.
    """

    def __init__(self, like: np.ndarray, copies: int, rng: random.Random) -> None:
        low, high = byte_bounds(like) if like.size else (like.ctypes.data,) * 2
        self.span = high - low
        pitch = -(-self.span // _LINE) * _LINE + 2 * GUARD  # Bytes from one copy to the next, in whole cache lines.
        space = np.empty(copies * pitch + 2 * _PAGE + _LINE, np.uint8)
        # Start at a random cache line of a page, so that each allocation has another layout in the cache.
        start = -space.ctypes.data % _PAGE + rng.randrange(0, _PAGE, _LINE) + _misalignment(like, low)
        self.rows = space[start : start + copies * pitch].reshape(copies, pitch)
        offset = start + GUARD + like.ctypes.data - low
        self.all = np.ndarray((copies, *like.shape), like.dtype, space, offset, (pitch, *like.strides))
        self.views = [self.all[copy, ...] for copy in range(copies)]
        for view in self.views:
            view.flags.writeable = like.flags.writeable

    @property
    def guards(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[0, :GUARD], self.rows[0, GUARD + self.span :]


def _misalignment(array: np.ndarray, lowest_address: int) -> int:
    """Return an array's offset within a cache line if its builder chose that, and 0 if the allocator did."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_chosen = (lowest_address - whole.ctypes.data) % _LINE or lowest_address % _ALLOCATORS_ALIGNMENT
    return lowest_address % _LINE if is_chosen and array.size else 0


class Buffers:
    """One allocation of a case's arrays, in one or more copies.

    ``sets`` holds a tuple of the variant's arguments for each copy. Verification uses the first.
    """

    def __init__(self, case: Case, copies: int, rng: random.Random) -> None:
        shared = {id(value): _Slab(value, copies, rng) for value in case.arguments if isinstance(value, np.ndarray)}
        self._slabs = {i: shared[id(value)] for i, value in enumerate(case.arguments) if id(value) in shared}
        self._copies = copies
        for position in case.written:
            self._slabs[position].all[...] = case.arguments[position]
        self._written = {self._slabs[position] for position in case.written}
        self._in_place = [position for position in case.written if position < len(case.inputs)]
        self.load(case)

    @property
    def is_in_place(self) -> bool:
        """Whether a call overwrites an input."""
        return bool(self._in_place)

    def load(self, case: Case, guards: tuple[int, int] = FIRST_GUARDS) -> None:
        """Put a case's inputs into every copy, and fill the guards."""
        self.case, self.guards = case, guards
        for position, slab in self._slabs.items():
            if position < len(case.inputs):
                slab.all[...] = case.inputs[position]
            for edge in slab.guards:
                edge[...] = guards[slab in self._written]
        columns = [
            self._slabs[i].views if i in self._slabs else [value] * self._copies
            for i, value in enumerate(case.arguments)
        ]
        self.sets: list[tuple[Any, ...]] = list(zip(*columns, strict=True)) or [()]

    def restore_in_place(self, first: int = 0, count: int = 1) -> None:
        """Undo what calls did to the inputs that are outputs too, in some consecutive copies."""
        for position in self._in_place:
            self._slabs[position].all[first : first + count] = self.case.inputs[position]

    def with_guards(self, position: int) -> np.ndarray:
        """Return the bytes of an argument's first copy, between `GUARD` bytes on each side."""
        slab = self._slabs[position]
        return slab.rows[0, : slab.span + 2 * GUARD]

    def overrun(self) -> str | None:
        """Say which guard has been written to, if any."""
        for position, slab in self._slabs.items():
            for side, edge in zip(("before the start", "past the end"), slab.guards, strict=True):
                if (edge != self.guards[slab in self._written]).any():
                    return f"wrote {side} of argument {position + 1}"
        return None


def cold_copies(footprint: int, written: int, cache_bytes: int) -> int:
    """Return how many copies of a cold case's arrays are needed for each to be evicted before it is reused.

    ``footprint`` is the bytes of one copy, and ``written`` the bytes of its outputs. Outputs are not counted on to
    evict anything, because non-temporal stores bypass the caches. But at least a quarter of the footprint counts, or a
    case that is mostly output would take all of memory.
    """
    evicting = max(footprint - written, footprint // 4, GUARD)
    return 1 if evicting >= 4 * cache_bytes else 1 + -(-2 * cache_bytes // evicting)


def fresh_copies(case: Case) -> int:
    """Return how many copies of its arrays a warm case gets. Calls that work in place each use one, between refills."""
    is_in_place = min(case.written, default=len(case.inputs)) < len(case.inputs)
    return max(1, min(_MOST_FRESH_COPIES, _FRESH_BYTES // max(case.footprint, 1))) if is_in_place else 1
