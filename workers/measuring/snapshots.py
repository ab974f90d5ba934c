"""Cheap looks at arguments and answers of any type, to tell whether a call changed them or left them unfinished."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

#: A snapshot holds about this many elements of a sequence, and goes this many levels into nested ones.
_ELEMENTS, _LEVELS = 256, 3
_NUMBERS = (bool, int, float, complex)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and type(value) is sys.modules["torch"].Tensor


def as_array(value: Any) -> np.ndarray | None:
    """Return an array, or a view of a torch tensor's memory if numpy can make one. Otherwise return None."""
    if _is_tensor(value):
        with suppress(TypeError, RuntimeError):
            return np.asarray(value)
    return value if isinstance(value, np.ndarray) else None


def snapshot(value: Any, levels: int = _LEVELS) -> Any:
    """Return evenly spaced elements of an array or a container, in a form that ``==`` compares. Others give None."""
    if (array := as_array(value)) is not None:
        elements = array.flat[:: max(1, array.size // _ELEMENTS)]
        return None if array.dtype.hasobject else np.frombuffer(elements.tobytes(), f"V{array.itemsize}").tolist()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | bytearray) and levels:
        return [snapshot(part, levels - 1) for part in value[:: max(1, len(value) // _ELEMENTS)]]
    if isinstance(value, float | complex | np.inexact):
        return repr(value)  # NaN is not equal to itself.
    return value if isinstance(value, int | str | bytes | np.integer) else None


def is_finished(answer: Any) -> bool:
    """Say whether an answer is plain data, so that looking at it can do no more work."""
    if type(answer) in (tuple, list):
        return all(map(is_finished, answer))
    if isinstance(answer, np.ndarray):
        return not answer.dtype.hasobject
    return answer is None or type(answer) in (*_NUMBERS, bytes, str) or _is_tensor(answer) or _is_numpys(answer)


def _is_numpys(answer: Any) -> bool:
    return isinstance(answer, np.generic) and type(answer) is answer.dtype.type


def finishing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function whose answers may be computed only when they are converted, as JAX's are."""

    def call(*arguments: Any) -> Any:
        answer = function(*arguments)
        return tuple(map(np.asarray, answer)) if isinstance(answer, tuple) else np.asarray(answer)

    return call
