import json
import runpy

import numpy as np
import pytest
from support.commands import shared

from kernelfleet.orchestrator import find_changes
from kernelfleet.orchestrator.analysis.changes import changes_in


def noisy(levels, spread=0.01, seed=0):
    return np.asarray(levels) * np.exp(np.random.default_rng(seed).normal(0, spread, len(levels)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], []),
        ([5], []),
        ([5, 50], []),
        ([7] * 100, []),
        ([10, 20] * 20, []),
        ([10] * 20 + [11] * 20, [20]),
        ([10] * 20 + [10.1] * 20, []),
        ([10] * 20 + [20], []),
        ([10] * 20 + [20, 20], [20]),
        ([6499, 6534, 6475, 6449, 133353, 145771], [4]),
        ([10, 10, 200, 200], [2]),
        ([200, 201, 199, 10, 10], [3]),
        ([10] * 15 + [30] * 3 + [10] * 15, []),
        ([10, 10, 10, 13, 13, 13], [3]),
        ([10] * 10 + [None, float("nan"), 0, float("inf")] + [20] * 10, [14]),
    ],
)
def test_plain_series(values, expected):
    assert find_changes(values) == expected


def test_the_unit_does_not_matter_and_a_recovery_is_a_second_change():
    series = noisy([10] * 40 + [12] * 10 + [10] * 40)
    assert find_changes(series) == find_changes(series * 1e-9) == [40, 50]


def test_more_noise_is_no_change():
    assert sum(bool(find_changes([*noisy([1] * 80, 0.01, s), *noisy([1] * 80, 0.04, s + 99)])) for s in range(30)) <= 2


def test_a_drift_is_gradual_and_not_a_staircase():
    found = changes_in(noisy(np.geomspace(1, 2, 200)))
    assert len(found) <= 3
    assert all(change.gradual for change in found)
    assert found[-1].after / found[0].before > 1.7
    assert not changes_in(noisy([1] * 100 + [2] * 100))[0].gradual


def test_disturbed_points_count_for_less():
    series = noisy([10] * 40 + [11] * 2)
    assert (find_changes(series), find_changes(series, [1] * 40 + [0.25] * 2)) == ([40], [])
    with pytest.raises(ValueError, match="a weight from 0 to 1"):
        find_changes(series, [1])


@pytest.mark.parametrize(("source", "least_f1", "most_alarms"), [("generated", 0.93, 0.02), ("planted", 0.84, 0.06)])
def test_the_scores(source, least_f1, most_alarms):
    if source == "planted":
        rows = list(map(json.loads, shared("data/series/planted.jsonl").read_text().splitlines()))
    else:
        make = runpy.run_path(shared("tools/series.py"))["make_series"]
        rows = [make(2031, index) for index in range(1200)]
    counts, _ = runpy.run_path(shared("tools/score.py"))["count"](rows, find_changes, 5)
    hits, found, true = counts.sum(axis=0)
    assert 2 * hits / (found + true) >= least_f1
    assert np.mean(counts[counts[:, 2] == 0, 1] > 0) <= most_alarms


def test_a_leap_counts_if_one_of_its_points_is_trusted():
    times = [5416, 5273, 5304, 5283, 44629, 50806, 43237]
    assert find_changes(times, [1, 1, 1, 1, 1, 0.25, 0.25]) == [4]
    assert find_changes(times, [1, 1, 1, 1, 0.25, 0.25, 0.25]) == []


@pytest.mark.parametrize("before", [2, 3, 4])
def test_an_eightfold_leap_is_found_on_a_host_whose_times_vary_twofold(before):
    rng = np.random.default_rng(before)
    for _ in range(300):
        times = np.array([1] * before + [8] * 3) * rng.choice([1, 1, 1.05, 1.3, 2], before + 3)
        assert before in find_changes(times * rng.uniform(0.99, 1.01, len(times))), times


@pytest.mark.parametrize("ratio", [1.2, 1.45])
def test_two_results_are_enough_for_a_clear_step(ratio):
    assert all(find_changes(noisy([1] * 10 + [ratio] * 2, 0.005, seed)) == [10] for seed in range(100))
