"""The cases that ``run llm`` measures, and how much work one call of each does. ``predict`` reads this too.

A call computes one graph, which repeats its operation several times if that is short, as a model's graph has many.
"""

from kernelfleet.kernels.api import Params, grid
from kernelfleet.kernels.models.steps import STEP_TOKENS

PRODUCT, EXPERTS, ATTENTION, SMALL_OP, NODES = BENCHMARK_NAMES = (
    "llm_product",
    "llm_experts",
    "llm_attention",
    "llm_small_op",
    "llm_nodes",
)
WEIGHT_KINDS = (
    *("Q4_K", "Q6_K", "Q5_K", "Q3_K", "Q2_K", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "IQ4_XS"),
    *("IQ3_S", "IQ3_XXS", "MXFP4", "F16", "BF16", "F32"),
)
SMALL_OPS = ("norm", "add", "rope", "store", "swiglu", "geglu", "swiglu_oai", "tanh", "route")
#: The shape at which products are measured for the numbers of tokens between one and a whole step.
MIDDLE_K, MIDDLE_N = 2048, 1024
#: The heads of a KV cache, each with the number of query heads that share it, at which decoding is measured.
SHARINGS = ((1, 8), (2, 8), (4, 4), (8, 4), (8, 1), (32, 1))
#: A case is left out for a thread count at which each thread would have more work than this in a node.
MOST_FLOPS_A_THREAD = 5.5e9
HEAD_WIDTHS, FEW_QUERIES = (64, 128, 256), 16


#: The cases that carry most of a prediction are measured this often, far apart in the run, and their median is used.
#: A neighbour on a shared host can halve the speed for seconds on end. The parameter ``take`` numbers the repeats.
_TAKES = 3


def _in_takes(main: list[Params], others: list[Params]) -> list[Params]:
    """Return every take of the main cases. The others are measured once, a share of them after each take."""
    cases = []
    for take in range(_TAKES):
        cases += [case | {"take": take + 1} for case in main]
        cases += [case | {"take": 1} for case in others[take::_TAKES]]
    return cases


def _of_each_kind(cases: list[Params]) -> list[Params]:
    return [{"kind": kind} | case for case in cases for kind in WEIGHT_KINDS]


def _decoding(depth: int) -> list[Params]:
    return [
        case
        for kv_heads, group in SHARINGS
        for case in grid(t=1, depth=depth, width=HEAD_WIDTHS, kv_heads=kv_heads, group=group, capped=False)
    ]


PRODUCTS = _in_takes(
    _of_each_kind(
        grid(t=1, k=[512, 2048, 8192], n=2048)
        + grid(t=STEP_TOKENS, k=[512, 2048], n=1024)
        + grid(t=STEP_TOKENS, k=8192, n=[512, 4096])
    ),
    _of_each_kind(
        grid(t=1, k=[512, 2048, 8192], n=128)
        + grid(t=[4, 16, 64], k=MIDDLE_K, n=MIDDLE_N)
        + grid(t=STEP_TOKENS, k=[512, 2048, 8192], n=128)
    ),
)
EXPERT_PRODUCTS = _in_takes(
    _of_each_kind(grid(t=1, k=1024, n=1024, experts=4, used=4) + grid(t=256, k=1024, n=1024, experts=8, used=2)),
    _of_each_kind(grid(t=[16, 64], k=1024, n=1024, experts=8, used=2)),
)
ATTENTIONS = _in_takes(
    _decoding(4095)
    + grid(t=STEP_TOKENS, depth=[0, 1024], width=HEAD_WIDTHS, kv_heads=8, group=1, capped=False)
    + grid(t=STEP_TOKENS, depth=0, width=128, kv_heads=8, group=1, capped=True),
    _decoding(63)
    + grid(t=1, depth=4095, width=128, kv_heads=1, group=8, capped=True)
    + grid(t=FEW_QUERIES, depth=0, width=HEAD_WIDTHS, kv_heads=8, group=4, capped=False),
)
SMALL = [
    *grid(op=[name for name in SMALL_OPS if name != "route"], t=[1, STEP_TOKENS], width=[512, 4096]),
    *grid(op="route", t=[1, STEP_TOKENS], width=[8, 128]),
]
GRAPHS = grid(nodes=[1, 256])


def product_nodes(t: int, k: int, n: int, used: int = 1) -> int:
    return max(1, min(32, (1 << 24) // (t * k * n * used)))


def attention_nodes(t: int, depth: int, width: int, kv_heads: int, group: int) -> int:
    return max(1, min(32, (1 << 23) // (t * (depth + t) * width * kv_heads * group)))


def small_nodes(t: int) -> int:
    return 32 if t == 1 else 2
