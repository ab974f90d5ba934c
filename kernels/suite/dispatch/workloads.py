"""Declare a benchmark for each of the dispatcher's eleven transformer operations, or ops.

This file gives each its inputs, the reference that answers are checked against, and its count of work. `shapes` gives
the sizes, and `benchmarks` adds the implementations. The parameter ``set`` only labels a case: a dispatch policy is
fitted to the ``fit`` cases and scored on the ``test`` cases, and ``check`` cases are verified but never timed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfleet.kernels.api import Benchmark, Case, Params, benchmark, grid
from kernelfleet.kernels.dispatch.request import Op, extent
from kernelfleet.kernels.suite.dispatch import shapes
from kernelfleet.kernels.suite.quantized import q4k_format as formula
from kernelfleet.kernels.suite.quantized.q4k_format import BLOCK_WEIGHTS
from kernelfleet.kernels.suite.transformer import formulas

Rng = np.random.Generator
#: Each op's benchmark.
OPS: dict[Op, Benchmark] = {}
#: Sizes to verify that are ragged, which means not a multiple of the vector width.
_RAGGED_ROWS = grid(rows=[1, 3], width=[1, 293])
_RAGGED_LENGTHS = grid(n=[1, 1093])


def multiply_adds(op: Op, params: dict[str, Any]) -> int:
    """Return a case's multiply-adds if it is a matmul or an attention. For other ops, count one per 4 input bytes."""
    size, batch, _ = extent(shapes.request_of(op, params))
    return size * batch // 4


def _declare(op: Op, reference: Any, ragged: list[Params], quick: int = 0, tolerance: float = 2e-5) -> Any:
    """Return a decorator that makes a function the builder of an op's inputs, and puts the benchmark in `OPS`.

    ``ragged`` lists the cases that are only verified. ``quick`` is the index of the case that belongs to the ``quick``
    suite, or 0 for none.
    """

    def footprint(**params: Any) -> int:
        request = shapes.request_of(op, params)
        return request.total_bytes + extent(request)[2]

    def register(build: Callable[..., Case]) -> None:
        OPS[op] = benchmark(
            shapes.cases(op),
            name=shapes.name_of(op),
            reference=reference,
            tolerance=tolerance,
            suites={"quick": [shapes.cases(op)[quick]]} if quick else {},
            checked=[point | {"set": "check"} for point in ragged],
            footprint=footprint,
            work=lambda **params: 2 * multiply_adds(op, params),
            effort=0.3,
        )(build)

    return register


def _values(rng: Rng, *shape: int) -> np.ndarray:
    values = rng.random(shape, np.float32)
    values *= 4
    values -= 2
    return values


def _case(*inputs: np.ndarray, out: tuple[int, ...], flops: int = 0) -> Case:
    output = np.empty(out, np.float32)
    return Case(*inputs, out=output, flops=flops, bytes=sum(array.nbytes for array in (*inputs, output)))


@_declare(Op.MATMUL, formulas.true_matmul, grid(m=[1, 67], n=[1, 70], k=19))
def _matmul(rng: Rng, m: int, n: int, k: int, set: str) -> Case:
    return _case(_values(rng, m, k), _values(rng, n, k), out=(m, n), flops=2 * m * n * k)


@_declare(Op.ATTENTION, formulas.true_attention, grid(heads=3, queries=[1, 21], keys=[1, 389], dim=[5, 72]))
def _attention(rng: Rng, heads: int, queries: int, keys: int, dim: int, set: str) -> Case:
    q, k, v = (_values(rng, heads, length, dim) for length in (queries, keys, keys))
    return _case(q, k, v, out=q.shape, flops=4 * q.size * keys)


@_declare(Op.RMS_NORM, formulas.true_rms_norm, _RAGGED_ROWS, quick=5)
def _rms_norm(rng: Rng, rows: int, width: int, set: str) -> Case:
    return _case(_values(rng, rows, width), _values(rng, width), out=(rows, width))


@_declare(Op.SOFTMAX, formulas.true_softmax, _RAGGED_ROWS)
def _softmax(rng: Rng, rows: int, width: int, set: str) -> Case:
    logits = _values(rng, rows, width)
    logits += 90  # Without its maximum taken off, exp overflows.
    return _case(logits, out=(rows, width))


@_declare(Op.ROPE, formulas.true_rope, grid(rows=[1, 3], width=[64, 320]))
def _rope(rng: Rng, rows: int, width: int, set: str) -> Case:
    angles = np.outer(rng.integers(1, 4096) + np.arange(rows), 10_000 ** -np.linspace(0, 1, formulas.HEAD // 2, False))
    turns = np.hstack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    return _case(_values(rng, rows, width), turns, out=(rows, width))


@_declare(Op.ELEMENTWISE_UNARY, formulas.true_silu, _RAGGED_LENGTHS)
def _silu(rng: Rng, n: int, set: str) -> Case:
    return _case(_values(rng, n), out=(n,))


@_declare(Op.ELEMENTWISE_BINARY, lambda x, y: x + y, _RAGGED_LENGTHS, tolerance=0)
def _add(rng: Rng, n: int, set: str) -> Case:
    return _case(_values(rng, n), _values(rng, n), out=(n,))


@_declare(Op.REDUCE, lambda x: x.sum(axis=1, dtype=np.float64), _RAGGED_ROWS)
def _row_sums(rng: Rng, rows: int, width: int, set: str) -> Case:
    return _case(rng.random((rows, width), np.float32), out=(rows,))  # Positive, so that no sum cancels.


@_declare(Op.EMBEDDING_LOOKUP, lambda ids, table: table[ids], _RAGGED_ROWS, tolerance=0)
def _look_up(rng: Rng, rows: int, width: int, set: str) -> Case:
    """The table holds just the rows that are looked up, since a request counts only those."""
    return _case(rng.permutation(rows).astype(np.int32), _values(rng, rows, width), out=(rows, width))


@_declare(Op.COPY, lambda x: x, _RAGGED_LENGTHS, tolerance=0)
def _copy(rng: Rng, n: int, set: str) -> Case:
    return _case(_values(rng, n), out=(n,))


@_declare(Op.DEQUANTIZE, formula.dequantize, grid(blocks=[2, 7]), tolerance=0)
def _dequantize(rng: Rng, blocks: int, set: str) -> Case:
    return _case(formula.random_blocks(rng, blocks), out=(blocks, BLOCK_WEIGHTS))
