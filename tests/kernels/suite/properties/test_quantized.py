import gguf
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.fences import fenced

from kernelfleet.kernels import ops
from kernelfleet.kernels.models.weights import random_rows
from kernelfleet.kernels.suite.quantized import KINDS, formula


def check(x, blocks, name):
    dense = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[name]).astype(float)
    coarse = formula.rounded_to_int8(x, KINDS[name])
    for weights in (fenced(blocks), ops.prepack(fenced(blocks), name)):
        out = ops.matmul_quantized(fenced(x), weights, name, fenced(np.full((len(x), len(blocks)), np.nan, np.float32)))
        assert (abs(out - coarse @ dense.T) <= 1e-5 * (abs(coarse) @ abs(dense).T)).all()
        half_a_step_each = np.outer(abs(x).max(axis=1) / 250, abs(dense).sum(axis=1))
        assert (abs(out - x @ dense.T) <= half_a_step_each).all()


@pytest.mark.parametrize("name", KINDS)
@given(t=st.integers(1, 21), blocks=st.integers(1, 3), n=st.integers(1, 70))
@example(t=267, blocks=1, n=35)
def test_the_product_agrees_with_gguf_on_ragged_shapes(name, t, blocks, n):
    rng, k = np.random.default_rng([t, blocks, n]), blocks * KINDS[name].weights
    check(rng.standard_normal((t, k), np.float32), random_rows(rng, name, n, k), name)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x80, 0xFF])
def test_the_largest_sums_do_not_saturate(name, byte):
    kind = KINDS[name]
    blocks = np.full((3, kind.bytes), byte, np.uint8)
    at, size = (kind.step_at, kind.step_bytes) if kind.step_bytes else (0, 2 if name == "IQ4_XS" else 4)
    blocks[:, at : at + size] = 130 if name == "MXFP4" else np.float16([0.5, 0.25]).view(np.uint8)[:size]
    check(np.repeat(np.float32([[3], [-3], [0]] * 4), kind.weights, axis=1), blocks, name)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_row_that_is_not_finite_gives_nan_and_leaves_the_others(name, value):
    x = np.ones((2, 256), np.float32)
    x[0, 77] = value
    out = ops.matmul_quantized(x, random_rows(np.random.default_rng(0), name, 5, 256), name)
    assert np.isnan(out[0]).all()
    assert np.isfinite(out[1]).all()
