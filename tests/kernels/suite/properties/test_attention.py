import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.fences import fenced

from kernelfleet.kernels import ops
from kernelfleet.kernels.suite.attention import formula


@pytest.mark.parametrize("cache", [np.float32, np.float16])
@given(
    heads=st.sampled_from([(1, 1), (2, 2), (4, 1), (6, 2)]),
    queries=st.integers(1, 70),
    earlier=st.integers(0, 220),
    dim=st.integers(1, 140),
    causal=st.booleans(),
    scale=st.sampled_from([1, 4]),
)
@example(heads=(7, 1), queries=1, earlier=411, dim=88, causal=True, scale=1)
@example(heads=(3, 1), queries=2, earlier=191, dim=64, causal=True, scale=1)
@example(heads=(2, 1), queries=150, earlier=0, dim=64, causal=True, scale=1)
def test_attention_on_ragged_shapes_and_sharp_scores(cache, heads, queries, earlier, dim, causal, scale):
    rng = np.random.default_rng([queries, earlier, dim])
    q = fenced(scale * rng.standard_normal((heads[0], queries, dim), np.float32))
    k, v = (
        fenced((size * rng.standard_normal((heads[1], earlier + queries, dim))).astype(cache)) for size in (scale, 1)
    )
    out = ops.attention(q, k, v, fenced(np.full(q.shape, np.nan, np.float32)), causal=causal)
    truth = formula.attention(q, k, v, causal)
    assert abs(out - truth).max() <= 1e-4 * abs(truth).max()


@pytest.mark.parametrize("queries", [3, 80])
def test_a_causal_query_ignores_later_keys(queries):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, queries, 32), np.float32)
    before = ops.attention(q, k, v, causal=True)
    k[:, -1], v[:, -1] = 50, 1e6
    np.testing.assert_allclose(ops.attention(q, k, v, causal=True)[:, :-1], before[:, :-1], atol=1e-6)
    np.testing.assert_allclose(before[0, 0], v[0, 0], rtol=1e-6)
