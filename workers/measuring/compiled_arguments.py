"""Check a compiled variant's arguments against its C declaration, and lay them out for the native timing loop."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelfleet.kernels.api.compiled_declaration import CType, Declaration, Parameter
from kernelfleet.workers.building.errors import CannotMeasure
from kernelfleet.workers.devices.interface import ArrayFacts
from kernelfleet.workers.devices.timers import Arguments

#: Says what an array in a device's memory is like, or returns None for any other value.
Describe = Callable[[Any], ArrayFacts | None]

#: For a declared pointer type, the other dtypes that it accepts as raw bits. C has no standard type for most of them.
_STORED_AS = {"uint16": ("bfloat16", "float16"), "bfloat16": ("uint16",), "uint8": ("float8", "bool")}
_C_NAMES = {"float32": "float", "float64": "double", "float16": "_Float16", "bfloat16": "uint16_t", "bool": "bool"}


def argument_table(declaration: Declaration, sets: Sequence[Arguments], describe: Describe) -> np.ndarray:
    """Return the table that the native loop reads: a row for each set of arguments, and 8 bytes for each argument.

    Raise `CannotMeasure` if the arguments do not match the declaration. ``sets`` has one tuple of arguments for each
    copy of the case's arrays. The copies have the same types and shapes, so only the first is checked.
    """
    parameters = declaration.parameters
    if len(sets[0]) != len(parameters):
        given = ", ".join(_what_is(value, describe) for value in sets[0]) or "none"
        raise CannotMeasure(
            "crashed",
            f"{declaration.name}({declaration.parameters_text}) takes {len(parameters)} arguments, and was given "
            f"{len(sets[0])} ({given}); give the variant a prepare function that returns its arguments in order",
        )
    table = np.zeros((len(sets), max(1, len(parameters))), np.uint64)
    for index, parameter in enumerate(parameters):
        values = [arguments[index] for arguments in sets]
        if problem := _problem(parameter, values[0], describe):
            raise CannotMeasure("crashed", f"{parameter.title} of {declaration.name} is {parameter.type}, {problem}")
        if parameter.type.is_pointer:
            table[:, index] = [facts.address if facts else 0 for facts in map(describe, values)]
        else:
            slots = table.view(np.dtype(parameter.type.dtype))
            slots[:, index * table.itemsize // slots.itemsize] = values
    return table


def _problem(parameter: Parameter, value: Any, describe: Describe) -> str | None:
    """Say what is wrong with an argument and how to fix it, or return None if it matches its parameter.

    The text continues the sentence "PARAMETER of FUNCTION is TYPE, ...".
    """
    kind, facts = parameter.type, describe(value)
    given = f"and was given {_what_is(value, describe)}"
    if kind.is_pointer:
        if facts:
            return _array_problem(kind, facts)
        return None if value is None else f"{given}; pass one of the case's arrays, or None for a null pointer"
    dtype = np.dtype(kind.dtype)
    if facts or not isinstance(value, numbers.Real | np.bool_):
        return f"{given}; pass a number, or check the order of the arguments"
    if dtype.kind == "f":
        overflows = float(np.finfo(dtype).max) < abs(value) < math.inf  # type: ignore[operator]
        return f"which cannot hold {value}; declare a wider type" if overflows else None
    if not isinstance(value, numbers.Integral | np.bool_):
        return f"{given}; pass an integer, or declare a floating type"
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
    if not low <= int(value) <= high:
        return f"which holds {low} to {high}, and was given {value}; declare a type that holds it"
    return None


def _array_problem(kind: CType, array: ArrayFacts) -> str | None:
    if not _accepts(kind, array.dtype):
        name = array.dtype.name
        fitting = _C_NAMES.get(name, f"{name}_t" if array.dtype.kind in "iu" else "void")
        advice = f"make the array {_dtype_name(kind)}, or declare {fitting} *"
        return f"and was given an array of {array.dtype}; {advice}"
    if not array.is_contiguous:
        return "and its array is not C-contiguous; use np.ascontiguousarray, or pass the .T of a column-major array"
    if not array.is_writable and not kind.is_const:
        return "and its array is read-only; declare it const, or pass a writable array"
    return None


def _accepts(kind: CType, dtype: np.dtype) -> bool:
    if kind.dtype is None:
        return True
    if kind.base == "char":
        return dtype.itemsize == 1
    wanted = _dtype_name(kind)
    return dtype.isnative and (dtype.name == wanted or dtype.name.startswith(_STORED_AS.get(wanted, ())))


def _dtype_name(kind: CType) -> str:
    # numpy knows bfloat16 only once ml_dtypes has been imported.
    return "bfloat16" if kind.dtype == "bfloat16" else np.dtype(kind.dtype).name


def _what_is(value: Any, describe: Describe) -> str:
    if facts := describe(value):
        return f"an array of {facts.dtype}"
    return f"the number {value}" if isinstance(value, numbers.Number) else f"a value of type {type(value).__name__}"
