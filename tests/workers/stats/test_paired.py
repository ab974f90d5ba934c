"""The test behind ``ab``, on simulated pairs of processes."""

import math
import operator

import numpy as np
import pytest

from kernelfleet.workers.stats.paired import PairedTest


def simulate(rng, test, shifts, noise):
    """Measure one machine as a worker does, and return each comparison's log ratios."""
    comparisons = [[] for _ in shifts]
    while any(undecided := list(map(operator.or_, test.undecided(comparisons), test.unsettled(comparisons)))):
        for logs, shift, wanted in zip(comparisons, shifts, undecided, strict=True):
            if wanted:
                logs.append(shift + noise * rng.standard_t(4))
    return comparisons


def verdicts(rng, shifts, noise, **settings):
    test = PairedTest(**settings)
    return [decision.verdict for decision in test.decisions(simulate(rng, test, shifts, noise))]


def test_false_alarms_are_held_however_noisy_the_processes():
    rng = np.random.default_rng(0)
    tables = [verdicts(rng, [0] * 20, 0.07) for _ in range(200)]
    assert sum("slower" in table or "faster" in table for table in tables) <= 4


def test_ten_percent_is_caught():
    rng = np.random.default_rng(0)
    assert sum(verdicts(rng, [0.095] + [0] * 19, 0.015)[0] == "slower" for _ in range(100)) >= 97


@pytest.mark.parametrize(("change", "expected"), [(0.06, "same"), (0.2, "slower")])
def test_a_change_below_the_threshold_is_not_reported(change, expected):
    assert verdicts(np.random.default_rng(0), [math.log1p(change)], 0.003, threshold=0.1) == [expected]


def decision(rng, shift, noise):
    test = PairedTest()
    return test.decisions(simulate(rng, test, [shift], noise))[0]


def test_noisy_pairs_go_on_until_a_slowdown_of_a_tenth_is_ruled_out():
    rng = np.random.default_rng(0)
    assert max(decision(rng, 0, 0.1).high for _ in range(100)) < 1.1


def test_a_slowdown_that_screening_misses_in_the_noise_is_still_found():
    rng = np.random.default_rng(0)
    assert sum(decision(rng, math.log(1.2), 0.15).verdict == "slower" for _ in range(200)) >= 194
