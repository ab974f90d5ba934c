import time

import pytest
from support.fixtures import measure_all

from kernelfleet.kernels.vector import picks


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFLEET_CACHE", str(tmp_path))
    monkeypatch.setattr(picks, "_picked", {})
    clock = [0]
    monkeypatch.setattr(time, "perf_counter_ns", lambda: clock[0])
    return lambda costs: lambda: lambda choice: clock.__setitem__(0, clock[0] + costs[choice])


def test_the_fastest_is_picked_once_for_a_cpu_and_kept_between_processes(fresh, monkeypatch):
    assert picks.picked("x", [1, 2, 3], fresh({1: 100, 2: 80, 3: 90})) == 2
    monkeypatch.setattr(picks, "_picked", {})
    assert picks.picked("x", [1, 2, 3], lambda: pytest.fail("it was timed again")) == 2
    monkeypatch.setattr(picks, "_picked", {})
    monkeypatch.setattr(picks, "_cpu", lambda: "another")
    assert picks.picked("x", [1, 2, 3], fresh({1: 100, 2: 90, 3: 80})) == 3


def test_the_plain_choice_stands_against_a_small_gain(fresh):
    assert picks.picked("x", [1, 2], fresh({1: 100, 2: 98})) == 1


@pytest.mark.slow
def test_a_result_records_the_pick_that_it_ran_with():
    results = measure_all("matmul_q4_k", k=["t=1,k=4096,n=4096 /packed", "t=8,k=1024 /packed"], check=True)
    compilers = {result.params["t"]: result.compiler for result in results}
    assert compilers[1].startswith("numba q4_k_prefetch=")
    assert compilers[8] == "numba"
