"""Predict a test's time as the sum of its operations' times, and say where that time goes."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypedDict

from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.models.steps import Attention, Counts, Operation, Product, SmallOp, mean_keys
from kernelfleet.orchestrator.analysis.prediction.op_times import NotMeasured, OpTimes
from kernelfleet.orchestrator.model.results import Record

#: The benchmarks whose variants could take the place of ggml's code, by the start of their names.
PRODUCTS, ATTENTION = "matmul_", "model_attention"
#: How far the sum may be from llama-bench on a steady host, on the log scale. docs/figures.md has the errors.
_METHOD_REACH = 0.15
#: In a model, each op finds less of its code and its input in the caches than it does when it is repeated.
_AMONG_OTHERS = 1.04
#: An op is bound by memory if it reads at this share of the rate that the faster products reach.
_NEAR_MEMORY = 0.75
#: A stored case stands for an op if their numbers of tokens are within this factor.
_MOST_TOKENS_APART = 4


class OpShare(TypedDict):
    """One kind of operation in a test."""

    op: str
    #: Its weight type and its shape.
    shape: str
    #: How often the whole test computes it.
    count: int
    share: float
    bound_by: Literal["memory", "arithmetic", "overhead"]
    #: The fastest stored variant, if that is faster than ggml, and its estimated speed-up on this op.
    faster_variant: str | None
    estimated_speedup: float | None


class OpSum(NamedTuple):
    ns: float
    #: How far the truth may lie from that, on the log scale.
    reach: float
    results: list[Record]


def summed(times: OpTimes, counts: Counts) -> OpSum:
    """Raise `NotMeasured` if some operation has no time."""
    total = sum(count * times.of(op) for (_, op), count in counts.items())
    used = times.results_behind(op for _, op in counts)
    return OpSum(_AMONG_OTHERS * total, math.hypot(_METHOD_REACH, _unsteadiness(used)), used)


def _unsteadiness(results: Iterable[Record]) -> float:
    """Return how far a case's takes typically lie apart, on the log scale."""
    takes = defaultdict(list)
    for result in results:
        takes[case_id(result.benchmark, result.params | {"take": 0})].append(math.log(result.time_ns))
    return statistics.fmean([max(logs) - min(logs) for logs in takes.values() if len(logs) > 1] or [0])


def shares(times: OpTimes, counts: Counts, kernels: Sequence[Record]) -> list[OpShare]:
    """Split a test's time by operation, the longest first. ``kernels`` are other results at the same thread count."""
    groups: defaultdict[tuple[str, str], list[tuple[Operation, float]]] = defaultdict(list)
    for (role, op), count in counts.items():
        groups[role, _shape_of(op)].append((op, count))
    total, memory_rate = sum(count * times.of(op) for (_, op), count in counts.items()), times.memory_bytes_per_ns()
    rows = []
    for (role, shape), members in groups.items():
        ns, count = sum(count * times.of(op) for op, count in members), sum(count for _, count in members)
        is_reading = sum(count * op.bytes for op, count in members) / ns > _NEAR_MEMORY * memory_rate
        longest, _ = max(members, key=lambda member: member[1] * times.of(member[0]))
        variant, speedup = _faster_variant(times, longest, kernels)
        row = OpShare(
            op=role,
            shape=shape,
            count=round(count),
            share=ns / total,
            bound_by="memory" if is_reading else "overhead" if 2 * count * times.node_ns > ns else "arithmetic",
            faster_variant=variant,
            estimated_speedup=speedup,
        )
        rows.append(row)
    return sorted(rows, key=lambda row: -row["share"])


def speedup_of_all(rows: Iterable[OpShare]) -> float:
    """Return how much faster the test would be with each op's fastest variant."""
    return 1 / sum(row["share"] / (row["estimated_speedup"] or 1) for row in rows)


def _shape_of(op: Operation) -> str:
    match op:
        case Product():
            return f"{op.kind} {op.n}×{op.k}" + (f", {op.used} of {op.experts}" if op.experts else "")
        case Attention():
            return f"{op.heads} heads of {op.width}, {op.kv_heads} cached"
        case SmallOp():
            return ""


def _faster_variant(times: OpTimes, op: Operation, kernels: Sequence[Record]) -> tuple[str | None, float | None]:
    """Compare the stored case that is most like an op with ggml's time for that very case."""
    alike = [
        (like, result) for result in kernels if (like := _operation_of(result)) and _may_stand_for(like, op, result)
    ]
    if not alike:
        return None, None
    like, result = min(
        alike,
        key=lambda pair: (abs(math.log(pair[0].t / op.t)), abs(math.log(pair[0].flops / op.flops)), pair[1].time_ns),
    )
    try:
        speedup = times.of(like) / result.time_ns
    except NotMeasured:
        return None, None
    return (result.id, speedup) if speedup > 1 and not result.variant.startswith("ggml") else (None, None)


def _operation_of(result: Record) -> Operation | None:
    params = result.params
    if result.benchmark.startswith(PRODUCTS) and params.keys() == {"t", "k", "n", "data"}:
        return Product(result.benchmark.removeprefix(PRODUCTS).upper(), params["t"], params["k"], params["n"])
    if result.benchmark == ATTENTION and params.get("causal") and params.get("cache") == "f16":
        keys = mean_keys(params["queries"], params["keys"] - params["queries"])
        return Attention(params["queries"], keys, params["heads"], params["kv_heads"], params["dim"])
    return None


def _may_stand_for(like: Operation, op: Operation, result: Record) -> bool:
    if isinstance(like, Product) and isinstance(op, Product):
        is_same_op = like.kind == op.kind and not op.experts
    else:
        is_same_op = isinstance(like, Attention) and isinstance(op, Attention) and not op.is_capped
    if op.t == 1:  # A kernel that was timed in the cache says nothing of decoding.
        return is_same_op and like.t == 1 and bool(result.cold)
    return is_same_op and like.t > 1 and abs(math.log(like.t / op.t)) <= math.log(_MOST_TOKENS_APART)
