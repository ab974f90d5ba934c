"""Fit a policy's tables to measured times: smooth them, then interpolate log-log along size and batch."""

import bisect
import math
from collections.abc import Mapping
from typing import Any

from kernelfleet.kernels.api import Backend
from kernelfleet.kernels.dispatch import FittedPolicy
from kernelfleet.kernels.dispatch.request import extent
from kernelfleet.kernels.dispatch.surface import GAP, TIE, Surface
from kernelfleet.kernels.suite.dispatch.shapes import FIT
from kernelfleet.orchestrator.analysis.dispatch.smoothing import Lines, smoothed
from kernelfleet.orchestrator.analysis.dispatch.timings import Timings

#: Fewer sizes than this cannot show a crossover.
FEWEST_SIZES = 3
#: Each variant's time at each measured value of one axis.
Line = Mapping[int, Mapping[str, float]]


def fit(timings: Timings, source: dict[str, Any]) -> FittedPolicy:
    """Fit a policy to the cases marked for fitting, leaving the test cases out. An op with too few is omitted."""
    ops = {}
    for (op, use), points in sorted(timings.points.items()):
        lines: Lines = {}
        for point in points:
            size, batch, _ = extent(point.request)
            lines.setdefault(batch, {})[size] = point.times
        if use == FIT and max(map(len, lines.values())) >= FEWEST_SIZES:
            measured = {name: timings.backends[op][name] for point in points for name in point.times}
            ops[op] = _surface(smoothed(lines), measured, round(max(TIE, 1 + timings.spread[op]), 3))
    return FittedPolicy(ops, fit_links(timings, FIT), timings.launch_ns, source)


def fit_links(timings: Timings, use: str) -> dict[str, Surface]:
    """Fit the time of each link, which is a way of moving data: upload, download or promotion.

    ``use`` names the set of cases to fit to, `FIT` or ``TEST``.
    """
    return {
        name: _surface({1: {size: {name: ns} for size, ns in line.items()}}, {name: Backend.CPU_SCALAR}, TIE)
        for (name, its_use), line in timings.links.items()
        if its_use == use and len(line) >= FEWEST_SIZES
    }


def _surface(lines: Mapping[int, Line], backends: Mapping[str, Backend], tie: float) -> Surface:
    """Resample measured times onto a grid of powers of two, in batch and in size."""
    names = sorted(backends, key=lambda name: (backends[name], name))
    smallest, largest = min(map(min, lines.values())), max(map(max, lines.values()))
    low, high = smallest.bit_length() - 1, (largest - 1).bit_length()
    batches = [1 << row for row in range((max(lines) - 1).bit_length() + 1)]
    columns = [{batch: _along(line, 1 << at) for batch, line in lines.items()} for at in range(low, high + 1)]
    nodes = ([_along(column, batch) for column in columns] for batch in batches)
    ns = tuple(tuple(tuple(float(f"{node.get(name, GAP):.5g}") for name in names) for node in row) for row in nodes)

    def reach(batch: int) -> int:
        """Return the largest size that was measured at both of the batches around this one."""
        around = max((b for b in lines if b <= batch), default=0), min((b for b in lines if b >= batch), default=0)
        return min(max(lines.get(one, [0])) for one in around)

    return Surface(
        tuple(names), tuple(map(backends.__getitem__, names)), ns, low, smallest, tuple(map(reach, batches)), tie
    )


def _along(line: Line, at: int) -> Mapping[str, float]:
    """Interpolate the times at ``at``, for the variants that were measured on both sides of it.

    Beyond the last point, a time is a fixed overhead plus a part that grows in proportion.
    """
    knots = sorted(line)
    if at >= knots[-1]:
        last, first = line[knots[-1]], line[knots[0]] if len(knots) > 1 else {}
        # The smallest case's time stands for the overhead. On a GPU, that is most of what a small case takes.
        fixed = {name: min(ns, first.get(name, 0)) for name, ns in last.items()}
        return {name: fixed[name] + (ns - fixed[name]) * at / knots[-1] for name, ns in last.items()}
    if at <= knots[0] or at in line:
        return line[max(at, knots[0])]
    after = bisect.bisect(knots, at)
    below, above = line[knots[after - 1]], line[knots[after]]
    share = math.log(at / knots[after - 1]) / math.log(knots[after] / knots[after - 1])
    return {name: ns * (above[name] / ns) ** share for name, ns in below.items() if name in above}
