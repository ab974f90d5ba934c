"""The test behind ``ab``, on simulated pairs of processes."""

import math

import numpy as np
import pytest

from kernelfleet.workers.stats.paired import PairedTest


def simulate(rng, test, shifts, noise):
    """Measure one machine as a worker does, and return each comparison's log ratios."""
    comparisons = [[] for _ in shifts]
    while any(undecided := test.undecided(comparisons)):
        for logs, shift, wanted in zip(comparisons, shifts, undecided, strict=True):
            if wanted:
                logs.append(shift + noise * rng.standard_t(4))
    return comparisons


def verdicts(rng, shifts, noise, **settings):
    test = PairedTest(**settings)
    return [decision.verdict for decision in test.decisions(simulate(rng, test, shifts, noise))]


def test_false_alarms_are_held_however_noisy_the_processes():
    rng = np.random.default_rng(0)
    tables = [verdicts(rng, [0] * 20, 0.1) for _ in range(400)]
    assert sum("slower" in table or "faster" in table for table in tables) <= 8


def test_ten_percent_is_caught():
    rng = np.random.default_rng(0)
    assert sum(verdicts(rng, [0.095] + [0] * 19, 0.015)[0] == "slower" for _ in range(100)) >= 97


@pytest.mark.parametrize(("change", "expected"), [(0.06, "same"), (0.2, "slower")])
def test_a_change_below_the_threshold_is_not_reported(change, expected):
    assert verdicts(np.random.default_rng(0), [math.log1p(change)], 0.003, threshold=0.1) == [expected]
