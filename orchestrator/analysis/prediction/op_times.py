"""The time of any of a model's operations, interpolated from the cases that ``run llm`` measured."""

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from kernelfleet.kernels.models.steps import STEP_TOKENS, Attention, Operation, Product, SmallOp, mean_keys
from kernelfleet.kernels.suite.llm import shapes
from kernelfleet.orchestrator.model.results import Record

#: ggml computes attention in tiles from this many queries, and one query at a time below it.
_TILED_QUERIES = 64


class NotMeasured(Exception):
    """Its text names the cases that are lacking."""


def along(points: Mapping[float, float], x: float) -> float:
    """Interpolate a time along one size.

    Beyond the points, the nearest line goes on. But a time never falls as the size grows, or grows faster than it.
    """
    sizes = sorted(points)
    after = min(max(1, bisect.bisect(sizes, x)), len(sizes) - 1)
    low, high = sizes[after - 1], sizes[after]
    nearest = min(max(x, sizes[0]), sizes[-1])
    proportional = points[nearest] * x / nearest if nearest in points else 0
    if low == high:
        return proportional
    on_line = points[low] + (points[high] - points[low]) * (x - low) / (high - low)
    return on_line if x == nearest else sorted((points[nearest], on_line, proportional))[1]


class OpTimes:
    """One machine's results at one thread count. Every time is in nanoseconds, and includes the node's barrier."""

    def __init__(self, results: Iterable[Record]) -> None:
        self._by_name: defaultdict[tuple[str, object], list[Record]] = defaultdict(list)
        for result in results:
            self._by_name[result.benchmark, result.params.get("kind") or result.params.get("op")].append(result)
        self._known: dict[Operation, tuple[float, dict[int, Record]]] = {}
        #: The results that have been read for the op in hand, by their ids.
        self._used: dict[int, Record] = {}
        graphs = {result.params["nodes"]: result.time_ns for result in self._by_name[shapes.NODES, None]}
        if len(graphs) < len(shapes.GRAPHS):
            raise NotMeasured(shapes.NODES)
        self.node_ns = max(0.0, (graphs[max(graphs)] - graphs[1]) / (max(graphs) - 1))
        #: What starting a graph costs.
        self._launch_ns = max(0.0, graphs[1] - self.node_ns)

    def of(self, op: Operation) -> float:
        """Raise `NotMeasured` if a case that is needed has no time."""
        if op not in self._known:
            self._used = {}
            match op:
                case Product():
                    time = self._experts(op) if op.experts else self._product(op.kind, op.t, op.k, op.n)
                case Attention():
                    time = self._attention(op)
                case SmallOp():
                    time = self._small(op)
            self._known[op] = time, self._used
        return self._known[op][0]

    def results_behind(self, ops: Iterable[Operation]) -> list[Record]:
        """Return the results that the times of some ops rest on, once `of` has given them."""
        return list({key: result for op in ops for key, result in self._known[op][1].items()}.values())

    def memory_bytes_per_ns(self) -> float:
        """Return the rate at which the faster weight types are read from memory. The very best may be luck."""
        kinds = [str(kind) for benchmark, kind in self._by_name if benchmark == shapes.PRODUCT]
        cases = (case for kind in kinds for case in self._cases(shapes.PRODUCT, kind, 0, t=1))
        rates = sorted(Product(**params).bytes / time for params, time in cases)
        return rates[len(rates) * 4 // 5] if rates else math.inf

    def _cases(self, benchmark: str, name: str | None, least: int, **wanted: Any) -> list[tuple[dict[str, Any], float]]:
        """Return each case that has the ``wanted`` parameters, with the median time of one node over its takes."""
        takes = defaultdict(list)
        for result in self._by_name.get((benchmark, name), ()):
            if wanted.items() <= result.params.items():
                case = frozenset(item for item in result.params.items() if item[0] != "take")
                takes[case].append(max(result.time_ns - self._launch_ns, result.time_ns / 2) / (result.items or 1))
                self._used[id(result)] = result
        if len(takes) < least:
            raise NotMeasured(f"{benchmark} for {name}" if name else benchmark)
        return [(dict(case), statistics.median(times)) for case, times in takes.items()]

    def _surface(self, cases: Iterable[tuple[dict[str, Any], float]], **sizes: float) -> float:
        """Interpolate along the first of two sizes, and then along the second."""
        (first, x), (second, y) = sizes.items()
        lines: defaultdict[float, dict[float, float]] = defaultdict(dict)
        for params, time in cases:
            lines[params[second]][params[first]] = time
        return along({place: along(line, x) for place, line in lines.items()}, y)

    def _product(self, kind: str, t: float, k: int, n: int) -> float:
        """The ends, one token and a whole step, are measured at many shapes, and what lies between at one."""

        def at_end(tokens: int, k: int, n: int) -> float:
            return self._surface(self._cases(shapes.PRODUCT, kind, 6, t=tokens), n=n, k=k)

        if t in (1, STEP_TOKENS):
            return at_end(int(t), k, n)
        middle = {"k": shapes.MIDDLE_K, "n": shapes.MIDDLE_N}
        curve = {params["t"]: time for params, time in self._cases(shapes.PRODUCT, kind, 4, **middle)}
        curve[1] = at_end(1, **middle)
        share = math.log(t) / math.log(STEP_TOKENS)
        for_one, for_step = (at_end(end, k, n) / at_end(end, **middle) for end in (1, STEP_TOKENS))
        return float(along(curve, t) * for_one ** (1 - share) * for_step**share)

    def _experts(self, op: Product) -> float:
        """Each expert is a product with its share of the rows. They are measured at one shape, and scaled from it."""
        cases = self._cases(shapes.EXPERTS, op.kind, 4)
        measured = [(Product(**params), time) for params, time in cases]
        curve = {one.t * one.used / one.matrices: time / one.matrices for one, time in measured}
        rows, (like, _) = op.t * op.used / op.matrices, measured[0]
        if op.t == 1:  # The experts are read one after another, as the rows of one matrix are.
            scale = self._product(op.kind, 1, op.k, op.used * op.n) / self._product(op.kind, 1, like.k, 4 * like.n)
            return 4 * along(curve, 1) * scale
        scale = self._product(op.kind, rows, op.k, op.n) / self._product(op.kind, rows, like.k, like.n)
        return op.matrices * along(curve, rows) * scale

    def _attention(self, op: Attention) -> float:
        if op.t == 1:
            for_a_head = self._decoding(op)
        elif op.t < _TILED_QUERIES:
            first_keys = mean_keys(shapes.FEW_QUERIES, 0)
            further = self._decoding(op) - self._decoding(op._replace(keys=first_keys))
            for_a_head = op.t * (self._per_query(op._replace(keys=first_keys), t=shapes.FEW_QUERIES) + further)
        else:
            for_a_head = op.t * self._per_query(op, t=STEP_TOKENS)
        if op.is_capped:
            [(params, time)] = self._cases(
                shapes.ATTENTION, None, 1, t=1 if op.t < _TILED_QUERIES else STEP_TOKENS, capped=True
            )
            [(_, plain)] = self._cases(shapes.ATTENTION, None, 1, **params | {"capped": False})
            scores = params["t"] * mean_keys(params["t"], params["depth"]) * params["kv_heads"] * params["group"]
            for_a_head += op.t * op.keys * max(0.0, time - plain) / scores
        return op.heads * for_a_head

    def _per_query(self, op: Attention, **wanted: Any) -> float:
        """Return the time for one query of one head."""
        if op.width in shapes.HEAD_WIDTHS:
            wanted["width"] = op.width
        least = (1 if wanted["t"] == shapes.FEW_QUERIES else 2) * (1 if "width" in wanted else len(shapes.HEAD_WIDTHS))
        cases = [
            (
                params | {"keys": mean_keys(params["t"], params["depth"])},
                time / params["t"] / params["kv_heads"] / params["group"],
            )
            for params, time in self._cases(shapes.ATTENTION, None, least, capped=False, **wanted)
        ]
        return self._surface(cases, keys=op.keys, width=op.width)

    def _decoding(self, op: Attention) -> float:
        """How heads share the cache decides how much of it comes from memory, so the nearest sharings count most."""
        group, total, weights = op.heads / op.kv_heads, 0.0, 0.0
        for kv_heads, its_group in shapes.SHARINGS:
            weight = (0.01 + math.log(kv_heads / op.kv_heads) ** 2 + 2 * math.log(its_group / group) ** 2) ** -2
            total += weight * self._per_query(op, t=1, kv_heads=kv_heads, group=its_group)
            weights += weight
        return total / weights

    def _small(self, op: SmallOp) -> float:
        return self._surface(self._cases(shapes.SMALL_OP, op.name, 4), width=op.width, t=op.t)
