"""No variant is timed until it has given the right answer, nor reported until it has done so again on new values."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelfleet.kernels import Benchmark, Case
from kernelfleet.workers.measuring.buffers import Buffers
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import case_key

#: Elements compared at a time. Their float64 copies then stay in the cache, and need no new pages from the OS.
_CHUNK = 1 << 13


class Wrong(Exception):
    """A variant gave a wrong answer. The message says how."""


class Overrun(Wrong):
    """It wrote outside its arrays, so nothing else in this process can be trusted."""


def build(benchmark: Benchmark, task: Task, draw: int = 0) -> Case:
    """Build a case. The same case and ``draw`` give the same values on every host."""
    rng = np.random.default_rng([zlib.crc32(case_key(benchmark.name, task.params).encode()), draw])
    case = benchmark.build(rng, **task.params, **task.extras)
    if not isinstance(case, Case):
        raise TypeError(f"{benchmark.name} must return a Case, not {type(case).__name__}")
    return case


def with_new_values(benchmark: Benchmark, task: Task, case: Case) -> Case:
    """Return the case again, with inputs of the same layout but other values."""
    rng = np.random.default_rng(1)
    inputs: Sequence[Any] = case.substitute(rng) if case.substitute else build(benchmark, task, draw=1).inputs
    fits = list(map(_layout, inputs)) == list(map(_layout, case.inputs))
    if case.substitute and not fits:
        raise ValueError("substitute must return inputs with the shapes and types of the case's own")
    inputs = inputs if fits else case.inputs
    if not case.substitute and all(_same(new, old) for new, old in zip(inputs, case.inputs, strict=True)):
        inputs = _altered(inputs, rng)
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


def _same(first: Any, second: Any) -> bool:
    """Compare arrays bit for bit, so that a NaN equals itself. Anything else counts as the same."""
    if not isinstance(first, np.ndarray):
        return True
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


def _as_arrays(answer: Any) -> list[np.ndarray]:
    return [np.asarray(part) for part in (answer if isinstance(answer, tuple) else (answer,))]


def verify(call: Callable[[], Any], buffers: Buffers, truth: list[np.ndarray] | None, tolerance: float) -> float | None:
    """Make one call on the first copy and return its error, or raise `Wrong`. With no truth, check the guards alone."""
    case, arguments = buffers.case, buffers.sets[0]
    buffers.restore_in_place()
    for position, right in zip(case.written, truth or [], strict=False):
        if position >= len(case.inputs):
            _poison(arguments[position], right)
    returned = call()
    if overrun := buffers.overrun():
        raise Overrun(overrun)
    if truth is None:
        return None
    for position, value in enumerate(case.inputs):
        if position not in case.written and not _same(arguments[position], value):
            raise Wrong(f"changed its input, argument {position + 1}")
    if not case.outputs and returned is None:
        raise Wrong("returned nothing, and the case has no out")
    answers = [arguments[position] for position in case.written] or _as_arrays(returned)
    if [answer.shape for answer in answers] != [right.shape for right in truth]:
        raise Wrong(f"returned shapes {[a.shape for a in answers]}, not {[right.shape for right in truth]}")
    return max(compare(answer, right, tolerance) for answer, right in zip(answers, truth, strict=True))


def _poison(out: np.ndarray, right: np.ndarray) -> None:
    """Fill an output so that every element is wrong until it is written."""
    out[...] = ~right.astype(out.dtype) if out.dtype.kind in "iub" else np.nan


def compare(answer: np.ndarray, right: np.ndarray, tolerance: float) -> float:
    """Return the largest error relative to the largest true value, or raise `Wrong`.

    An absolute bound would pass zeros where the true values are tiny.
    """
    exact = answer.dtype.kind in "iub"
    wide = np.complex128 if "c" in (answer.dtype.kind, right.dtype.kind) else np.float64
    got, want = answer.reshape(-1), right.reshape(-1)
    worst, worst_at, scale = 0.0, 0, 0.0

    def fault(what: str, at: int) -> Wrong:
        index = ", ".join(map(str, np.unravel_index(at, answer.shape)))
        return Wrong(f"{what}: [{index}] is {got[at]}, not {want[at]}")

    for start in range(0, got.size, _CHUNK):  # In pieces, since outputs can be a large part of memory.
        ours, theirs = got[start : start + _CHUNK], want[start : start + _CHUNK]
        if exact:
            if (differs := ours != theirs).any():
                raise fault("integers must be exact", start + int(differs.argmax()))
            continue
        ours, theirs = ours.astype(wide), theirs.astype(wide)
        with np.errstate(invalid="ignore"):
            gaps, sizes = abs(ours - theirs), abs(theirs)
        if not np.isfinite(gaps.max()):
            if (missing := np.isnan(ours)).any():
                raise fault("the output holds NaN, or was not written", start + int(missing.argmax()))
            # An infinity is right where the reference has the same one, and does not set the scale.
            gaps[ours == theirs] = 0
            sizes[~np.isfinite(sizes)] = 0
        at = int(gaps.argmax())
        if not np.isfinite(gaps[at]):
            raise fault("one side is not finite", start + at)
        if gaps[at] > worst:
            worst, worst_at = float(gaps[at]), start + at
        scale = max(scale, float(sizes.max()))
    if worst > tolerance * scale:
        size = f"{worst / scale:.2g} of the output's scale" if scale else "where every true value is 0"
        raise fault(f"error {size} (tolerance {tolerance:g})", worst_at)
    return worst / scale if scale else 0.0
