"""The policies for the built-in ops, and what each picks on shapes that no policy was fitted to."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import TypedDict

from kernelfleet.kernels.dispatch import Backend, FittedPolicy, Op, Request, dispatch
from kernelfleet.kernels.dispatch.links import DOWNLOAD, UPLOAD
from kernelfleet.kernels.dispatch.request import extent, input_bytes, moves
from kernelfleet.kernels.suite.dispatch.shapes import FIT, TEST
from kernelfleet.orchestrator.analysis.dispatch.fitting import fit, fit_links
from kernelfleet.orchestrator.analysis.dispatch.regrets import (
    CasePicks,
    Picked,
    Regrets,
    efficiency,
    regrets_of,
)
from kernelfleet.orchestrator.analysis.dispatch.timings import OpCase, Timings

#: From a request to the name of a variant.
Picker = Callable[[Request], str | None]
#: On any hardware, ggml sends a matmul whose weights are in main memory to the GPU if it has at least this many rows.
#: The ``batch_32`` policy copies that rule.
FIXED_BATCH = 32
#: `Study._offload_batch` tries square weights of this side, with up to this many rows.
_OFFLOADED_SIDE, _LARGEST_BATCH = 4096, 4096


#: The size from which a policy's pick for an op changes.
Crossover = TypedDict("Crossover", {"op": str, "bytes": int, "from": str | None, "to": str | None})


class OpRegrets(Regrets):
    efficiency_by_op: dict[str, float]


class Score(OpRegrets):
    policy: str
    crossovers: list[Crossover]
    #: The batch from which the policy sends a matmul with weights in main memory to the GPU. None if it never does.
    offload_batch: int | None


class OpPicks(CasePicks):
    """One measured case of a built-in op."""

    op: str
    #: ``fit`` if the policy was fitted to this case, or ``test`` if the case is kept for scoring.
    set: str
    bytes: int
    batch: int
    #: Where the inputs are: ``cpu`` or ``gpu``.
    inputs: str
    backend: str
    static: str | None
    static_regret: float


@functools.lru_cache(64)  # The same sizes are tried for every policy on every machine.
def _sweep(op: Op, smallest: float, largest: float) -> list[tuple[int, Request]]:
    """Return sizes that are 9% apart, which is eight to each doubling, and a request of each."""
    steps = range(int(8 * math.log2(smallest)), int(8 * math.log2(largest)) + 1)
    return [(size, Request(op, size)) for size in (round(2 ** (step / 8)) for step in steps)]


class Study:
    """Scores the policies on one machine. With a GPU, each case counts twice: with inputs on the CPU and on the GPU.

    ``static`` follows the built-in fixed rules. ``best_single`` picks one variant for each op, whatever the size.
    ``batch_32`` follows ggml's rule (see `FIXED_BATCH`). ``fitted`` is the table that was fitted to measured times.
    """

    def __init__(self, timings: Timings, fitted: FittedPolicy) -> None:
        self.fitted, self._timings = fitted, timings
        self.has_gpu = {UPLOAD, DOWNLOAD} <= fitted.links.keys()
        self._links = {FIT: fitted.links, TEST: fitted.links | fit_links(timings, TEST)}
        self._ranked = {op: self._rank(op) for op in fitted.ops}
        self.pickers: dict[str, Picker] = {"static": self._static, "best_single": self._single}
        self.pickers |= {"batch_32": self._fixed_batch} if self.has_gpu else {}
        self.pickers["fitted"] = lambda request: dispatch(request, policy=fitted).variant

    @property
    def fitted_for_c(self) -> FittedPolicy:
        return fit(self._timings.from_c, self.fitted.source) if self._timings.from_c else self.fitted

    def points(self, op: Op, use: str) -> Iterator[OpCase]:
        """Yield an op's fit or test cases, with each variant's time including the transfers that it would need."""
        backends, links = self._timings.backends.get(op, {}), self._links[use]
        for point in self._timings.points.get((op, use), []):
            here = point.request
            on_gpu = [replace(here, gpu_bytes=here.total_bytes, cpu_bytes=0)] if self.has_gpu else []
            for request in [here, *on_gpu]:
                times = {}
                for name, ns in point.times.items():
                    if self.has_gpu or not backends[name].is_gpu:
                        sizes = zip(
                            (UPLOAD, DOWNLOAD), moves(request, extent(here)[2], backends[name].is_gpu), strict=True
                        )
                        times[name] = ns + sum(links[link].at(size)[0] for link, size in sizes if size)
                if times:
                    name = f"{point.name} on the GPU" if request.gpu_bytes else point.name
                    yield replace(point, name=name, request=request, times=times)

    def _rank(self, op: Op) -> dict[str, Backend]:
        """Rank an op's variants by how many fit shapes they ran on, and then by their mean time."""
        points = list(self.points(op, FIT))
        logs: dict[str, list[float]] = {}
        for name, ns in (item for point in points for item in point.times.items()):
            logs.setdefault(name, []).append(math.log(ns))
        ranked = sorted(logs, key=lambda name: (-len(logs[name]), sum(logs[name])))
        return {name: self._timings.backends[op][name] for name in ranked}

    def _best_where(self, op: Op, admits: Callable[[Backend], bool]) -> str | None:
        return next((name for name, backend in self._ranked[op].items() if admits(backend)), None)

    def _single(self, request: Request) -> str | None:
        return next(iter(self._ranked[request.op]), None)

    def _static(self, request: Request) -> str | None:
        chosen = dispatch(request, self._ranked[request.op].values()).backend
        return self._best_where(request.op, lambda backend: backend is chosen)

    def _fixed_batch(self, request: Request) -> str | None:
        on_gpu = bool(request.gpu_bytes) or (request.op is Op.MATMUL and extent(request)[1] >= FIXED_BATCH)
        return self._best_where(request.op, lambda backend: backend.is_gpu == on_gpu) or self._single(request)

    def scores(self) -> list[Score]:
        """Score each policy, or none if no test shape was measured."""
        if not self._tests:
            return []
        return [
            {
                "policy": name,
                **self._regrets(pick, self._tests),
                "crossovers": [crossover for op in self.fitted.ops for crossover in self._crossovers(op, pick)],
                "offload_batch": self._offload_batch(pick),
            }
            for name, pick in self.pickers.items()
        ]

    def regrets_of(self, table: FittedPolicy, ops: Collection[Op]) -> OpRegrets | None:
        """Score any machine's table on this machine's test shapes of ``ops``. Return None if there are no such shapes.

        The table may pick only the backends that this machine has. A table that was fitted without a GPU picks as if
        the inputs were on the CPU.
        """

        def pick(request: Request) -> str | None:
            if UPLOAD not in table.links:
                request = replace(request, gpu_bytes=0, cpu_bytes=request.total_bytes)
            return dispatch(request, self._ranked[request.op].values(), table).variant

        tests = {op: points for op, points in self._tests.items() if op in ops}
        return self._regrets(pick, tests) if tests else None

    @functools.cached_property
    def _tests(self) -> dict[Op, list[OpCase]]:
        return {op: points for op in self.fitted.ops if (points := list(self.points(op, TEST)))}

    def _regrets(self, pick: Picker, tests: dict[Op, list[OpCase]]) -> OpRegrets:
        picks = {op.name.lower(): [Picked(one, pick(one.request)) for one in points] for op, points in tests.items()}
        return {**regrets_of(picks), "efficiency_by_op": {op: efficiency(of_op) for op, of_op in picks.items()}}

    def _crossovers(self, op: Op, pick: Picker) -> Iterator[Crossover]:
        """Yield the sizes at which the pick changes, to within 9%, for inputs on the CPU and a batch of one."""
        surface = self.fitted.ops[op]
        sweep = _sweep(op, 2**surface.low, max(surface.largest))
        picks = [(size, pick(request)) for size, request in sweep]
        for (_, before), (size, after) in itertools.pairwise(picks):
            if before != after:
                yield {"op": op.name.lower(), "bytes": size, "from": before, "to": after}

    def _offload_batch(self, pick: Picker) -> int | None:
        """Return the fewest rows from which a policy always sends 4096 × 4096 host-resident weights to the GPU."""
        if not (self.has_gpu and Op.MATMUL in self._ranked):
            return None

        def stays(rows: int) -> bool:
            shape = (rows, _OFFLOADED_SIDE, _OFFLOADED_SIDE)
            name = pick(Request(Op.MATMUL, input_bytes(Op.MATMUL, shape), shape=shape))
            return name is None or not self._timings.backends[Op.MATMUL][name].is_gpu

        batches = [*range(1, 256), *range(256, _LARGEST_BATCH + 1, 16)]
        offloaded = list(itertools.takewhile(lambda rows: not stays(rows), reversed(batches)))
        return offloaded[-1] if offloaded else None

    def choices(self) -> list[OpPicks]:
        return [
            self._choice(op, use, point)
            for op in self.fitted.ops
            for use in (FIT, TEST)
            for point in self.points(op, use)
        ]

    def _choice(self, op: Op, use: str, point: OpCase) -> OpPicks:
        policies = ("static", "fitted", "best_single")
        static, fitted, single = (Picked(point, self.pickers[name](point.request)) for name in policies)
        size, batch, _ = extent(point.request)
        return OpPicks(
            op=op.name.lower(),
            case=point.name,
            set=use,
            bytes=size,
            batch=batch,
            inputs="gpu" if point.request.gpu_bytes else "cpu",
            best=point.best,
            backend=self._timings.backends[op][point.best].name,
            best_ns=point.times[point.best],
            tied_with=point.ties,
            static=static.pick,
            static_regret=static.regret,
            fitted=fitted.pick,
            fitted_regret=fitted.regret,
            best_single=single.pick,
            best_single_regret=single.regret,
        )
