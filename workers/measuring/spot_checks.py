"""Check calls in the midst of timing, so that a variant cannot be right only when it is being verified.

Before a checked call, a few elements of the output are spoilt with plausible values. After it, a hundred or so are
compared with the variant's verified answer. Only if one differs is the whole output compared with the reference's.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.measuring import verification
from kernelfleet.workers.measuring.scales import Scales
from kernelfleet.workers.measuring.snapshots import is_finished
from kernelfleet.workers.measuring.verification import Wrong

_SPOILT = 4


class _Spoilt(NamedTuple):
    #: The output's position among the outputs, and some indices into `verification.watched_places` for it.
    output: int
    picks: list[int]
    array: np.ndarray


class SpotChecks:
    """The checks of one variant on the inputs that it was verified on."""

    def __init__(self, answers: Sequence[np.ndarray], truth: list[Scales], tolerance: float) -> None:
        self._truth, self._tolerance, self._rng = truth, tolerance, random.Random()
        self._places = [verification.watched_places(answer.size, self._rng) for answer in answers]
        self._verified = self._read(answers)
        self._wrong = list(map(_plausible_but_wrong, self._verified))
        # In an array that a variant keeps and returns, a constant such as a mask's may be written only once.
        self._computed = list(map(_distinct_and_not_zero, self._verified))
        #: How many calls have been checked.
        self.count = 0

    def around(
        self, call: Callable[[], Any], buffers: Buffers, copy: int, settle: Callable[[], object], last: Any = None
    ) -> Any:
        """Make one call on a copy of the buffers. Return what it returned, or raise `Wrong`.

        ``last`` is what the call before returned. It is spoilt too, in case the variant returns the same array again.
        """
        self.count += 1
        spoilt = self.spoil(buffers, copy, last)
        returned = call()
        if not buffers.case.outputs and not is_finished(returned):
            raise Wrong(f"returned a {type(returned).__name__}, and not a finished array as it did before")
        answers = verification.answers_of(returned, buffers, self._truth, copy)
        seen = self._read(answers)
        is_as_verified = all(map(verification.same_bits, seen, self._verified))
        if not is_as_verified:
            settle()
            verification.refuse_late_writes(seen, self._read(answers))
            left = (seen[at][picks].tobytes() == self._wrong[at][picks].tobytes() for at, picks, _ in spoilt)
            if spoilt and all(left):
                raise Wrong("it returned without writing its output")
        for at, picks, array in [] if buffers.case.outputs else spoilt:
            array.flat[self._places[at][picks]] = self._verified[at][picks]
        if not is_as_verified:
            for answer, scales in zip(answers, self._truth, strict=True):
                verification.compare(answer, scales, self._tolerance)
        return returned

    def spoil(self, buffers: Buffers, copy: int, last: Any = None) -> list[_Spoilt]:
        """Make a few elements of each output wrong. An output that is also an input, or a view of one, is left."""
        case, arguments = buffers.case, buffers.sets[copy]
        if not case.outputs and last is None:
            return []
        inputs = [value for value in arguments[: len(case.inputs)] if isinstance(value, np.ndarray)]
        spoilt = []
        for at, array in enumerate(verification.answers_of(last, buffers, self._truth, copy)):
            among = range(len(self._places[at])) if case.outputs else self._computed[at]
            if among and array.flags.writeable and not any(np.may_share_memory(array, value) for value in inputs):
                picks = self._rng.sample(among, min(_SPOILT, len(among)))
                array.flat[self._places[at][picks]] = self._wrong[at][picks]
                spoilt.append(_Spoilt(at, picks, array))
        return spoilt

    def _read(self, answers: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [answer.flat[places] for answer, places in zip(answers, self._places, strict=True)]


def _plausible_but_wrong(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iub":
        return ~values
    with np.errstate(all="ignore"):
        finite = np.where(np.isfinite(values), values, 0)
        step = abs(finite).max(initial=0) or 1
        return np.where(finite.real > 0, finite - step, finite + step).astype(values.dtype)


def _distinct_and_not_zero(values: np.ndarray) -> list[int]:
    _, first, counts = np.unique(values, return_index=True, return_counts=True)
    return [int(at) for at in first[counts == 1] if values[at]]
