import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.fences import fenced

from kernelfleet.kernels.suite.attention import fused
from kernelfleet.kernels.suite.transformer import formulas
from kernelfleet.kernels.suite.transformer.cpu import simd


def values(seed, scale, *shape):
    return fenced((scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32))


def check(kernel, truth, *inputs, tolerance=2e-5):
    out = fenced(np.full(truth.shape, np.nan, np.float32))
    kernel(*inputs, out)
    assert abs(out - truth).max() <= tolerance * abs(truth).max()


@given(st.integers(1, 3), st.integers(1, 200), st.sampled_from([1e-3, 1, 300]))
def test_row_ops_on_ragged_rows_of_any_scale(rows, width, scale):
    x, gain = values(0, scale, rows, width), values(1, 1, width)
    check(simd.softmax, formulas.true_softmax(x), x)
    check(simd.rms_norm, formulas.true_rms_norm(x, gain), x, gain)
    check(simd.row_sums, abs(x).sum(axis=1, dtype=float), fenced(abs(x)))
    flat = fenced(np.append(x, np.float32(1)))
    with np.errstate(over="ignore"):
        check(simd.silu, formulas.true_silu(flat), flat)


@given(st.integers(1, 2), st.integers(1, 40), st.integers(1, 450), st.integers(1, 140), st.sampled_from([1, 4]))
def test_fused_attention_on_ragged_shapes_and_sharp_scores(heads, queries, keys, dim, scale):
    q, k, v = values(0, scale, heads, queries, dim), values(1, scale, heads, keys, dim), values(2, 1, heads, keys, dim)
    check(fused.unmasked, formulas.true_attention(q, k, v), q, k, v, tolerance=1e-4)
    check(formulas.attention_by_head, formulas.true_attention(q, k, v), q, k, v, tolerance=1e-4)
