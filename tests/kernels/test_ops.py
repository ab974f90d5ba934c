import numpy as np
import pytest

from kernelfleet.kernels import ops

X = np.arange(12, dtype=np.float32).reshape(3, 4)
W = np.arange(20, dtype=np.float32).reshape(5, 4)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("arrange", [np.copy, np.asfortranarray, read_only, lambda a: np.repeat(a, 2, axis=1)[:, ::2]])
def test_linear_takes_inputs_in_any_layout(arrange):
    np.testing.assert_array_equal(ops.linear(arrange(X), arrange(W)), X @ W.T)


def test_linear_fills_out_on_any_number_of_threads():
    x, w = np.random.default_rng(0).integers(-5, 5, (2, 101, 67)).astype(np.float32)
    out = np.empty((101, 101), np.float32)
    assert ops.linear(x, w, out, threads=64) is out
    np.testing.assert_array_equal(out, x @ w.T)


@pytest.mark.parametrize(("t", "k", "n"), [(0, 4, 5), (3, 0, 5), (3, 4, 0)])
def test_linear_of_nothing_is_zeros(t, k, n):
    out = ops.linear(X[:t, :k], W[:n, :k], np.ones((t, n), np.float32))
    np.testing.assert_array_equal(out, np.zeros((t, n)))


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((X.astype(np.float64), W), TypeError, "x must be a numpy array of float32, not float64"),
        ((X, W.astype(">f4")), TypeError, "w must be"),
        ((X.tolist(), W), TypeError, "not list"),
        ((X[0], W), ValueError, "2 dimensions"),
        ((X, W[:, :3]), ValueError, "same k"),
        ((X, W, np.empty((5, 3), np.float32)), ValueError, r"shape \(3, 5\)"),
        ((X, W, np.empty((5, 3), np.float32).T), ValueError, "C-contiguous"),
        ((X, W, read_only(np.empty((3, 5), np.float32))), ValueError, "writeable"),
        ((X, W[:4], X), ValueError, "overlap"),
        ((X, W, None, 0), ValueError, "threads"),
    ],
)
def test_linear_refuses_what_a_pointer_cannot_be_trusted_with(arguments, error, cause):
    with pytest.raises(error, match=cause):
        ops.linear(*arguments)
