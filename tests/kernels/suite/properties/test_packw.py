import os

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.fences import fenced

from kernelfleet.kernels import ops
from kernelfleet.kernels.suite.packw.benchmarks import LAYOUTS, formula, packw
from kernelfleet.kernels.vector import Fixed
from kernelfleet.kernels.vector.arrays import empty_aligned

SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 23))
# Each pair is compiled on its own. Under a cap, only the kernels that differ by target are worth that.
VARIANTS = ["widest", "streaming"] if "NUMBA_CPU_NAME" in os.environ else [v for v in packw.variants if v != "memcpy"]


def weights(shape, biased):
    w = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    return fenced(w), fenced(-w[:, :, 0]) if biased else np.empty((0, 0), np.float32)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", VARIANTS)
@settings(max_examples=30)
@given(shape=SHAPES, biased=st.booleans())
@example(shape=(2, 21, 1024), biased=True)
def test_every_variant_equals_the_formula(name, layout, shape, biased):
    inputs, variant = (*weights(shape, biased), Fixed(*LAYOUTS[layout])), packw.variants[name]
    truth = formula(*inputs)
    space = empty_aligned((truth.size + 16,), np.float32)
    space[:] = np.nan
    arguments = (*inputs, space[: truth.size])
    variant.function(*(variant.prepare(*arguments) if variant.prepare else arguments))
    np.testing.assert_array_equal(space, np.append(truth, [np.nan] * 16))


@given(shape=SHAPES, nr=st.sampled_from([1, 3, 5]), kr=st.sampled_from([1, 2, 4]), sr=st.sampled_from([1, 2, 8]))
def test_the_op_packs_any_layout(shape, nr, kr, sr):
    w, bias = weights(shape, biased=True)
    np.testing.assert_array_equal(ops.pack_weights(w, nr, kr, sr, bias), formula(w, bias, Fixed(nr, kr, sr)))


@pytest.mark.parametrize(
    ("nc", "kc", "nr", "sr", "packed"),
    [
        (3, 2, 2, 1, "1 2  11 21  12 22    3 0  31 0  32 0"),
        (4, 4, 4, 4, "1 2 3 4  11 22 33 44  12 23 34 41  13 24 31 42  14 21 32 43"),
        (2, 5, 2, 2, "1 2  11 22  12 21  13 24  14 23  15 0  0 25"),
    ],
)
def test_worked_examples(nc, kc, nr, sr, packed):
    n, k = np.mgrid[1 : nc + 1, 1 : kc + 1].astype(np.float32)
    w, bias = (10 * n + k)[None], n[None, :, 0]
    assert ops.pack_weights(w, nr, sr=sr, bias=bias).tolist() == list(map(float, packed.split()))
    assert formula(w, bias, Fixed(nr, 1, sr)).tolist() == list(map(float, packed.split()))
