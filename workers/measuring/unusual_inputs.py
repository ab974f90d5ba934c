"""Inputs that a case's builder would not make, on which ``--check`` tries each variant.

Each brings out a kind of fault that ordinary random inputs hide. They may be outside what a kernel was written for, so
a failure on one is only a doubt.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelfleet.kernels import Case
from kernelfleet.kernels.api import Params
from kernelfleet.workers.measuring.scales import is_float
from kernelfleet.workers.measuring.verification import with_inputs

Change = Callable[[np.ndarray, np.random.Generator], Any]
#: A parameter that is a smaller integer than this is more likely a setting than a size.
_LEAST_SIZE = 16


def _typical(values: np.ndarray) -> float:
    return float(np.median(abs(values[np.isfinite(values)][:4096]))) or 1.0


def _in_order(values: np.ndarray, step: int) -> np.ndarray:
    return np.sort(values, axis=None)[::step].reshape(values.shape)


def _with_outliers(values: np.ndarray, rng: np.random.Generator, at: int) -> np.ndarray:
    """Give the values both signs, and make one in each row far larger than the rest."""
    rows = np.atleast_1d(values * rng.choice((-1, 1), values.shape))
    rows[..., at] = rng.uniform(2_000, 4_000, rows.shape[:-1]) * _typical(values)
    return rows.reshape(values.shape)


_BOTH_SIGNS, _LARGE_LAST = "inputs of both signs", "a large last value in each row"
#: The changes that are tried at other sizes too, since they bring out the faults of a loop's last few steps.
AT_OTHER_SIZES = (_BOTH_SIGNS, _LARGE_LAST, "integers from their type's whole range")
_OF_FLOATS: dict[str, Change] = {
    "negative inputs": lambda values, _: -abs(values),
    _BOTH_SIGNS: lambda values, rng: values * rng.choice((-1, 1), values.shape),
    "inputs 100 times as large": lambda values, _: values * 100,
    "inputs 1,000 times as small": lambda values, _: values / 1000,
    "inputs that are far from zero": lambda values, _: values + 30 * _typical(values),
    "inputs that are far below zero": lambda values, _: values - 300 * _typical(values),
    "a large first value in each row": lambda values, rng: _with_outliers(values, rng, 0),
    _LARGE_LAST: lambda values, rng: _with_outliers(values, rng, -1),
    "inputs with ties and zeros": lambda values, _: np.round(values / _typical(values)) * _typical(values),
    "inputs in rising order": lambda values, _: _in_order(values, 1),
    "inputs in falling order": lambda values, _: _in_order(values, -1),
}
_OF_INTEGERS: dict[str, Change] = {
    "integers from their type's whole range": lambda values, rng: rng.integers(0, 1 << 16, values.shape),
    "integers at their type's limit": lambda values, _: np.full(values.shape, np.iinfo(values.dtype).max),
    "integers in rising order": lambda values, _: _in_order(values, 1),
    "integers in falling order": lambda values, _: _in_order(values, -1),
}


def _is_narrow_integer(value: Any) -> bool:
    """Wider integers are usually indices or offsets, which must stay as they are."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize <= 2


def with_other_values(case: Case) -> Iterator[tuple[str, Callable[[], Case]]]:
    """Yield a description of each change to a case's values, with a function that makes the changed case."""
    for changes, applies_to in ((_OF_FLOATS, is_float), (_OF_INTEGERS, _is_narrow_integer)):
        arrays = [value for value in case.inputs if applies_to(value) and value.size]
        for description, change in changes.items() if arrays else ():
            yield description, lambda arrays=arrays, change=change: _changed(case, arrays, change)  # type: ignore[misc]


def _changed(case: Case, arrays: list[np.ndarray], change: Change) -> Case:
    rng, new = np.random.default_rng(0), {}
    for array in arrays:
        wide = array.astype(np.result_type(np.float64, array) if array.dtype.kind == "c" else np.float64)
        new[id(array)] = np.asarray(change(wide if is_float(array) else array, rng)).astype(array.dtype)
    return with_inputs(case, [new.get(id(value), value) for value in case.inputs])


def with_other_sizes(params: Params) -> Iterator[tuple[str, Params]]:
    """Yield the parameters with each size in turn made one less, so that it is odd or unlike the others."""
    for name, value in params.items():
        if type(value) is int and value >= _LEAST_SIZE:
            yield f"{name}={value - 1}", params | {name: value - 1}
