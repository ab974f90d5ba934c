"""Lay out one benchmark's results as a time for each choice on each case.

A *choice* is something that a dispatch table can pick: a variant, or one tuned configuration of a variant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelfleet.kernels.api import Params
from kernelfleet.kernels.dispatch.variant_table import Axis, Choice, Value
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.analysis.dispatch.case_times import CaseTimes, case_times, of_newest_code, time_of, usable
from kernelfleet.orchestrator.analysis.dispatch.trees import Measurements
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.tuning import variant_of


@dataclass(frozen=True)
class ChoiceTimes:
    #: The cases and the choices, in the order of the measurements' rows and columns.
    cases: list[CaseTimes]
    choices: list[Choice]
    data: Measurements
    are_from_python: bool


def choice_times(results: Sequence[Result], tuned: Sequence[Result]) -> ChoiceTimes:
    """Return each choice's median time on each case, over all runs and machines.

    Both lists hold one benchmark's results, the oldest first. ``tuned`` comes from the second run of ``tune``, which
    times the winning configurations together with the other variants. A configuration's time is scaled by how its
    variant's default did in that run and in ordinary runs, so that a busy host in either run favours neither.
    """
    measured = _usable(results, tuned)
    from_python = len({result.clock for result in measured}) > 1
    tuned_ids = {id(result) for result in tuned}
    by_case = case_times((result for result in measured if id(result) not in tuned_ids), from_python)
    of_tune = [result for result in measured if id(result) in tuned_ids]
    in_tune = {result.key: time_of(result, from_python) for result in of_tune}
    scaled = []
    for result in of_tune:
        ordinary = by_case[result.key[1]].times if result.key[1] in by_case else {}
        default = variant_of(result.variant)
        default_in_tune = in_tune.get((*result.key[:2], default))
        if result.variant not in ordinary:
            scale = ordinary[default] / default_in_tune if default_in_tune and default in ordinary else 1
            scaled.append(replace(result, median_ns=in_tune[result.key] * scale))
    for key, case in case_times(scaled, from_python=False).items():
        by_case.setdefault(key, case).times.update(case.times)

    # A variant has no configuration in results from before it was tunable, so one that has must come last.
    choices = {
        r.variant: Choice(r.variant, variant_of(r.variant), r.config or {}, r.needs or "")
        for r in sorted(measured, key=lambda result: bool(result.config))
    }
    axes, names = _axes([case.params for case in by_case.values()]), sorted(choices)
    cases = sorted(by_case.values(), key=lambda case: list(on_axes(axes, case.params).values()))
    matrix = np.array([[case.times.get(name, np.nan) for name in names] for case in cases])
    data = Measurements(axes, [on_axes(axes, case.params) for case in cases], matrix)
    return ChoiceTimes(cases, [choices[name] for name in names], data, from_python)


def _usable(results: Sequence[Result], tuned: Sequence[Result]) -> list[Result]:
    """Return both lists' usable results. A tuned configuration is left out once its variant's code has changed."""
    by_time = sorted([*results, *tuned], key=lambda result: result.measured_at)
    current = set(map(id, of_newest_code(by_time)))
    outdated = {(result.machine, result.variant) for result in tuned if id(result) not in current}
    stale = {id(result) for result in tuned if (result.machine, variant_of(result.variant)) in outdated}
    return [result for result in usable(by_time) if id(result) not in stale]


def _axes(cases: Sequence[Params]) -> list[Axis]:
    """Make an axis of each parameter. One that is text in any case is text in all."""
    axes = []
    for name in dict.fromkeys(name for case in cases for name in case):
        lacking = next((case for case in cases if name not in case), None)
        if lacking is not None:
            raise InputError(f"every case needs the same parameters to be dispatched on, but {lacking} lacks {name}")
        values = {case[name] for case in cases}
        is_text = any(isinstance(value, str) for value in values)
        axes.append(Axis(name, sorted(map(str, values)) if is_text else sorted(map(float, values))))
    return axes


def on_axes(axes: Sequence[Axis], params: Params) -> dict[str, Value]:
    return {axis.name: str(params[axis.name]) if axis.is_text else float(params[axis.name]) for axis in axes}
