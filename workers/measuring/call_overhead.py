"""Warn when a variant's measured time seems to be mostly Python's call overhead."""

from collections.abc import Iterable

from kernelfleet.kernels.api import case_id
from kernelfleet.workers.devices.timers import PYTHON
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import CPU, Result

#: No Python binding takes this long to convert its arguments, so a longer call is real work.
_LONGEST_OVERHEAD_NS = 100_000
#: The largest case must be this many times the size of the smallest for their times to be compared.
_MUCH_LARGER = 4
#: A pessimistic cost of real work on cached data: 5 GB/s, or 5 GFLOP/s.
_SLOW_NS_PER_BYTE_OR_FLOP = 0.2


def overhead_warnings(results: Iterable[Result], plan: Plan) -> list[str]:
    """Return a warning for each variant whose smallest case is mostly overhead. Built-in benchmarks are left out."""
    users_benchmarks = {task.benchmark for task in plan.tasks if task.origin in plan.files}
    by_variant: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        if result.benchmark in users_benchmarks and result.clock == PYTHON and result.device == CPU and _size(result):
            by_variant.setdefault((result.benchmark, result.variant, result.machine), []).append(result)
    warnings: dict[tuple[str, str], str] = {}
    for (benchmark, variant, _), cases in by_variant.items():
        if evidence := _evidence(min(cases, key=_size), max(cases, key=_size)):
            advice = "declare C or C++ code with compiled(), use numba.njit, or measure larger cases"
            warnings.setdefault((benchmark, variant), f"{evidence}; {advice}")
    return list(warnings.values())


def _evidence(smallest: Result, largest: Result) -> str | None:
    """Say why the smallest case is mostly overhead, if it is."""
    small_ns, large_ns = smallest.median_ns, largest.median_ns
    if not small_ns or not large_ns or small_ns > _LONGEST_OVERHEAD_NS:
        return None
    size_ratio = _size(largest) / _size(smallest)
    if size_ratio >= _MUCH_LARGER:
        work_ns = large_ns / size_ratio
        evidence = f"a case {size_ratio:,.0f} times its size takes {large_ns / small_ns:,.1f} times as long"
    else:
        work_ns = _size(smallest) * _SLOW_NS_PER_BYTE_OR_FLOP
        evidence = f"{small_ns / 1000:.1f} µs is long for so little data"
    if work_ns >= small_ns / 2:
        return None
    name = f"{case_id(smallest.benchmark, smallest.params)}/{smallest.variant}"
    return f"{name} may be mostly Python's call overhead: {evidence}"


def _size(result: Result) -> float:
    """Return a rough amount of work. It mixes flops and bytes, so it is good only for estimates."""
    return max(result.flops or 0, result.bytes or 0, result.footprint_bytes or 0)
