import os

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.fences import fenced

from kernelfleet.kernels import ops
from kernelfleet.kernels.suite.matmul import engines, no_amx
from kernelfleet.kernels.vector import FEATURES

SIDE = st.integers(1, 50)


def product(function, a, b, dtype, **options):
    return function(fenced(a), fenced(b), fenced(np.full((len(a), len(b)), 99, dtype)), **options)


@given(m=SIDE, n=SIDE, k=st.integers(1, 140))
@example(m=13, n=277, k=2117)
def test_int8_is_exact_on_ragged_shapes(m, n, k):
    rng = np.random.default_rng([m, n, k])
    a, b = (rng.integers(-128, 128, (rows, k), np.int8) for rows in (m, n))
    np.testing.assert_array_equal(product(ops.matmul_int8, a, b, np.int32), a.astype(int) @ b.astype(int).T)


@pytest.mark.parametrize("k", [64, 2**17 - 1])
def test_int8_is_exact_at_the_extremes(k):
    a = np.repeat(np.array([[-128], [127]], np.int8), k, axis=1)
    assert product(ops.matmul_int8, a, a, np.int32).tolist() == [[16384 * k, -16256 * k], [-16256 * k, 16129 * k]]


@given(m=SIDE, n=SIDE, k=st.integers(1, 140))
@example(m=13, n=277, k=1061)
def test_bf16_is_within_its_bound_on_ragged_shapes(m, n, k):
    rng = np.random.default_rng([m, n, k])
    a, b = (rng.standard_normal((rows, k)).astype(ml_dtypes.bfloat16) for rows in (m, n))
    left, right = a.astype(float), b.astype(float)
    results = [product(ops.matmul_bf16, a, b, np.float32)]
    if engines.HAS_BF16_DOT:  # Then there are two forms.
        for kernel in (no_amx.bf16, no_amx.bf16_fma):
            results.append(np.full((m, n), np.nan, np.float32))
            kernel(a.view(np.uint16), b.view(np.uint16), results[-1])
    for result in results:
        assert (abs(result - left @ right.T) <= k * 2.0**-23 * (abs(left) @ abs(right).T)).all()


@pytest.mark.skipif("EXPECTED_ARM_FEATURES" not in os.environ, reason="it runs under tests/arm_under_qemu.sh")
def test_an_arm_host_uses_the_instructions_that_its_os_lists():
    expected = set(os.environ["EXPECTED_ARM_FEATURES"].split())
    assert FEATURES & {"neon", "dotprod", "bf16", "i8mm"} == expected
    best = {"i8mm": engines.INT8_BLOCKS, "dotprod": engines.INT8_QUADS, "neon": engines.INT8_WIDENED}
    assert engines.INT8 is next(engine for feature, engine in best.items() if feature in expected)
    assert (engines.BF16 is engines.BF16_PAIRS) == ("bf16" in expected)
