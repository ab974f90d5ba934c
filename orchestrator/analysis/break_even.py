"""Up to how many values of a Q4_K block is an iterator cheaper than dequantising it whole?"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from kernelfleet.workers.model.records import Result


@dataclass
class BlockCosts:
    """Nanoseconds a block on one machine, for the classic input."""

    #: By variant.
    whole: dict[str, float] = field(default_factory=dict)
    #: By K.
    iterated: dict[int, float] = field(default_factory=dict)
    #: By K, whole blocks by SIMD as timed beside the iterator.
    beside: dict[int, float] = field(default_factory=dict)

    def matched(self) -> dict[int, float]:
        """``iterated``, as if the host had been as fast as it was for ``whole``."""
        simd = self.whole.get("simd")
        return {k: ns * simd / self.beside[k] if simd and k in self.beside else ns for k, ns in self.iterated.items()}

    def break_even(self, variant: str) -> float | None:
        """The K at which the two cost the same: 0 if the iterator never wins, and 256 if it always does."""
        points = sorted(self.matched().items())
        if variant not in self.whole or not points:
            return None
        whole = self.whole[variant]
        if points[0][1] >= whole:
            return 0 if points[0][0] == 1 else None
        for (k, cost), (next_k, next_cost) in itertools.pairwise(points):
            if next_cost >= whole:
                return k + (next_k - k) * (whole - cost) / (next_cost - cost)
        return 256 if points[-1][0] == 256 else None


def block_costs(results: Iterable[Result]) -> dict[str, BlockCosts]:
    """By machine. Only natively timed results count, so that no call path is mixed in."""
    found: dict[str, BlockCosts] = {}
    for result in results:
        if result.median_ns and result.items and result.clock == "native":
            cost = result.median_ns / result.items
            if result.benchmark == "q4k_whole" and result.params.get("data") == "classic":
                found.setdefault(result.machine, BlockCosts()).whole[result.variant] = cost
            elif result.benchmark == "q4k_iter":
                costs = found.setdefault(result.machine, BlockCosts())
                (costs.beside if result.variant == "whole" else costs.iterated)[result.params["k"]] = cost
    return found
