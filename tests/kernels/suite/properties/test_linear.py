import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.fences import fenced

from kernelfleet.kernels.suite.linear.benchmarks import linear
from kernelfleet.kernels.suite.linear.tiled import projection


@pytest.mark.parametrize("name", ["scalar", "dot8", "simd", "packed", "threads"])
@given(t=st.integers(1, 70), k=st.integers(1, 90), n=st.integers(1, 70))
@example(t=261, k=1031, n=13)
@example(t=33, k=9, n=1601)
@example(t=150, k=2100, n=51)
@example(t=3, k=529, n=271)
def test_every_variant_is_right_on_ragged_shapes(name, t, k, n):
    rng, variant = np.random.default_rng([t, k, n]), linear.variants[name]
    # Small integers, so that every sum is exact in any order.
    x, w = (fenced(rng.integers(-9, 10, (rows, k)).astype(np.float32)) for rows in (t, n))
    out = fenced(np.full((t, n), np.nan, np.float32))
    variant.instantiate()(*(variant.prepare(x, w, out) if variant.prepare else (x, w, out)))
    np.testing.assert_array_equal(out, x.astype(int) @ w.astype(int).T)


@pytest.mark.parametrize("registers", [2, 4])
def test_every_count_of_rows_is_split_into_panels_rightly(registers):
    """With 49 weight rows, the last strip reaches back as far as it can."""
    rng, simd = np.random.default_rng(0), projection(registers)
    w = fenced(rng.integers(-9, 10, (49, 131)).astype(np.float32))
    for t in range(1, 100):
        x = fenced(rng.integers(-9, 10, (t, 131)).astype(np.float32))
        out = fenced(np.full((t, 49), np.nan, np.float32))
        simd(x, w, out)
        np.testing.assert_array_equal(out, x.astype(int) @ w.astype(int).T)
