import csv
import pickle

import ml_dtypes
import numpy as np
import pytest
from support.commands import shared

from kernelfleet.kernels import ops
from kernelfleet.kernels.models.weights import random_rows
from kernelfleet.kernels.suite.packw.benchmarks import MODELS, formula
from kernelfleet.kernels.vector import Fixed
from kernelfleet.kernels.vector.arrays import empty_aligned

X = np.arange(12, dtype=np.float32).reshape(3, 4)
W = np.arange(20, dtype=np.float32).reshape(5, 4)
ROW, Q8 = np.ones((1, 64), np.float32), np.zeros((3, 68), np.uint8)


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


@pytest.mark.parametrize(("function", "dtype"), [(ops.matmul_bf16, ml_dtypes.bfloat16), (ops.matmul_int8, np.int8)])
def test_the_matrix_multiplies_share_work_between_threads(function, dtype):
    a, b = np.random.default_rng(0).integers(-99, 99, (2, 101, 67))
    np.testing.assert_array_equal(function(a.astype(dtype), b.astype(dtype), threads=3), a @ b.T)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.matmul_bf16(X, W), "bfloat16"),
        (lambda: ops.matmul_int8(X.astype(np.uint8), W.astype(np.int8)), "int8, not uint8"),
        (lambda: ops.matmul_int8(*np.zeros((2, 1, 2**17), np.int8)), "overflow"),
        (lambda: ops.dequantize_q4_k(np.zeros((2, 143), np.uint8)), r"\(b, 144\)"),
        (lambda: ops.dequantize_q4_k(np.zeros((2, 144), np.uint8), np.zeros((1, 256), np.float32)), "shape"),
        (lambda: ops.matmul_quantized(ROW, Q8, "Q8_1"), "did you mean 'Q8_0'"),
        (lambda: ops.matmul_quantized(ROW, Q8, "Q4_K"), "whole blocks of 144 bytes, not 68"),
        (lambda: ops.matmul_quantized(X, Q8, "Q8_0"), "has 64 weights, but x has shape"),
        (lambda: ops.matmul_quantized(ROW, Q8.view(np.int8), "Q8_0"), "uint8, not int8"),
        (lambda: ops.matmul_quantized(ROW, ops.prepack(Q8, "Q8_0"), "Q6_K"), "prepacked as Q8_0"),
        (lambda: ops.matmul_quantized(ROW, ops.prepack(Q8, "Q8_0"), "Q8_0", ROW), r"shape \(1, 3\)"),
        (lambda: ops.linear(ROW, ops.prepack(Q8, "Q8_0")), "not as F32"),
        (lambda: ops.linear(ROW, ops.prepack(W, "F32")), "same k"),
        (lambda: ops.linear(X, ops.prepack(W, "F32"), np.empty((3, 16), np.float32)), r"shape \(3, 5\)"),
        (lambda: pickle.dumps(ops.prepack(W, "F32")), "pickle the weights"),
        (lambda: ops.attention(X[None], W[None], W[None].astype(np.float16)), "v must be a numpy array of float32"),
        (lambda: ops.attention(X[None], W[None], X[None]), "same shape"),
        (lambda: ops.attention(X.reshape(3, 1, 4), *[W[:4].reshape(2, 2, 4)] * 2), "multiple of the 2 heads"),
        (lambda: ops.attention(W[None], X[None], X[None], causal=True), "5 queries and 3 keys"),
        (lambda: ops.pack_weights(W, 4), "3 dimensions"),
        (lambda: ops.pack_weights(W[None], 0), "nr must be"),
        (lambda: ops.pack_weights(W[None], 4, kr=3), "powers of two"),
        (lambda: ops.pack_weights(W[None], 4, bias=W), "bias must have shape"),
    ],
)
def test_the_other_ops_check_their_arguments(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


@pytest.mark.parametrize("t", [1, 300])
def test_threads_and_prepacking_leave_the_answers_as_they_are(t):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-5, 5, (rows, 2048)).astype(np.float32) for rows in (t, 171))
    for threads in (1, 2):
        np.testing.assert_array_equal(ops.linear(x, ops.prepack(w, "F32"), threads=threads), x @ w.T)
    blocks = random_rows(rng, "Q4_K", 171, 2048)
    for weights in (blocks, ops.prepack(blocks, "Q4_K")):
        threaded = ops.matmul_quantized(x, weights, "Q4_K", threads=2)
        np.testing.assert_array_equal(threaded, ops.matmul_quantized(x, blocks, "Q4_K"))


@pytest.mark.parametrize("kv_heads", [1, 3])
def test_attention_shares_its_heads_between_threads(kv_heads):
    q, k, v = np.random.default_rng(0).standard_normal((3, 9, 70, 32), np.float32)
    arguments = (q, k[:kv_heads], v[:kv_heads])
    threaded = ops.attention(*arguments, threads=2, causal=True)
    np.testing.assert_allclose(threaded, ops.attention(*arguments, causal=True), atol=1e-5)


def test_linear_copies_an_input_that_is_not_aligned():
    odd = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
    odd[...] = X
    np.testing.assert_array_equal(ops.linear(odd, W), X @ W.T)
    with pytest.raises(ValueError, match="aligned"):
        ops.linear(X, W[:4], odd)


def test_weights_large_enough_to_stream_are_packed_the_same():
    w = np.random.default_rng(0).random((1, 2051, 3203), np.float32)
    expected = formula(w, np.empty(0), Fixed(8, 1, 1))
    np.testing.assert_array_equal(ops.pack_weights(w, 8), expected)
    off_a_cache_line = empty_aligned((len(expected) + 4,), np.float32)[4:]
    np.testing.assert_array_equal(ops.pack_weights(w, 8, out=off_a_cache_line), expected)


def test_the_packing_shapes_are_those_of_the_reference_table():
    table = csv.DictReader(shared("data/bgemm_shapes.csv").read_text().splitlines())
    shapes = [(row["net"], (int(row["b"]), int(row["n"]), int(row["k"]))) for row in table]
    assert [(model, shape) for model, own in MODELS.items() for shape in own] == shapes
