"""Collect the results of the built-in dispatch benchmarks into comparable times, for fitting and scoring."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from kernelfleet.kernels.api import Backend
from kernelfleet.kernels.dispatch import Op, Request
from kernelfleet.kernels.dispatch.links import DOWNLOAD, LINKS, UPLOAD
from kernelfleet.kernels.suite.dispatch import shapes
from kernelfleet.orchestrator.analysis.dispatch.case_times import CaseTimes, case_times, time_of, usable
from kernelfleet.workers.model.records import CPU, Result

_OPS = {shapes.name_of(op): op for op in Op}
_LINKS = {f"dispatch_{name}": name for name in LINKS}
_LAUNCH, _UNIFIED_MEMORY = "dispatch_launch", "dispatch_unified_memory"
BENCHMARKS = (*_OPS, *_LINKS, _LAUNCH, _UNIFIED_MEMORY)
#: What a transfer costs where none is needed. A fit works on logarithms, so it cannot be zero.
_NO_TRANSFER_NS = 0.001


@dataclass(frozen=True)
class OpCase(CaseTimes):
    """One case of an op, as a request whose inputs are on the CPU. Its times are before any transfer."""

    request: Request


@dataclass
class Timings:
    #: By op, and by set: whether the case is for fitting or for testing.
    points: dict[tuple[Op, str], list[OpCase]] = field(default_factory=dict)
    #: The nanoseconds to move data: by link (upload, download or promotion) and set, and then by the bytes moved.
    links: dict[tuple[str, str], dict[int, float]] = field(default_factory=dict)
    backends: dict[Op, dict[str, Backend]] = field(default_factory=dict)
    #: For each op, the median over its results of half the interval's width divided by the time.
    spread: dict[Op, float] = field(default_factory=dict)
    launch_ns: float | None = None
    #: The same for a caller in C, who launches a GPU's kernels sooner than Python does. None if no GPU was timed.
    from_c: "Timings | None" = None


def timings_of(results: Iterable[Result], gpu: str) -> Timings:
    """Return the median times over runs and machines, for the CPU and the device named ``gpu``.

    The results must come oldest first. A variant's samples from Python are used if it has any, because the variants
    that it competes with were timed from Python. On a GPU, those samples include the launch and the wait. A GPU that
    shares the host's memory is charged for no transfers.
    """
    measured = usable([result for result in results if _is_candidate(result, gpu)])
    launches = [result for result in measured if result.benchmark == _LAUNCH]
    found = _timings([result for result in measured if not (result.benchmark == _LAUNCH and result.role == "peer")])
    for case in case_times(launches, from_python=True).values():
        found.from_c = _timings([_launched_in(case.times[case.best], result) for result in measured])
    return found


def _launched_in(launch_ns: float, result: Result) -> Result:
    """Give a GPU's op the time on the GPU's own clock plus one launch and wait, in place of its time from Python."""
    if result.benchmark not in _OPS or result.clock != "device":
        return result
    return replace(result, python_samples_ns=[time_of(result, from_python=False) + launch_ns])


def _timings(measured: list[Result]) -> Timings:
    found = Timings()
    spreads: defaultdict[Op, list[float]] = defaultdict(list)
    for result in measured:
        assert result.median_ns and result.high_ns and result.low_ns
        if (op := _OPS.get(result.benchmark)) is not None:
            found.backends.setdefault(op, {})[result.variant] = Backend[str(result.backend)]
            spreads[op].append((result.high_ns - result.low_ns) / 2 / result.median_ns)
    cases = case_times(measured, from_python=True).values()
    for case in cases:
        params: dict[str, Any] = case.params
        if (op := _OPS.get(case.benchmark)) is not None:
            point = OpCase(**vars(case), request=shapes.request_of(op, params))
            found.points.setdefault((op, params["set"]), []).append(point)
        elif case.benchmark in _LINKS:
            found.links.setdefault((_LINKS[case.benchmark], params["set"]), {})[params["size"]] = case.times[case.best]
        elif case.benchmark == _LAUNCH:
            found.launch_ns = case.times[case.best]
    if any(case.benchmark == _UNIFIED_MEMORY for case in cases):
        for (link, use), line in found.links.items():
            if link in (UPLOAD, DOWNLOAD):
                found.links[link, use] = dict.fromkeys(line, _NO_TRANSFER_NS)
    found.spread = {op: statistics.median(values) for op, values in spreads.items()}
    return found


def _is_candidate(result: Result, gpu: str) -> bool:
    if result.benchmark not in BENCHMARKS or result.device not in (CPU, gpu):
        return False
    if not (result.backend and result.code_hash):
        return not result.median_ns  # A crash may not say what code it was, and still counts as the newest result.
    # The peers copy from pinned memory, which a request's inputs are not in.
    is_pinned_copy = result.benchmark in _LINKS and result.role == "peer"
    # A GPU variant that takes the host's arrays has its transfers inside its time, and would pay for them twice.
    return not is_pinned_copy and Backend[result.backend].is_gpu == (result.device != CPU)
