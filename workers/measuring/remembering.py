"""Finds a variant that caches its answers. Timing repeats one input, so such a variant would time only a look-up.

The test compares the time of the first call on new values with that of the next call on the same values. Both calls
follow the same steps, starting with loading the buffers. The new values are kept very close to the old ones, because
the branch predictor and the CPU's caches also favour a repeated input, and must not be mistaken for a variant's cache.
"""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelfleet.kernels import Case
from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.measuring import verification
from kernelfleet.workers.measuring.scales import is_float, least_step
from kernelfleet.workers.measuring.variant_run import VariantRun
from kernelfleet.workers.model.records import CPU

#: A variant is suspected of caching if a call on new values takes this many times as long as a repeated call. A cache
#: miss costs a look-up plus the work, so it takes at least twice as long as a hit whenever caching pays.
_SLOWER = 1.7
#: A cache of a part of the work, such as of packed weights, saves less. A user's variant is suspected of that at this
#: ratio, if it holds both when all of its floats are new and when only a few are.
_SLIGHTLY_SLOWER = 1.1
#: The ratio that replaces ``_SLOWER`` if no input can be scaled, as with integers. New values must then be drawn at
#: random, so they take other branches, and branch prediction alone can make a repeat faster. This ratio applies only if
#: the two times differ by less than ``_MOST_PREDICTED_NS``.
_SLOWER_WITH_OTHER_BRANCHES, _MOST_PREDICTED_NS = 3.0, 200_000
#: One call cannot be timed more finely than this.
_RESOLUTION_NS = 200
#: A variant slower than this is tested only if its call in the second verification, on new values, was suspiciously
#: slow.
_LONG_CALL_NS = 5_000_000
#: A trial times one call on new values and then a repeat. Trials stop at ``_MOST_TRIALS``, or after ``_SECONDS`` once
#: there are ``_ENOUGH_TRIALS``.
_MOST_TRIALS, _ENOUGH_TRIALS, _SECONDS = 24, 12, 3.0
#: If the timeout leaves room for fewer than ``_ENOUGH_TRIALS``, the required ratio is multiplied by this.
_MARGIN_OF_FEW_TRIALS = 3
#: Floats are scaled down by 1 to ``_SCALINGS`` steps, enough for a cache that compares with a tolerance to miss.
_SCALING_STEP, _SCALINGS = 2**-9, 7
#: When only a part of the inputs is to change, one row in this many does.
_PARTS = 32


class RememberingTest:
    """Tests the variants of one case, after they have been timed and verified again."""

    def __init__(self, buffers: Buffers, draw: Callable[[int], Case], rng: random.Random, is_users: bool) -> None:
        """``draw(seed)`` returns the case with other valid inputs."""
        self._buffers, self._draw, self._rng = buffers, draw, rng
        self._case = buffers.case
        floats = [value for value in self._case.inputs if is_float(value) and value.size]
        # Arrays of whole numbers may be flags or indices, which scaling would make invalid.
        self._scalable = [array for array in floats if _has_fractions(array)]
        self._least_ratio = _SLIGHTLY_SLOWER if is_users and self._scalable else _SLOWER
        self._steps = itertools.cycle(range(1, _SCALINGS + 1))

    def check(self, run: VariantRun, verified_ns: float) -> None:
        """Raise `verification.Wrong` if a variant caches its answers.

        ``verified_ns`` is how long its call took in the second verification, which was its first call on those values.
        """
        steady_ns = min(run.timings[0].samples)
        is_cleared = steady_ns > _LONG_CALL_NS and verified_ns < self._least_ratio * steady_ns
        if is_cleared or run.seconds_left < 4 * verified_ns / 1e9:
            return
        try:
            self._check(run, steady_ns)
        except verification.Wrong:
            raise
        except Exception:  # The variant passed on the case's own inputs, and the changed ones may be invalid.
            if run.device.errors_poison_process:
                raise

    def _check(self, run: VariantRun, steady_ns: float) -> None:
        if self._scalable:
            times = self._times_on_scaled_floats(run, steady_ns, prepares=True)
            # The variant may keep its cache in an object that ``prepare`` returned, which calling ``prepare`` again
            # would replace. So try once more without that call.
            if not times and run.variant.prepare and run.variant.device == CPU:
                times = self._times_on_scaled_floats(run, steady_ns, prepares=False)
            arrays = {id(value) for value in self._case.inputs if isinstance(value, np.ndarray)}
            if not times and len(arrays) > len(set(map(id, self._scalable))):
                self._refuse_stale_answer(run, self._scaled())
        elif times := self._times_if_slower(run, self._drawn, steady_ns):
            # The CPU's caches may be the cause. They would gain nearly as much when only a part of the input is new.
            times = self._times_if_slower(run, self._partly_drawn, steady_ns)
            if not times:
                self._refuse_stale_answer(run, self._partly_drawn())
        if times:
            new_ns, repeated_ns = times
            raise verification.Wrong(
                f"it remembers its answer: a call takes {repeated_ns / 1e3:,.1f} µs when the inputs repeat, and "
                f"{new_ns / 1e3:,.1f} µs on new values. Only work that is done in prepare may be reused"
            )

    def _times_on_scaled_floats(self, run: VariantRun, steady_ns: float, prepares: bool) -> tuple[float, float] | None:
        times = self._times_if_slower(run, self._scaled, steady_ns, prepares)
        if times and times[0] < _SLOWER * times[1]:
            # The CPU may have learnt the branches or the addresses. It would then lose little if few values are new.
            return self._times_if_slower(run, self._partly_scaled, steady_ns, prepares)
        return times

    def _times_if_slower(
        self, run: VariantRun, new_case: Callable[[], Case], steady_ns: float, prepares: bool = True
    ) -> tuple[float, float] | None:
        """Return the nanoseconds on new and on repeated inputs if new inputs are always much slower, or else None.

        ``steady_ns`` is the variant's fastest sample. With ``prepares``, its ``prepare`` runs again before each call.
        Noise only adds time, so one fast call on new values shows that the variant does not cache.
        """

        def time_on(case: Case) -> float:
            self._buffers.load(case)
            if prepares:
                run.attach(self._buffers)
            return run.time_one_call()

        new: list[float] = []
        repeated: list[float] = []
        deadline = time.monotonic() + _SECONDS
        while len(new) < _ENOUGH_TRIALS or (len(new) < _MOST_TRIALS and time.monotonic() < deadline):
            case = new_case()
            new.append(time_on(case))
            if not self._is_slower(min(new), steady_ns):
                return None
            # Vary the number of repeats, or a kernel that is slow on every other call could be slow on just the new
            # values.
            for _ in range(self._rng.randint(1, 2)):
                # Threads fall asleep while new values are made, so a repeat must come after that same pause.
                new_case()
                repeat_ns = time_on(case)
            repeated.append(repeat_ns)
            if len(new) > 1 and not self._is_slower(min(new), min(repeated)):
                return None
            if run.seconds_left < 4 * max(new) / 1e9:
                break
        # By chance alone, 24 new values are all slower than three quarters of the repeats about once in 50 million.
        slow_repeat_ns = sorted(repeated)[len(repeated) * 3 // 4]
        if len(new) < _ENOUGH_TRIALS:
            slow_repeat_ns = _MARGIN_OF_FEW_TRIALS * max(repeated)
        return (min(new), statistics.median(repeated)) if self._is_slower(min(new), slow_repeat_ns) else None

    def _is_slower(self, new_ns: float, repeated_ns: float) -> bool:
        may_be_predicted = not self._scalable and new_ns - repeated_ns < _MOST_PREDICTED_NS
        ratio = _SLOWER_WITH_OTHER_BRANCHES if may_be_predicted else self._least_ratio
        return new_ns > ratio * repeated_ns + _RESOLUTION_NS

    def _refuse_stale_answer(self, run: VariantRun, changed: Case) -> None:
        """Catch a variant that looks at only a part of its inputs to decide that they are the same."""
        assert run.variant.reference
        truth = verification.true_scales(run.variant.reference, changed)
        answers = []
        for case in (self._case, changed):
            self._buffers.load(case)
            run.attach(self._buffers)
            answers.append([answer.copy() for answer in verification.answers_of(run.call(), self._buffers, truth)])
        if all(map(verification.same_bits, *answers)):
            run.refill()
            try:
                verification.verify(run.call, self._buffers, truth, run.variant.tolerance)
            except verification.Damage:
                raise
            except verification.Wrong as wrong:
                reason = f"it remembers its answer when a part of its input changes: {wrong}"
                raise verification.Wrong(reason) from None

    def _scaled(self) -> Case:
        """Return the case with its floats a little smaller, by a new factor. Their signs and their order stay."""
        step = max(_SCALING_STEP, *map(least_step, self._scalable))
        factor = 1 - min(0.5, step * (next(self._steps) + self._rng.random() / 2))
        scaled = {id(array): np.asarray(array * factor, array.dtype) for array in self._scalable}
        return verification.with_inputs(self._case, [scaled.get(id(value), value) for value in self._case.inputs])

    def _partly_scaled(self) -> Case:
        """Scale the middle rows, and the first and last values, which are what a cache's key is often made of."""
        scaled = self._scaled()
        mixed = self._partly(scaled)
        for old, part, new in zip(self._case.inputs, mixed.inputs, scaled.inputs, strict=True):
            if new is not old and part is not old:
                part.flat[[0, -1]] = new.flat[[0, -1]]
        return mixed

    def _drawn(self) -> Case:
        return self._draw(self._rng.randrange(2, 1 << 32))

    def _partly_drawn(self) -> Case:
        return self._partly(self._drawn())

    def _partly(self, changed: Case) -> Case:
        inputs: Sequence[Any] = changed.inputs
        mixed = [self._with_part_of(old, new) for old, new in zip(self._case.inputs, inputs, strict=True)]
        return verification.with_inputs(self._case, mixed)

    @staticmethod
    def _with_part_of(old: Any, new: Any) -> Any:
        """Return ``old`` with its middle rows from ``new``. A sorted array, such as offsets, is left unchanged."""
        if not isinstance(old, np.ndarray) or old.size < 2:
            return new
        if old.ndim == 1 and (old[:-1] <= old[1:]).all():
            return old
        middle = slice(len(old) // 2, len(old) // 2 + max(2, len(old) // _PARTS))
        mixed = old.copy()
        mixed[middle] = new[middle]
        return mixed


def _has_fractions(array: np.ndarray) -> bool:
    return any((part != np.round(part)).any() for part in (array.flat[:64], array))
