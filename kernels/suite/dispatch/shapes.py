"""List the shapes at which each of the dispatcher's operations, or ops, is measured.

A dispatch policy is fitted to the times of the ``fit`` shapes, which are a grid of powers of two. It is scored on the
``test`` shapes, which lie between those and have the widths of real models.
"""

import math

from kernelfleet.kernels.api import Params
from kernelfleet.kernels.dispatch.request import AXES, Op, Request, input_bytes
from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_BYTES, BLOCK_WEIGHTS
from kernelfleet.kernels.suite.transformer.formulas import HEAD

FIT, TEST = "fit", "test"
KIB = 1024
#: The sizes, in KiB, of the ``fit`` shapes of every op but matmul and attention. They are closest together where
#: several threads become faster than one, and where the data outgrows a cache.
_FIT_KIB = (1, 4, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384, 65536)
#: Rows and width: hidden sizes of GPT-2, SANA and Llama, from one token to a long prompt, and a row of logits.
_TEST_ROWS = (
    (1, 768),
    (5, 1152),
    (10, 1152),
    (11, 2240),
    (1, 32000),
    (12, 4096),
    (90, 1152),
    (80, 2240),
    (600, 1152),
    (2200, 4096),
)
#: The values of a matmul's ``m`` in the ``fit`` shapes. All but the last are also an attention's numbers of queries.
_BATCHES = (1, 4, 16, 64, 256, 1024)
#: Larger fit shapes are left to extrapolation, or a run would take several times as long.
_MOST_MULTIPLY_ADDS = 1 << 30
#: Each is ``(m, n, k)``.
_TEST_MATMULS = (
    *((m, 64, 512) for m in (1, 8, 40)),
    (3, 48, 40),
    (12, 96, 72),
    (2, 384, 384),
    (100, 96, 192),
    (512, 64, 48),
    *((m, 768, 768) for m in (1, 6, 32, 128)),
    (77, 2880, 1152),
    (1, 5600, 2240),
    (24, 2240, 2240),
    (400, 1152, 1152),
)
#: Each is ``(heads, queries, keys, dim)``.
_TEST_ATTENTIONS = (
    (2, 1, 12, 64),
    (12, 1, 20, 64),
    (12, 1, 300, 64),
    (8, 1, 3000, 128),
    (6, 3, 40, 32),
    (12, 8, 200, 64),
    (2, 24, 24, 64),
    (12, 77, 77, 64),
    (16, 128, 300, 72),
    (6, 197, 197, 64),
)


def name_of(op: Op) -> str:
    """Return the name of an op's benchmark."""
    return f"dispatch_{op.name.lower()}"


def cases(op: Op) -> list[Params]:
    return [point | {"set": FIT} for point in _fit(op)] + [point | {"set": TEST} for point in _test(op)]


def _fit(op: Op) -> list[Params]:
    if op is Op.MATMUL:
        sides = [16 << step for step in range(9)]
        return [_named(op, m, n, n) for m in _BATCHES for n in sides if m * n * n <= _MOST_MULTIPLY_ADDS]
    if op is Op.ATTENTION:
        caches = [(min(8, 2 << step), 4**step // min(4, 1 << step)) for step in range(9)]
        points = [(heads, queries, keys) for queries in _BATCHES[:-1] for heads, keys in caches]
        return [_named(op, *point, HEAD) for point in points if 8 * HEAD * math.prod(point) <= _MOST_MULTIPLY_ADDS]
    # Enough rows for threads to share, and no wider than a small model's.
    widths = [min(1024, max(HEAD, 16 * kib)) for kib in _FIT_KIB]
    return [_sized(op, kib * KIB // 4 // width, width) for kib, width in zip(_FIT_KIB, widths, strict=True)]


def _test(op: Op) -> list[Params]:
    if op in AXES:
        return [_named(op, *shape) for shape in (_TEST_MATMULS if op is Op.MATMUL else _TEST_ATTENTIONS)]
    return [_sized(op, rows, width) for rows, width in _TEST_ROWS]


def _named(op: Op, *shape: int) -> Params:
    return dict(zip(AXES[op], shape, strict=True))


def _sized(op: Op, rows: int, width: int) -> Params:
    """Return the parameters of an op on ``rows × width`` floats.

    For dequantisation those are its output, and for a binary op they are its two inputs together.
    """
    if op is Op.DEQUANTIZE:
        return {"blocks": rows * width // BLOCK_WEIGHTS}
    if op in (Op.ELEMENTWISE_UNARY, Op.ELEMENTWISE_BINARY, Op.COPY):
        return {"n": rows * width // (2 if op is Op.ELEMENTWISE_BINARY else 1)}
    return {"rows": rows, "width": width}


def request_of(op: Op, params: dict[str, int]) -> Request:
    """Return the request that a benchmark case stands for, with its inputs in main memory."""
    if op in AXES:
        shape = tuple(params[axis] for axis in AXES[op])
        return Request(op, input_bytes(op, shape), shape=shape)
    if op is Op.DEQUANTIZE:
        return Request(op, BLOCK_BYTES * params["blocks"])
    values = params["n"] if "n" in params else params["rows"] * params["width"]
    return Request(op, (8 if op is Op.ELEMENTWISE_BINARY else 4) * values)
