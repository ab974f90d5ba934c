"""Doubts about a variant that has passed: its benchmark is too weak to tell, or it fails on unusual inputs.

A doubt is reported beside a result, and changes neither its status nor an exit code.
"""

import functools
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelfleet.kernels import Benchmark, Case, Unavailable
from kernelfleet.kernels.api import Params
from kernelfleet.kernels.errors import InfrastructureError, one_line
from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.measuring import conduct, unusual_inputs, verification
from kernelfleet.workers.measuring.scales import Scales, is_float
from kernelfleet.workers.measuring.variant_run import VariantRun
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import WEAK

Reference = Callable[..., Any]
#: A variant is tried on no more inputs once it has failed on this many.
_MOST_FAILURES = 3


def extract(truth: Sequence[Scales]) -> list[np.ndarray]:
    """Return a few of the true answers, to keep for `weakness` without the rest."""
    return [scales.right.flat[:: max(1, scales.right.size // 1024)] for scales in truth]


def weakness(
    reference: Reference, tolerance: float, cases: Sequence[Case], extracts: Sequence[list[np.ndarray]]
) -> list[str]:
    """Say so if the right answer for one of two cases passes for the other too. Each has its `extract`."""
    has_arrays = any(isinstance(value, np.ndarray) for value in cases[0].inputs)
    if not has_arrays or not _passes(extracts[0], list(map(Scales, extracts[1])), tolerance):
        return []
    old, new = (verification.true_outputs(reference, case) for case in cases)
    if not _passes(old, list(map(Scales, new)), tolerance):
        return []
    return [f"{WEAK}other inputs have the same answer within the tolerance, so a kernel that ignores them would pass"]


def weak_arguments(reference: Reference, tolerance: float, first: Case, second: Case) -> list[str]:
    """Name each array that can get its values from ``second`` without changing the answer."""
    pairs = enumerate(zip(first.inputs, second.inputs, strict=True))
    differing = [at for at, (old, new) in pairs if not verification.same_bits(old, new)]
    truth = _usable_truth(reference, first) if len(differing) > 1 else None
    found = []
    for at in differing:
        mixed = verification.with_inputs(first, [*first.inputs[:at], second.inputs[at], *first.inputs[at + 1 :]])
        other = truth and _usable_truth(reference, mixed)
        if truth and other and _passes([scales.right for scales in other], truth, tolerance):
            found.append(f"{WEAK}argument {at + 1} hardly affects the answer, so a kernel that ignores it would pass")
    return found


def _passes(answers: Sequence[np.ndarray], truth: Sequence[Scales], tolerance: float) -> bool:
    try:
        for answer, scales in zip(answers, truth, strict=True):
            verification.compare(answer, scales, tolerance)
    except (verification.Wrong, ValueError):
        return False
    return True


def _usable_truth(reference: Reference, case: Case) -> list[Scales] | None:
    """Return the true answers, unless the inputs are invalid: the reference fails, or an answer is out of range."""
    try:
        with np.errstate(all="ignore"):
            truth = verification.true_scales(reference, case)
            types = [out.dtype for out in case.outputs] or [scales.right.dtype for scales in truth]
            stored = [scales.right.astype(kind) for scales, kind in zip(truth, types, strict=True)]
            fits = all(np.allclose(kept, scales.right, 0.5, 1e-3) for kept, scales in zip(stored, truth, strict=True))
    except Exception:
        return None
    return truth if fits and not any(_underflows(scales.right, case) for scales in truth) else None


def _underflows(answer: np.ndarray, case: Case) -> bool:
    """Say whether all of an answer is too near zero for the case's floats to hold it to their full precision."""
    types = [
        np.finfo(value.dtype) for value in case.arguments if isinstance(value, np.ndarray) and value.dtype.kind == "f"
    ]
    return is_float(answer) and any(0 < abs(answer).max(initial=0) < float(one.tiny) / float(one.eps) for one in types)


class UnusualTrials:
    """Tries a case's variants on `unusual_inputs`, and notes each failure in `VariantRun.doubts`."""

    def __init__(self, runs: list[VariantRun], announce: Callable[[str], None]) -> None:
        """``announce`` is given the start of a doubt before each try, for use if the process dies in it."""
        self._runs, self._announce = [run for run in runs if run.variant.reference], announce
        self._failures = dict.fromkeys(self._runs, 0)

    def damaging(self, benchmark: Benchmark, task: Task, buffers: Buffers) -> Iterator[VariantRun]:
        """Make all the tries. Yield any variant that has damaged the process, which must not go on after that."""
        for description, make in unusual_inputs.with_other_values(buffers.case):
            yield from self._try(description, make, task.params, buffers)
        for size, params in unusual_inputs.with_other_sizes(task.params):
            if params not in (*benchmark.timed, *benchmark.checked):
                yield from self._at_size(size, benchmark, replace(task, params=params))

    def _at_size(self, size: str, benchmark: Benchmark, task: Task) -> Iterator[VariantRun]:
        failures_before = dict(self._failures)
        case = yield from self._try(size, functools.partial(verification.build, benchmark, task), task.params)
        passed = [run for run in self._runs if self._failures[run] == failures_before[run]]
        for description, make in unusual_inputs.with_other_values(case) if case else ():
            if description in unusual_inputs.AT_OTHER_SIZES:
                yield from self._try(f"{size} and {description}", make, task.params, among=passed)

    def _try(
        self,
        description: str,
        make: Callable[[], Case],
        params: Params,
        buffers: Buffers | None = None,
        among: list[VariantRun] | None = None,
    ) -> Generator[VariantRun, None, Case | None]:
        """Try all the variants, or some, on one case. Return the case, or None if it cannot be made."""
        start = f"it fails with {description}: "
        self._announce(start)
        try:
            with np.errstate(all="ignore"):
                case = make()
            runs = [run for run in (self._runs if among is None else among) if self._wants(run, params)]
        except Exception:  # The builder refuses this size.
            return None
        if buffers:
            buffers.load(case)
        buffers = buffers or Buffers(case, 1, random.Random())
        truth_of = functools.cache(lambda reference: _usable_truth(reference, case))
        for run in runs:
            try:
                if truth := truth_of(run.variant.reference):
                    conduct.verify(run, buffers, truth)
            except InfrastructureError:
                raise
            except Unavailable:
                continue
            except BaseException as error:
                is_wrong = isinstance(error, verification.Wrong)
                run.doubts.append(f"{start}{error if is_wrong else f'raised {one_line(error)}'}")
                self._failures[run] += 1
                if isinstance(error, verification.Damage) or (not is_wrong and run.device.errors_poison_process):
                    yield run
        return case

    def _wants(self, run: VariantRun, params: Params) -> bool:
        is_skipped = run.variant.skip and run.variant.skip(**params)
        has_time = run.seconds_left > 4 * run.last_call_ns / 1e9
        return not is_skipped and has_time and self._failures[run] < _MOST_FAILURES
