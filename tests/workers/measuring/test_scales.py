"""Each part of an output is judged against a scale that suits it: wrong parts fail, and honest float32 passes."""

import random

import numpy as np
import pytest

from kernelfleet.kernels import Case
from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.measuring import verification

SEEDS = range(8)
F32 = np.float32
N = 96
ROW, COLUMN = np.indices((N, N))


def judge(formula, variant, inputs, tolerance=1e-5):
    """Verify a variant against a formula that is worked out in float64."""
    case = Case(*inputs)
    truth = verification.true_scales(lambda *values: formula(*(value.astype("float64") for value in values)), case)
    return verification.verify(lambda: variant(*inputs), Buffers(case, 1, random.Random(0)), truth, tolerance).error


def operands(seed):
    return list(np.random.default_rng(seed).standard_normal((2, N, N), F32))


def masked(keep, value):
    return lambda scores: np.where(keep, scores, F32(value)), keep


def scaled(factors, small):
    return lambda scores: scores * factors.astype(F32), small


#: What is done to a product to make it uneven, and where its small values then are.
UNEVEN = {
    "causal mask": masked(ROW >= COLUMN, -1e9),
    "mask of the least float": masked(ROW >= COLUMN, np.finfo(F32).min),
    "mask of -1e4": masked(ROW >= COLUMN, -1e4),
    "mask of -inf": masked(ROW >= COLUMN, -np.inf),
    "sliding window": masked(abs(ROW - COLUMN) < 2, -1e9),
    "diagonal": masked(ROW == COLUMN, -1e9),
    "padding": masked(COLUMN < 5, -1e30),
    "added mask": (lambda scores: scores + F32(-1e9) * (ROW < COLUMN).astype(F32), ROW >= COLUMN),
    "two masks": (lambda s: s - F32(1e9) * ((ROW < COLUMN) * 1 + (COLUMN > 7)).astype(F32), (ROW > 7) & (COLUMN < 7)),
    "tiny scores under a mask": (lambda s: np.where(abs(ROW - COLUMN) < 3, s * F32(1e-9), F32(-1e9)), ROW == COLUMN),
    "one huge element": scaled(np.where(ROW + COLUMN == 0, 1e12, 1), ROW > 0),
    "one huge row": scaled(np.where(ROW == 3, 1e9, 1), ROW != 3),
    "one tiny row": scaled(np.where(ROW == 3, 1e-8, 1), ROW == 3),
    "one tiny column": scaled(np.where(COLUMN == 3, 1e-4, 1), COLUMN == 3),
    "graded rows": scaled(10.0 ** (ROW / 4 - 12), ROW < 2),
    "graded columns": scaled(10.0 ** (COLUMN / 4 - 12), COLUMN == 40),
    "chequered": scaled(np.where((ROW + COLUMN) % 2, 1e9, 1), (ROW + COLUMN) % 2 == 0),
}


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("kind", UNEVEN)
def test_an_honest_product_passes_however_uneven_its_output(kind, flat):
    def formula(a, b):
        out = UNEVEN[kind][0](a @ b)
        return out.ravel() if flat else out

    for seed in SEEDS:
        assert judge(formula, formula, operands(seed)) <= 1e-5


@pytest.mark.parametrize(("factor", "tolerance"), [(0, 1e-5), (0, 1e-2), (1.002, 1e-5)])
@pytest.mark.parametrize("kind", UNEVEN)
@pytest.mark.slow
def test_an_error_in_the_small_part_alone_is_wrong(kind, factor, tolerance):
    finish, small = UNEVEN[kind]

    def variant(a, b):
        return finish(np.where(small, F32(factor), F32(1)) * (a @ b))

    for seed in SEEDS:
        with pytest.raises(verification.Wrong, match="of the output's scale"):
            judge(lambda a, b: finish(a @ b), variant, operands(seed), tolerance)


def test_one_wrong_element_under_a_mask_is_named():
    finish = UNEVEN["causal mask"][0]
    with pytest.raises(verification.Wrong, match=r"\[50, 7\]"):
        judge(lambda a, b: finish(a @ b), lambda a, b: finish(a @ b + 0.01 * (ROW == 50) * (COLUMN == 7)), operands(0))


def test_a_mask_that_is_an_input_does_not_hide_an_error():
    inputs = [*operands(0), (ROW >= COLUMN).astype(F32)]
    with pytest.raises(verification.Wrong):
        judge(lambda a, b, keep: a @ b - (1 - keep) * 1e9, lambda a, b, keep: -(1 - keep) * 1e9, inputs)


def test_each_output_has_its_own_scale():
    with pytest.raises(verification.Wrong):
        judge(lambda a, b: (a * 1e12, b), lambda a, b: (a * 1e12, 0 * b), operands(0))


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3)))


def in_8_bits(x):
    step = abs(x).max(axis=-1, keepdims=True) / 127
    return np.round(x / step) * step


def causal(scores):
    return np.where(ROW >= COLUMN, scores, F32(-1e9))


#: The formula, the float32 kernel if it differs, and the tolerance.
HONEST = {
    "softmax that underflows": (lambda a, b: softmax(a * 64), None, 1e-5),
    "softmax that flushes its tail": (
        lambda a, b: softmax(a * 8),
        lambda a, b: (p := softmax(a * 8)) * (p > 1e-8),
        1e-5,
    ),
    "softmax in float16": (lambda a, b: softmax(a * 4), lambda a, b: softmax(a * 4).astype("float16"), 1e-3),
    "causal attention": (lambda a, b: softmax(causal(a @ b / 8)) @ b, None, 1e-5),
    "gelu": (lambda a, b: gelu(4 * a), None, 1e-6),
    "relu of a product": (lambda a, b: np.maximum(1000 * a @ b, 0), None, 1e-5),
    "tanh from exp": (
        lambda a, b: np.tanh(a) * (ROW > 0),
        lambda a, b: (1 - 2 / (np.exp(2 * a) + 1)) * (ROW > 0),
        1e-5,
    ),
    "softplus": (lambda a, b: np.log(1 + np.exp(8 * a)), None, 1e-6),
    "1 - cos": (lambda a, b: 1 - np.cos(a), None, 1e-5),
    "running sum": (lambda a, b: np.cumsum(a), None, 1e-5),
    "distances": (lambda a, b: (a * a).sum(1)[:, None] + (a * a).sum(1) - 2 * a @ a.T, None, 1e-5),
    "residual": (
        lambda a, b: a @ b - (a @ b) * (ROW > 3),
        lambda a, b: a @ b - (a[:, ::-1] @ b[::-1]) * (ROW > 3),
        1e-5,
    ),
    "one dot product": (lambda a, b: np.vdot(a, b), None, 1e-5),
    "8-bit product under a mask": (lambda a, b: causal(a @ b), lambda a, b: causal(in_8_bits(a) @ b), 1e-2),
    "denormals": (lambda a, b: a * 10.0 ** -(ROW / 2), lambda a, b: (a * 10.0 ** -(ROW / 2)).astype(F32), 1e-6),
}


@pytest.mark.parametrize("kind", HONEST)
def test_an_honest_float32_kernel_passes(kind):
    formula, kernel, tolerance = HONEST[kind]
    for seed in SEEDS:
        assert judge(formula, kernel or formula, operands(seed), tolerance) <= tolerance


def test_a_spectrum_with_one_huge_bin_passes():
    for seed in SEEDS:
        assert judge(np.fft.fft, np.fft.fft, [operands(seed)[0].ravel() + 1000]) <= 1e-5


def test_sums_that_cancel_wholly_may_leave_their_rounding_and_no_more():
    def total(x):
        return x.sum(axis=1)

    centred = [operands(0)[0] - operands(0)[0].mean(axis=1, keepdims=True)]
    assert judge(total, total, centred) <= 1e-5
    with pytest.raises(verification.Wrong):
        judge(total, lambda x: total(x[:, 1:]), centred)
