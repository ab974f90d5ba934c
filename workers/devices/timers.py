"""What a timer is, and the one that times any callable from Python."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter_ns  # Bound now, since a variant could replace it in its module.
from typing import Any, Protocol

NATIVE, PYTHON, DEVICE = "native", "python", "device"
Arguments = tuple[Any, ...]
#: ``batch(first, calls)`` makes ``calls`` calls, and returns the nanoseconds they took in all. Each call uses the next
#: copy of the arguments, starting with copy number ``first`` and wrapping round.
Batch = Callable[[int, int], int]


@dataclass(frozen=True)
class Timer:
    """One way to time one function."""

    #: `NATIVE`, `PYTHON` or `DEVICE`.
    clock: str
    #: Takes a tuple of arguments for each copy of the case's arrays, and returns the `Batch` that times calls on them.
    bind: Callable[[Sequence[Arguments]], Batch]
    #: Returns the timer's own overhead: the nanoseconds that it measures for an empty function.
    floor: Callable[[], float]
    #: Whether asking the same `NativeCode` to inline would give another timer.
    may_inline: bool = True
    #: The most calls in one sample, or None for no limit. A GPU's timer needs a limit, because launching a kernel or
    #: emptying the cache can take far longer than the time that is measured.
    most_calls: int | None = None

    def calls_to_fill(self, sample_ns: float, call_ns: float) -> int:
        """Return how many calls make one sample."""
        calls = math.ceil(sample_ns / call_ns)
        return min(calls, self.most_calls or calls)


@dataclass
class Timing:
    """A timer in use, with the samples that it has taken."""

    timer: Timer
    batch: Batch
    calls_per_sample: int = 1
    #: The time of one call, as the warm-up found it.
    call_ns: float = 0.0
    samples: list[float] = field(default_factory=list)
    #: What a batch of no calls measures, which is the time of reading the clock.
    empty_ns: float = 0.0


class NativeCode(Protocol):
    """A variant's machine code, which a compiled loop can call without going through Python."""

    def timer(self, inline: bool) -> Timer:
        """Return a timer on the native clock. ``inline`` asks it to avoid even an indirect call, if it can."""


def python_timer(function: Callable[..., Any]) -> Timer:
    """Return a timer that calls ``function`` from a Python loop."""

    def bind(sets: Sequence[Arguments]) -> Batch:
        def batch(first: int, calls: int) -> int:
            turns = [sets[(first + i) % len(sets)] for i in range(calls)] if len(sets) > 1 else [sets[0]] * calls
            start = perf_counter_ns()
            for arguments in turns:
                function(*arguments)
            return perf_counter_ns() - start

        return batch

    return Timer(PYTHON, bind, _python_floor)


def best_call_ns(timer: Timer, arguments: Arguments, calls: int) -> float:
    """Return the time of one call in the fastest of a few batches."""
    batch = timer.bind([arguments])
    return min(batch(0, calls) for _ in range(5)) / calls


@functools.cache
def _python_floor() -> float:
    return best_call_ns(python_timer(lambda x: None), (None,), 2_000)
