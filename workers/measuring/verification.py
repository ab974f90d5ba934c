"""Check a variant's answer against the reference. This is done before timing, and again afterwards on new inputs."""

import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelfleet.kernels import Benchmark, Case
from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.measuring.scales import CHUNK, Scales, Sensitivity
from kernelfleet.workers.measuring.snapshots import snapshot
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import case_key


class Wrong(Exception):
    """A variant gave a wrong answer. The message says how."""


class Damage(Wrong):
    """A variant did what cannot be undone, such as writing outside its arrays. The others need a new process."""


#: How many elements of an output are read the moment that a call returns.
_WATCHED = 128


def build(benchmark: Benchmark, task: Task, draw: int = 0) -> Case:
    """Build a case. ``draw`` is a seed: the same case and ``draw`` give the same values on every host."""
    rng = np.random.default_rng([zlib.crc32(case_key(benchmark.name, task.params).encode()), draw])
    case = benchmark.build(rng, **task.params, **task.extras)
    if not isinstance(case, Case):
        raise TypeError(f"{benchmark.name} must return a Case, not {type(case).__name__}")
    return case


def with_new_values(benchmark: Benchmark, task: Task, case: Case, draw: int = 1) -> Case:
    """Return the case again, with inputs of the same layout but other values."""
    rng = np.random.default_rng(draw)
    inputs: Sequence[Any] = case.substitute(rng) if case.substitute else build(benchmark, task, draw).inputs
    fits = list(map(_layout, inputs)) == list(map(_layout, case.inputs))
    if case.substitute and not fits:
        raise ValueError("substitute must return inputs with the shapes and types of the case's own")
    inputs = inputs if fits else case.inputs
    if not case.substitute and all(same_bits(new, old) for new, old in zip(inputs, case.inputs, strict=True)):
        inputs = _altered(inputs, rng)
    return with_inputs(case, inputs)


def with_inputs(case: Case, inputs: Sequence[Any]) -> Case:
    """Return a case that has other inputs of the same layout."""
    arguments = (*inputs, *case.arguments[len(inputs) :])
    return Case(*inputs, out=[arguments[position] for position in case.written])


def _altered(inputs: Sequence[Any], rng: np.random.Generator) -> list[Any]:
    """Change fixed inputs in a way that is likely to leave them valid.

    Floats are scaled, which keeps signs, order and symmetry. Integers may be indices or packed data, so they are
    only reordered, and only if there are no floats.
    """
    arrays = [value for value in inputs if isinstance(value, np.ndarray) and value.size]
    floats = [array for array in arrays if np.issubdtype(array.dtype, np.inexact)]
    changed = {}
    new: Any
    for array in floats or arrays:
        if floats:
            new = array * rng.uniform(0.5, 0.9) if array.any() else rng.random(array.shape)
        elif (array == array.flat[0]).all():
            new = rng.integers(0, 2, array.shape) if not array.any() else array * rng.integers(0, 2, array.shape)
        else:
            new = rng.permutation(array)
        changed[id(array)] = np.asarray(new).astype(array.dtype)
    return [changed.get(id(value), value) for value in inputs]


def _layout(value: Any) -> Any:
    return (value.shape, value.dtype) if isinstance(value, np.ndarray) else type(value)


def same_bits(first: Any, second: Any) -> bool:
    """Compare arrays bit for bit, so that a NaN equals itself. Return True if ``first`` is not an array."""
    if not isinstance(first, np.ndarray):
        return True
    if first.dtype != second.dtype:
        return False
    bits = np.dtype(f"u{first.itemsize}" if first.itemsize in (1, 2, 4, 8) else f"V{first.itemsize}")
    return bool(np.array_equal(first.view(bits), second.view(bits)))


def true_outputs(reference: Callable[..., Any], case: Case) -> list[np.ndarray]:
    """Call the reference on read-only views of the inputs, and check the shapes that it returns."""

    def frozen(value: Any) -> Any:
        return np.broadcast_to(value, value.shape) if isinstance(value, np.ndarray) else value

    truth = _as_arrays(reference(*map(frozen, case.inputs)))
    shapes = [out.shape for out in case.outputs]
    if shapes and shapes != [array.shape for array in truth]:
        raise ValueError(f"the reference returned shapes {[array.shape for array in truth]}, but out has {shapes}")
    if any(array.dtype.hasobject for array in truth):
        raise TypeError("the reference must return numbers or arrays of them")
    return truth


def true_scales(reference: Callable[..., Any], case: Case) -> list[Scales]:
    """Call the reference, and return a `Scales` for each output: its true values, and the scales of its errors."""
    truth = true_outputs(reference, case)
    sensitivity = Sensitivity(lambda inputs: true_outputs(reference, with_inputs(case, inputs)), case.inputs, truth)
    return [Scales(right, sensitivity, index) for index, right in enumerate(truth)]


def answers_of(returned: Any, buffers: Buffers, truth: list[Scales], copy: int = 0) -> list[np.ndarray]:
    """Return a call's outputs: the output arrays in a copy of the buffers, or ``returned`` if the case has none.

    Raise `Wrong` if they are not numbers in the shapes of ``truth``.
    """
    if buffers.case.outputs:
        return [buffers.sets[copy][position] for position in buffers.case.written]
    if returned is None:
        raise Wrong("returned nothing, and the case has no out; return the answer, or give Case an out= array")
    answers = _as_arrays(returned)
    shapes, true_shapes = [answer.shape for answer in answers], [scales.right.shape for scales in truth]
    if shapes != true_shapes:
        raise Wrong(f"returned shapes {shapes}, not {true_shapes}")
    if any(answer.dtype.hasobject for answer in answers):
        raise Wrong("returned Python objects, and not numbers")
    return answers


def _as_arrays(answer: Any) -> list[np.ndarray]:
    return [np.asarray(part) for part in (answer if isinstance(answer, tuple) else (answer,))]


class Verified(NamedTuple):
    #: The largest error of any element, relative to its scale.
    error: float
    answers: list[np.ndarray]


def verify(
    call: Callable[[], Any],
    buffers: Buffers,
    truth: list[Scales] | None,
    tolerance: float,
    settle: Callable[[], object] = lambda: None,
) -> Verified | None:
    """Call a variant once, and return its answers and their error or raise `Wrong`.

    With no ``truth``, only the guard bytes are checked. ``settle`` waits until the variant's threads are idle.
    """
    case, arguments = buffers.case, buffers.sets[0]
    for position, scales in zip(case.written, truth or [], strict=False):
        if position >= len(case.inputs):
            _poison(arguments[position], scales.right)
    places = [watched_places(scales.right.size, random.Random()) for scales in truth or []]
    containers = {at: snapshot(value) for at, value in enumerate(case.inputs) if not isinstance(value, np.ndarray)}
    returned = call()
    try:
        answers = answers_of(returned, buffers, truth) if truth else []
        seen = [answer.flat[at] for answer, at in zip(answers, places, strict=True)]
    finally:
        settle()
        if overrun := buffers.overrun():
            raise Damage(overrun)
    if truth is None:
        return None
    refuse_late_writes(seen, [answer.flat[at] for answer, at in zip(answers, places, strict=True)])
    for position, before in containers.items():
        if snapshot(arguments[position]) != before:  # Only arrays have originals from which they can be restored.
            raise Damage(f"changed its input, argument {position + 1}")
    if (changed := changed_input(buffers)) is not None:
        raise Wrong(f"changed its input, argument {changed + 1}")
    errors = [compare(answer, scales, tolerance) for answer, scales in zip(answers, truth, strict=True)]
    return Verified(max(errors), answers)


def changed_input(buffers: Buffers, copy: int = 0) -> int | None:
    """Return the position of an array that should have been only read, and no longer holds the case's values."""
    case = buffers.case
    read_only = (position for position in range(len(case.inputs)) if position not in case.written)
    return next((at for at in read_only if not same_bits(buffers.sets[copy][at], case.inputs[at])), None)


def watched_places(size: int, rng: random.Random) -> np.ndarray:
    """Choose flat indices of an output at random. The last is always one, since it is usually written last."""
    return np.array([size - 1, *rng.sample(range(size - 1), min(size - 1, _WATCHED))] if size else [], np.intp)


def refuse_late_writes(on_return: Sequence[np.ndarray], later: Sequence[np.ndarray]) -> None:
    if not all(map(same_bits, on_return, later)):
        raise Damage("its output changed after it had returned: it leaves work running in a thread")


def _poison(out: np.ndarray, right: np.ndarray) -> None:
    """Poison an output: fill it so that every element is wrong until the variant writes it."""
    out[...] = ~right.astype(out.dtype) if out.dtype.kind in "iub" else np.nan


def compare(answer: np.ndarray, scales: Scales, tolerance: float) -> float:
    """Return the largest error of any element relative to its scale, or raise `Wrong`.

    An absolute bound would pass zeros where the true values are tiny.
    """
    got, want = answer.reshape(-1), scales.right.reshape(-1)
    if answer.dtype.kind in "iub":
        for start in range(0, got.size, CHUNK):
            if (differs := got[start : start + CHUNK] != want[start : start + CHUNK]).any():
                raise _fault("integers must be exact", answer, want, start + int(differs.argmax()))
        return 0.0
    worst, worst_at = 0.0, 0
    largest = 0.0
    is_close_everywhere = True
    for start, errors, sizes in _chunk_errors(answer, want):
        at = int(errors.argmax())
        if errors[at] > worst:
            worst, worst_at = float(errors[at]), start + at
        largest = max(largest, float(sizes.max()))
        is_close_everywhere = is_close_everywhere and bool((errors <= tolerance * sizes).all())
    if worst <= tolerance * largest and (is_close_everywhere or scales.is_even):
        return worst / largest if largest else 0.0
    if not tolerance:
        raise _too_far(worst, largest, tolerance, answer, want, worst_at)
    return _compare_by_element(answer, scales, tolerance, largest)


def _compare_by_element(answer: np.ndarray, scales: Scales, tolerance: float, largest: float) -> float:
    want, worst = scales.right.reshape(-1), 0.0
    underflow = min(tolerance * largest, float(np.finfo(np.float16 if answer.dtype == np.float16 else np.float32).tiny))
    for start, errors, sizes in _chunk_errors(answer, want):
        errors[errors <= underflow] = 0
        # An element's scale is never below the magnitude of its true value. So the costly scales are computed only for
        # the elements whose error is too large for that magnitude.
        doubtful = np.flatnonzero(errors > tolerance * sizes)
        if doubtful.size:
            sizes[doubtful] = scales.for_errors(start + doubtful, errors[doubtful], tolerance)
        if (is_wrong := errors > tolerance * sizes).any():
            at = int(np.where(is_wrong, errors, 0).argmax())
            raise _too_far(errors[at], sizes[at], tolerance, answer, want, start + at)
        worst = max(worst, float((errors[errors > 0] / sizes[errors > 0]).max(initial=0)))
    return worst


def _chunk_errors(answer: np.ndarray, want: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each chunk's first index, absolute errors and true magnitudes. Whole float64 copies might not fit."""
    got = answer.reshape(-1)
    wide = np.complex128 if "c" in (answer.dtype.kind, want.dtype.kind) else np.float64
    for start in range(0, got.size, CHUNK):
        actual, expected = got[start : start + CHUNK].astype(wide), want[start : start + CHUNK].astype(wide)
        with np.errstate(invalid="ignore", over="ignore"):
            errors, sizes = np.abs(actual - expected), np.abs(expected)
        if not np.isfinite(errors.max()):
            if (missing := np.isnan(actual)).any():
                raise _fault("the output holds NaN, or was not written", answer, want, start + int(missing.argmax()))
            # An infinity is right where the reference has the same one, and does not set the scale.
            errors[actual == expected] = 0
            sizes[~np.isfinite(sizes)] = 0
            if not np.isfinite(errors.max()):
                raise _fault(
                    "only one of the answer and the reference is finite", answer, want, start + int(errors.argmax())
                )
        yield start, errors, sizes


def _too_far(gap: float, scale: float, tolerance: float, answer: np.ndarray, want: np.ndarray, at: int) -> Wrong:
    size = f"{gap / scale:.2g} of the output's scale" if scale else "where every true value is 0"
    return _fault(f"error {size} (tolerance {tolerance:g})", answer, want, at)


def _fault(what: str, answer: np.ndarray, want: np.ndarray, at: int) -> Wrong:
    index = ", ".join(map(str, np.unravel_index(at, answer.shape)))
    element = f"[{index}]" if index else "the answer"
    return Wrong(f"{what}: {element} is {answer.flat[at]}, not {want[at]}")
