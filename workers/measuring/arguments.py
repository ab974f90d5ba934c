"""What a variant is called with, kept fresh for every call.

A call that works in place leaves its input changed: sorted, say, which makes the next call quick. That input is either
one of the case's arrays, which is then refilled, or a copy that ``prepare`` made, which is then prepared again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.devices.interface import Placement
from kernelfleet.workers.devices.timers import Arguments
from kernelfleet.workers.measuring.snapshots import as_array, snapshot


class PreparedArguments:
    """A variant's arguments on one allocation of the buffers."""

    def __init__(self, buffers: Buffers, placement: Placement, prepare: Callable[..., Any] | None) -> None:
        self.buffers, self.placement, self._prepare = buffers, placement, prepare
        #: One tuple for each copy of the case's arrays.
        self.sets = [self._prepared(copy) for copy in range(len(placement.sets))]

    def refill(self, first: int, count: int, prepares: bool) -> None:
        """Undo what calls did to some consecutive copies. With ``prepares``, prepare them again too."""
        self.placement.restore(first, count)
        if prepares:
            self.sets[first : first + count] = map(self._prepared, range(first, first + count))

    def copies_of_inputs(self) -> dict[int, Any]:
        """Return a snapshot of each prepared argument that may be a copy of an input, by its position."""
        given = self.placement.sets[0]
        arrays = [value for value in given if isinstance(value, np.ndarray)]
        sizes = {size for value in given for size in _sizes(value)}
        found = {}
        for position, value in enumerate(self.sets[0] if self._prepare else ()):
            array = as_array(value)
            is_given = array is not None and any(np.may_share_memory(array, other) for other in arrays)
            if not is_given and sizes & _sizes(value) and (first := snapshot(value)) and first[1:] != first[:-1]:
                found[position] = first
        return found

    def were_used_up(self, copies: dict[int, Any]) -> bool:
        """Say whether a call has changed one of `copies_of_inputs` that is not just scratch space full of junk."""
        changed = [position for position, before in copies.items() if snapshot(self.sets[0][position]) != before]
        if not changed:
            return False
        self.placement.restore(0, 1)
        again = self._prepared(0)
        return any(snapshot(again[position]) == copies[position] for position in changed)

    def _prepared(self, copy: int) -> Arguments:
        given = self.placement.sets[copy]
        prepared = self._prepare(*given) if self._prepare else given
        if not isinstance(prepared, tuple | list):
            raise TypeError(f"prepare must return the variant's arguments as a tuple, not {type(prepared).__name__}")
        return tuple(prepared)


def _sizes(value: Any) -> set[int]:
    """Return a sequence's length, and an array's number of elements."""
    if (array := as_array(value)) is not None:
        return {array.size, *array.shape[:1]}
    return {len(value)} if isinstance(value, list | bytearray) else set()
