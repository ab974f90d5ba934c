"""Find the hosts that are slower than their twins, which are the other machines with the same hardware.

A *kernel* here is one variant of one case on one device.
"""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from kernelfleet.orchestrator.analysis.processors import processor_of
from kernelfleet.orchestrator.analysis.series_changes import Differences, differences
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.workers.model.records import CPU, Machine

FEWEST_TWINS = 3
_MOST_TWINS_NAMED = 12
#: By default, a kernel is slow on a host when it takes this much longer than on the twins.
SLOWER_BY = 0.15
#: It must also be `_DEVIATIONS` standard deviations above the twins' median. The deviation is given a floor.
_DEVIATIONS, _LEAST_DEVIATION = 4.0, 0.02
#: One slow result among hundreds is chance. A host is sick if `_SICK_SHARE` of its kernels with one bottleneck are
#: slow, or if any one kernel takes `_BLATANT_RATIO` times as long as on the twins.
_SICK_SHARE, _BLATANT_RATIO = 0.25, 1.75
_IN_CACHE_BYTES = 1 << 20
_BEYOND_CACHE_BYTES = 16 << 20
_COMPUTE_FLOPS_PER_BYTE = 8


class SlowKernel(TypedDict):
    id: str
    device: str
    median_ns: float
    measured_at: str
    twins_ns: float
    ratio: float
    #: Whether other work on the host, and not its hardware, seems to be the cause.
    busy: bool
    bound_by: str
    branch: str | None
    run: int
    #: The time of each twin that it was compared with, or of `_MOST_TWINS_NAMED` from the fastest to the slowest.
    twins: dict[str, float]


class FailingVariant(TypedDict):
    id: str
    device: str
    branch: str | None
    #: The status and reason of its newest result.
    reason: str
    since: str


class SickHost(TypedDict):
    """A host that is slow, or has failing variants, or both. One that is not slow has no ratio."""

    machine: str
    hardware_class: str
    twins: int
    #: True if its hardware is unknown, so that the other hosts may not really be identical to it.
    twins_assumed: bool
    #: ``busy``, ``failing``, or else what limits its slow kernels: ``compute``, ``memory``, a GPU, or ``unknown``.
    trouble: str
    #: The median, over its slow kernels, of its time divided by the twins'.
    ratio: float | None
    #: How many kernels are slow on it, and how many were compared with its twins'.
    slow: int
    judged: int
    kernels: list[SlowKernel]
    #: Each fact in which it differs from most of its twins, as ``[the twins' value, this host's]``.
    environment: Differences
    failing: list[FailingVariant]


@dataclass(frozen=True)
class TwinsReport:
    sick: list[SickHost]
    #: The hosts that had enough twins to be judged.
    judged: set[str]
    #: The names in each group of twins. There are several only if the hardware is unknown.
    groups: list[list[str]]


def check_twins(
    latest: Iterable[Record], twins: Sequence[Machine], threshold: float = SLOWER_BY, are_assumed: bool = False
) -> TwinsReport:
    """Compare the machines of one hardware class, each by its latest results.

    ``are_assumed`` says that their hardware is unknown, and only the user's word makes them twins.
    """
    kernels = _same_code(latest, {machine.name: machine.hardware.class_key for machine in twins})
    by_name = {machine.name: machine for machine in twins}
    groups = [sorted(by_name)]
    if are_assumed:
        groups = _grouped_by_speed(kernels, threshold) or groups
    sick = []
    judged = set[str]()
    for group in groups:
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        slow: defaultdict[str, list[SlowKernel]] = defaultdict(list)
        for kernel in kernels:
            rows = [kernel[name] for name in group if name in kernel]
            if len(rows) >= FEWEST_TWINS:
                bound_by = _bound_by(rows[0], twins[0])
                for row in rows:
                    counts[row.machine][bound_by] += 1
                for name, found in _slow_among(rows, bound_by, threshold):
                    slow[name].append(found)
        judged |= counts.keys()
        for name, slow_kernels in slow.items():
            if trouble := _likely_trouble(slow_kernels, counts[name]):
                others = [by_name[other] for other in group if other != name]
                host = describe_host(by_name[name], others, trouble, slow_kernels, counts[name].total())
                host["twins_assumed"] = are_assumed
                sick.append(host)
    return TwinsReport(sick, judged, groups)


def _same_code(latest: Iterable[Record], class_keys: Mapping[str, str]) -> list[dict[str, Record]]:
    """Group results that ran the same code in the same way, keeping each machine's newest on any branch."""
    groups: defaultdict[tuple[str | int | None, ...], dict[str, Record]] = defaultdict(dict)
    for row in sorted(latest, key=lambda row: row.age):
        if row.hardware_class == class_keys[row.machine]:
            code = (row.project, row.id, row.device, row.definition_hash, row.code_hash, row.threads, row.clock)
            groups[code][row.machine] = row
    return [group for group in groups.values() if len(group) >= FEWEST_TWINS]


def _grouped_by_speed(kernels: Sequence[Mapping[str, Record]], threshold: float) -> list[list[str]]:
    """Split hosts of unknown hardware into groups of similar speed, each with at least `FEWEST_TWINS` if possible.

    Several hosts that are equally slow are more likely another model than all sick in the same way.
    """
    slowness = defaultdict(list)
    for kernel in kernels:
        typical = statistics.median_low(row.time_ns for row in kernel.values())
        for name, row in kernel.items():
            slowness[name].append(math.log(row.time_ns / typical))
    ordered = sorted((statistics.fmean(logs), name) for name, logs in slowness.items())
    clusters = [[name] for _, name in ordered[:1]]
    for (previous, _), (level, name) in itertools.pairwise(ordered):
        if level - previous > math.log1p(threshold):
            clusters.append([])
        clusters[-1].append(name)
    groups: list[list[str]] = []
    for cluster in clusters:  # A cluster that is too small to be a group is judged with the faster one before it.
        if groups and (len(cluster) < FEWEST_TWINS or len(groups[-1]) < FEWEST_TWINS):
            groups[-1] += cluster
        else:
            groups.append(cluster)
    return [sorted(group) for group in groups]


def _slow_among(rows: Sequence[Record], bound_by: str, threshold: float) -> Iterator[tuple[str, SlowKernel]]:
    """Yield the hosts on which a kernel is slow. A host is left out of the median and spread that it is judged by."""
    logs = np.log([row.time_ns for row in rows])
    order = np.argsort(logs)[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_TWINS_NAMED)).round().astype(int)]
    spread = [rows[index] for index in order]
    least = math.log1p(threshold)
    low_median = np.sort(logs)[(len(logs) - 2) // 2]
    for index in np.flatnonzero(logs - low_median > least).tolist():
        row, others = rows[index], np.delete(logs, index)
        centre = float(np.median(others))
        # 1.4826 turns a median absolute deviation into a standard deviation.
        deviation = max(min(_LEAST_DEVIATION, least / _DEVIATIONS), 1.4826 * float(np.median(abs(others - centre))))
        excess = float(logs[index]) - centre
        if excess <= max(least, _DEVIATIONS * deviation):
            continue
        # A busy host is as fast as its twins whenever it is left alone. A sick one never is.
        bests = [other.best_ns for other in rows if other is not row and other.best_ns]
        is_fast_at_best = row.best_ns and bests and math.log(row.best_ns / statistics.median(bests)) < excess / 3
        yield (
            row.machine,
            SlowKernel(
                id=row.id,
                device=row.device,
                median_ns=row.time_ns,
                measured_at=row.measured_at,
                twins_ns=math.exp(centre),
                ratio=math.exp(excess),
                busy=bool(row.noise or is_fast_at_best),
                bound_by=bound_by,
                branch=row.branch,
                run=row.run,
                twins={other.machine: other.time_ns for other in spread if other is not row},
            ),
        )


def _bound_by(row: Record, machine: Machine) -> str:
    """Guess what limits a kernel: ``compute``, ``memory``, its GPU, or ``unknown``."""
    if processor_of(row, machine).is_gpu:
        return "gpu" if row.device == CPU else row.device
    if (row.flops or 0) > _COMPUTE_FLOPS_PER_BYTE * (row.bytes or 0):
        return "compute"
    size = row.footprint_bytes or row.bytes or 0
    if row.cold or size >= _BEYOND_CACHE_BYTES:
        return "memory"
    return "compute" if 0 < size <= _IN_CACHE_BYTES else "unknown"


def _likely_trouble(slow: Sequence[SlowKernel], judged: Counter[str]) -> str | None:
    """Name what is wrong with a host, or return None if so few of its kernels are slow that it could be chance."""
    counts = Counter(kernel["bound_by"] for kernel in slow)
    fewest = 1 if judged.total() <= 4 else 2
    kinds = {kind for kind, count in counts.items() if count >= max(fewest, _SICK_SHARE * judged[kind])}
    if not kinds:
        kinds = {kernel["bound_by"] for kernel in slow if kernel["ratio"] >= _BLATANT_RATIO and not kernel["busy"]}
    if not kinds:
        return None
    if 2 * sum(kernel["busy"] for kernel in slow) > len(slow):
        return "busy"
    return " and ".join(sorted(kinds - {"unknown"})) or "unknown"


def describe_host(
    machine: Machine, twins: Sequence[Machine], trouble: str, slow: Sequence[SlowKernel] = (), judged: int = 0
) -> SickHost:
    facts = {name for twin in twins for name in twin.environment}
    usual = {name: Counter(twin.environment.get(name) for twin in twins).most_common(1)[0][0] for name in facts}
    return SickHost(
        machine=machine.name,
        hardware_class=machine.hardware.class_key,
        twins=len(twins),
        twins_assumed=False,
        trouble=trouble,
        ratio=statistics.median(kernel["ratio"] for kernel in slow) if slow else None,
        slow=len(slow),
        judged=judged,
        kernels=sorted(slow, key=lambda kernel: -kernel["ratio"]),
        environment=differences(usual, machine.environment) if twins else {},
        failing=[],
    )
