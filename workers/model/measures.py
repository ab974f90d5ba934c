"""A *measure* is a named quantity with a unit and a direction. A *reading* is its value in one result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

TIME = "time"
Better = Literal["lower", "higher"]


class Reading(TypedDict):
    value: float
    unit: str
    #: None if it is not known which way is better.
    better: Better | None
    #: Values up to this one are too small to be a fault, as an error within the rounding of its type is.
    floor: NotRequired[float]
    #: Only in ``ab``: the value from each pair of processes.
    samples: NotRequired[list[float]]


Readings = dict[str, Reading]


class MeasureDeclaration(TypedDict, total=False):
    """A ``[measures.NAME]`` table of ``kernelfleet.toml``."""

    better: Better
    #: As a share, such as 0.05.
    threshold: float
    judge: bool
    exact: bool


Declarations = Mapping[str, MeasureDeclaration]


@dataclass(frozen=True)
class Measure:
    """A measure, and the rule by which its changes are judged."""

    name: str
    unit: str = ""
    better: Better | None = None
    #: A change counts if it is over this share of the smaller value, and over ``least_change``.
    threshold: float = 0.02
    least_change: float = 0.0
    floor: float | None = None
    #: Whether gates judge it without being asked to.
    judge: bool = False
    #: Whether the same code always gives the same value.
    exact: bool = False
    #: The relative noise that is assumed while there are too few values to estimate it.
    noise: float = 0.05

    def reading(self, value: float) -> Reading:
        return Reading(value=value, unit=self.unit, better=self.better)

    def differs(self, old: float, new: float) -> bool:
        if self.floor is not None and max(old, new) <= self.floor:
            return False
        return abs(new - old) > max(self.threshold * min(abs(old), abs(new)), self.least_change)

    def is_worse(self, old: float, new: float) -> bool:
        """With no known direction, any change is worse, so that none passes a gate unseen."""
        return self.differs(old, new) and self.better != ("higher" if new > old else "lower")


def is_value(value: Any) -> bool:
    """Say whether something that a tool wrote is a number that can be stored and subtracted."""
    return type(value) in (int, float) and abs(value) < 1e150 and math.isfinite(value)


def ratio_of(old: float, new: float) -> float | None:
    """Return new over old, where that means something: both are positive."""
    return new / old if old > 0 and new > 0 and new < 1e150 * old else None
