"""Made-up results of `run llm`, from a machine whose every cost is known."""

from dataclasses import replace

from kernelfleet.kernels.models.steps import Attention, Product, SmallOp, mean_keys
from kernelfleet.kernels.suite.llm import shapes
from support.fixtures import machine, store, timed

NODE_NS, LAUNCH_NS, BYTES_PER_NS, FLOPS_PER_NS = 500, 3000, 10, 100


def true_ns(op, threads=1):
    """Reading and arithmetic add up, and both are shared among the threads."""
    if isinstance(op, Attention):
        return NODE_NS + op.flops / 10 / threads
    return NODE_NS + (op.bytes / BYTES_PER_NS + op.flops / (1 if isinstance(op, SmallOp) else FLOPS_PER_NS)) / threads


def _cases(kinds):
    for name, cases in ((shapes.PRODUCT, shapes.PRODUCTS), (shapes.EXPERTS, shapes.EXPERT_PRODUCTS)):
        for case in (case for case in cases if case["kind"] in kinds):
            yield name, case, Product(**{key: value for key, value in case.items() if key != "take"})
    for case in shapes.ATTENTIONS:
        keys, heads = mean_keys(case["t"], case["depth"]), case["kv_heads"] * case["group"]
        yield shapes.ATTENTION, case, Attention(case["t"], keys, heads, case["kv_heads"], case["width"])
    for case in shapes.SMALL:
        yield shapes.SMALL_OP, case, SmallOp(case["op"], case["t"], case["width"])


def store_suite(
    database, name="m", threads=(1, 4), kinds=("Q4_K", "Q6_K", "F32"), build="1", slower=lambda case: 1, **facts
):
    results = []
    for count in threads:
        times = [(benchmark, case, 4, true_ns(op, count) * slower(case)) for benchmark, case, op in _cases(kinds)]
        times += [(shapes.NODES, case, case["nodes"], NODE_NS) for case in shapes.GRAPHS]
        for benchmark, case, nodes, ns in times:
            result = timed(
                f"threads{count}", [LAUNCH_NS + nodes * ns] * 6, name, threads=count, items=nodes, role="peer"
            )
            results.append(replace(result, benchmark=benchmark, params=case))
    return store(database, results, [replace(machine(name, **facts), environment={"ggml": build})])
