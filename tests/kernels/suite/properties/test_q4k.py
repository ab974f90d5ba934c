import numpy as np
import pytest
from gguf.quants import Q4_K
from hypothesis import given
from hypothesis import strategies as st
from support.fences import fenced

from kernelfleet.kernels import ops
from kernelfleet.kernels.suite.quantized import q4k_format as formula
from kernelfleet.kernels.suite.quantized.q4k import matvec, scalar, simd


def same_bits(ours, theirs):
    return np.array_equal(ours.view(np.uint32), theirs.view(np.uint32))


@pytest.mark.parametrize("kernel", [scalar.whole, simd.whole], ids=["scalar", "simd"])
def test_every_finite_scale_is_bit_exact_against_gguf(kernel):
    halves = np.arange(1 << 16, dtype=np.uint16)
    halves, rng = halves[np.isfinite(halves.view(np.float16))], np.random.default_rng(0)
    blocks = formula.random_blocks(rng, len(halves))
    blocks[:, :4] = np.stack([halves, rng.permutation(halves)], axis=1).view(np.uint8)
    out = fenced(np.empty((len(blocks), 256), np.float32))  # Large enough to be streamed.
    kernel(fenced(blocks), out)
    assert same_bits(out, Q4_K.dequantize_blocks(blocks))


@given(count=st.integers(1, 40), k=st.integers(1, 256))
def test_the_formula_the_op_and_the_iterator_agree_with_gguf(count, k):
    blocks = fenced(formula.random_blocks(np.random.default_rng([count, k]), count))
    truth, sums = Q4_K.dequantize_blocks(blocks), np.empty(count, np.float32)
    assert same_bits(formula.dequantize(blocks), truth)
    assert same_bits(ops.dequantize_q4_k(blocks), truth)
    scalar.iterate(blocks, k, sums)
    np.testing.assert_array_equal(sums, truth.cumsum(axis=1)[:, k - 1])


@given(rows=st.integers(1, 9), blocks=st.integers(1, 5), kind=st.sampled_from(["normal", "extreme", "zero"]))
def test_the_fused_product_is_the_dequantised_one(rows, blocks, kind):
    rng = np.random.default_rng([rows, blocks])
    weights = formula.random_blocks(rng, rows * blocks)
    x = rng.standard_normal(256 * blocks, np.float32) * np.float32(kind != "zero")
    if kind == "extreme":  # The largest sums that the int16 lanes can meet.
        weights[:, 4:], x[:] = 255, -3
    dense, out = Q4_K.dequantize_blocks(weights).reshape(rows, -1).astype(float), np.empty(rows, np.float32)
    weights = fenced(weights.reshape(rows, blocks, 144))
    matvec.fused(weights, fenced(x), out)
    size = abs(dense) @ abs(x)
    assert (abs(out - formula.matvec(weights, x)) <= 1e-5 * size).all()
    assert (abs(out - dense @ x) <= abs(dense).sum(axis=1) * abs(x).max() / 250).all()  # Half a step each.
