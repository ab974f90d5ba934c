"""The table of times that every dispatch table is fitted to and scored on: each choice's time on each case."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.dispatch.surface import TIE
from kernelfleet.workers.model.records import FAILED, Result


@dataclass(frozen=True)
class CaseTimes:
    """One case, with the nanoseconds of each choice that ran on it."""

    name: str
    benchmark: str
    params: Params
    times: dict[str, float]

    @property
    def best(self) -> str:
        return min(self.times, key=self.times.__getitem__)

    @property
    def ties(self) -> list[str]:
        best = self.best
        return [name for name, ns in self.times.items() if name != best and ns < TIE * self.times[best]]


def of_newest_code(results: Sequence[Result]) -> list[Result]:
    """Keep the results of each variant's newest code and definition. They must come oldest first."""
    newest = {(r.benchmark, r.variant): (r.code_hash, r.definition_hash) for r in results if r.code_hash}
    return [r for r in results if not r.code_hash or (r.code_hash, r.definition_hash) == newest[r.benchmark, r.variant]]


def usable(results: Sequence[Result]) -> list[Result]:
    """Return the timed results of each variant's newest code. They must come oldest first.

    A variant is left out everywhere if that code has ever given a wrong answer, and on one case if its newest result
    there failed.
    """
    current = of_newest_code(results)
    wrong = {(result.benchmark, result.variant) for result in current if result.status == "wrong"}
    last_status = {result.key: result.status for result in results}
    return [
        result
        for result in current
        if result.median_ns and result.role != "yardstick"
        if (result.benchmark, result.variant) not in wrong and last_status[result.key] not in FAILED
    ]


def time_of(result: Result, from_python: bool) -> float:
    """Return a result's median. With ``from_python``, use its samples from Python if it has any."""
    if from_python and result.python_samples_ns:
        return statistics.median(result.python_samples_ns)
    return result.median_ns or 0.0


def case_times(results: Iterable[Result], from_python: bool) -> dict[str, CaseTimes]:
    """Return each variant's median time over runs and machines, by the key of its case."""
    by_case: dict[str, list[Result]] = {}
    for result in results:
        by_case.setdefault(result.key[1], []).append(result)
    found = {}
    for key, of_case in by_case.items():
        times: dict[str, list[float]] = {}
        for result in of_case:
            times.setdefault(result.variant, []).append(time_of(result, from_python))
        benchmark, params = of_case[0].benchmark, of_case[0].params
        medians = {variant: statistics.median(values) for variant, values in times.items()}
        found[key] = CaseTimes(case_id(benchmark, params), benchmark, params, medians)
    return found
