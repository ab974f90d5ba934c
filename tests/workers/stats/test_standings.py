import numpy as np
import pytest
from support.fixtures import timed

from kernelfleet.workers.stats import standings
from kernelfleet.workers.stats.medians import estimate, paired_ratio


@pytest.mark.parametrize(("count", "ranks"), [(1, (1, 1)), (6, (1, 6)), (9, (2, 8)), (20, (6, 15)), (100, (40, 61))])
def test_the_interval_takes_the_sign_tests_ranks(count, ranks):
    assert estimate(range(1, count + 1))[1:] == ranks


def test_the_interval_covers_a_skewed_median_95_times_in_100():
    intervals = [estimate(samples) for samples in np.random.default_rng(0).lognormal(0, 1, (2000, 25)).tolist()]
    assert 0.94 < np.mean([low <= 1 <= high for _, low, high in intervals]) < 0.98


def test_what_slows_a_whole_round_cancels():
    weather = [1, 3, 1, 9, 2, 1, 5]
    assert paired_ratio([11 * w for w in weather], [10 * w for w in weather]) == pytest.approx((1.1, 1.1, 1.1))


def test_a_speed_up_never_mixes_call_paths():
    jitted = timed("jitted", [20] * 8, python_samples_ns=[300] * 8)
    slower = timed("slower", [60] * 8, python_samples_ns=[340] * 8, role="baseline")
    peer = timed("peer", [450] * 8, clock="python", role="peer")
    standing = standings.standings([jitted, slower, peer])["jitted"]
    assert (standing.over_baseline, standing.over_peer) == pytest.approx((3, 1.5))
    assert standings.speed_up(timed("native only"), peer) is None


def test_a_threaded_variant_is_set_against_a_threaded_peer():
    case = [
        timed("t", [5] * 8, threads=2),
        timed("p1", [20] * 8, role="peer"),
        timed("p2", [10] * 8, role="peer", threads=2),
    ]
    assert standings.standings(case)["t"].over_peer == pytest.approx(2)


@pytest.mark.parametrize(
    ("other", "ranks"),
    [([11] * 8, ["winner", None]), ([10.1] * 8, ["tie", "tie"]), ([8, 14, 9, 13, 12, 9, 12, 12], ["undecided"] * 2)],
)
def test_a_small_gap_is_a_tie_an_unsure_one_undecided_and_a_yardstick_never_wins(other, ranks):
    case = [timed("a"), timed("b", other), timed("memcpy", [1] * 8, role="yardstick")]
    assert [standing.rank for standing in standings.standings(case).values()] == [*ranks, None]
