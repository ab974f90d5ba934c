"""How a reader reports data that it cannot use: a warning for one record, or an error for the whole text."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kernelfleet.kernels.errors import InputError

#: What Python raises when data does not have the form that a reader expects.
DATA_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Ambiguous(InputError):
    """A value could be read in two ways. The doubt affects the whole file, so it is refused until an option decides."""


@dataclass(frozen=True)
class Notice:
    """A warning for the person who imports a file, such as what was left out of it and why."""

    text: str


def cause_of(error: Exception) -> str:
    """Say what one of `DATA_ERRORS` means for the data that was being read."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"it has an unexpected form ({error})"


@contextmanager
def at(place: str) -> Iterator[None]:
    """Turn a fault in the data that is read in this block into an error that says where it is."""
    try:
        yield
    except DATA_ERRORS as error:
        raise InputError(f"{place}: {cause_of(error)}") from None


def left_out(place: str, error: Exception) -> Notice:
    """Return the warning for a record that cannot be read. If ``error`` is `Ambiguous`, raise InputError instead."""
    if isinstance(error, Ambiguous):
        raise InputError(f"{place}: {error}") from None
    return Notice(f"{place}: {cause_of(error)}; it was left out")
