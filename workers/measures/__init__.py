"""The built-in measures other than time, and the rule by which any measure is judged.

Each file here whose name does not start with ``_`` has ``MEASURES``, a list of `Measure`. It may have
``of_variant(subject)`` and ``of_program(subject)``, which return `Readings`. Adding a file adds a measure.
"""

import functools
import importlib
import pkgutil
from dataclasses import replace
from types import ModuleType
from typing import Any

from kernelfleet.workers.measures._subjects import ProgramSubject, VariantSubject
from kernelfleet.workers.model.measures import TIME, Declarations, Measure, Reading, Readings
from kernelfleet.workers.stats.significance import THRESHOLD

__all__ = ["ProgramSubject", "VariantSubject", "built_in", "of_program", "of_variant", "rule_for", "tools_reading"]


@functools.cache
def _files() -> list[ModuleType]:
    names = (found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_"))
    return [importlib.import_module(f"{__name__}.{name}") for name in names]


@functools.cache
def built_in() -> dict[str, Measure]:
    time = Measure(TIME, "ns", "lower", THRESHOLD, judge=True)
    return {TIME: time} | {measure.name: measure for file in _files() for measure in file.MEASURES}


def of_variant(subject: VariantSubject) -> Readings:
    return _gathered("of_variant", subject)


def of_program(subject: ProgramSubject) -> Readings:
    return _gathered("of_program", subject)


def _gathered(function: str, subject: object) -> Readings:
    probes = (getattr(file, function) for file in _files() if hasattr(file, function))
    return {name: reading for probe in probes for name, reading in probe(subject).items()}


def tools_reading(name: str, value: float, unit: str = "") -> Reading:
    """Return a value that another tool reported. Under a built-in measure's name, it is that measure."""
    known = built_in()[name] if name in built_in() and name != TIME else Measure(name)
    return Reading(value=value, unit=unit or known.unit, better=known.better)


def rule_for(name: str, reading: Reading | None, declarations: Declarations) -> Measure:
    """Return how a measure is judged. A declaration overrides what is built in, and that overrides the reading."""
    rule = built_in().get(name) or Measure(name, better=reading["better"] if reading else None)
    if reading:
        # `least_change` is in the built-in measure's own unit.
        least_change = rule.least_change if reading["unit"] == rule.unit else 0.0
        rule = replace(rule, unit=reading["unit"], floor=reading.get("floor"), least_change=least_change)
    declared: dict[str, Any] = {"judge": True, **declarations[name]} if name in declarations else {}
    return replace(rule, **declared)
