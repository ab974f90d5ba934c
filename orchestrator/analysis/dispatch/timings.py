"""Collect the results of the built-in dispatch benchmarks into comparable times, for fitting and scoring."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from kernelfleet.kernels.api import Backend, case_id
from kernelfleet.kernels.dispatch import Op, Request
from kernelfleet.kernels.dispatch.links import DOWNLOAD, LINKS, UPLOAD
from kernelfleet.kernels.suite.dispatch import shapes
from kernelfleet.workers.model.records import CPU, FAILED, Result

_OPS = {shapes.name_of(op): op for op in Op}
_LINKS = {f"dispatch_{name}": name for name in LINKS}
_LAUNCH, _UNIFIED_MEMORY = "dispatch_launch", "dispatch_unified_memory"
BENCHMARKS = (*_OPS, *_LINKS, _LAUNCH, _UNIFIED_MEMORY)
#: What a transfer costs where none is needed. A fit works on logarithms, so it cannot be zero.
_NO_TRANSFER_NS = 0.001


@dataclass(frozen=True)
class Point:
    """One case, with its inputs on the CPU, and each variant's nanoseconds before any transfer."""

    name: str
    request: Request
    times: dict[str, float]


@dataclass
class Timings:
    #: By op, and by set: whether the case is for fitting or for testing.
    points: dict[tuple[Op, str], list[Point]] = field(default_factory=dict)
    #: The nanoseconds to move data: by link (upload, download or promotion) and set, and then by the bytes moved.
    links: dict[tuple[str, str], dict[int, float]] = field(default_factory=dict)
    backends: dict[Op, dict[str, Backend]] = field(default_factory=dict)
    #: For each op, the median over its results of half the interval's width divided by the time.
    spread: dict[Op, float] = field(default_factory=dict)
    launch_ns: float | None = None


def timings_of(results: Iterable[Result], gpu: str) -> Timings:
    """Return the median times over runs and machines, for the CPU and the device named ``gpu``.

    The results must come oldest first. A variant's samples from Python are used if it has any, because the variants
    that it competes with were timed from Python. On a GPU, those samples include the launch and the wait. A GPU that
    shares the host's memory is charged for no transfers.
    """
    found = Timings()
    times: defaultdict[tuple[str, str], defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    spreads: defaultdict[Op, list[float]] = defaultdict(list)
    examples = {}
    for result in _usable(results, gpu):
        assert result.median_ns and result.high_ns and result.low_ns
        # The peers copy from pinned memory, which a request's inputs are not in.
        if result.benchmark in _LINKS and result.role == "peer":
            continue
        time = statistics.median(result.python_samples_ns) if result.python_samples_ns else result.median_ns
        key = result.benchmark, result.key[1]
        times[key][result.variant].append(time)
        examples[key] = result.params
        if (op := _OPS.get(result.benchmark)) is not None:
            found.backends.setdefault(op, {})[result.variant] = Backend[str(result.backend)]
            spreads[op].append((result.high_ns - result.low_ns) / 2 / result.median_ns)
    for key, by_variant in times.items():
        name, params = key[0], examples[key]
        medians = {variant: statistics.median(values) for variant, values in by_variant.items()}
        if name in _OPS:
            point = Point(case_id(name, params), shapes.request_of(_OPS[name], params), medians)
            found.points.setdefault((_OPS[name], params["set"]), []).append(point)
        elif name in _LINKS:
            found.links.setdefault((_LINKS[name], params["set"]), {})[params["size"]] = min(medians.values())
        elif name == _LAUNCH:
            found.launch_ns = min(medians.values())
    if any(name == _UNIFIED_MEMORY for name, _ in times):
        for (link, use), line in found.links.items():
            if link in (UPLOAD, DOWNLOAD):
                found.links[link, use] = dict.fromkeys(line, _NO_TRANSFER_NS)
    found.spread = {op: statistics.median(values) for op, values in spreads.items()}
    return found


def _usable(results: Iterable[Result], gpu: str) -> list[Result]:
    """Return the timed results of each variant's newest code.

    A variant is left out everywhere if that code has ever given a wrong answer, and on one case if its newest result
    there failed.
    """
    results = list(results)
    last_status = {result.key: result.status for result in results}
    ours = [r for r in results if r.benchmark in BENCHMARKS and r.device in (CPU, gpu) and r.backend and r.code_hash]
    newest = {(r.benchmark, r.variant): r for r in ours}

    def is_current(result: Result) -> bool:
        last = newest[result.benchmark, result.variant]
        # A GPU variant that takes the host's arrays has its transfers inside its time, and would pay for them twice.
        device_matches = Backend[str(result.backend)].is_gpu == (result.device != CPU)
        return device_matches and (result.code_hash, result.definition_hash) == (last.code_hash, last.definition_hash)

    current = list(filter(is_current, ours))
    wrong = {(r.benchmark, r.variant) for r in current if r.status == "wrong"}
    return [
        r for r in current if r.median_ns and (r.benchmark, r.variant) not in wrong and last_status[r.key] not in FAILED
    ]
