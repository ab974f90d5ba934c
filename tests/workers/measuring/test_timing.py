"""The timing method. Bounds here are orders of magnitude wide; speed targets live in tests/scale."""

import hashlib
import random
import sys
import threading
import time

import numpy as np
import pytest
from support.commands import SAMPLES, wait_for
from support.fixtures import measure

from kernelfleet.kernels import Case
from kernelfleet.workers.devices.buffers import Buffers, cold_copies
from kernelfleet.workers.measuring import jitted, noise
from kernelfleet.workers.measuring.threads import Pools, helper_clocks


@pytest.fixture(scope="module")
def results():
    return measure(SAMPLES / "timing.py")


@pytest.mark.slow
def test_in_place_strided_cold_and_threaded_cases_are_called_as_declared(results):
    failures = {name: result.reason for name, result in results.items() if result.status not in ("ok", "skipped")}
    assert not failures
    assert results["cold/never_twice"].cold


def test_slow_first_calls_do_not_move_the_median(results):
    assert results["start/slow_at_first"].median_ns < 1e6  # They took 50 ms each.


def test_cache_flushing_is_outside_the_timer(results):
    assert results["cold/never_twice"].median_ns < 1e6  # Going over every copy takes many milliseconds.


@pytest.mark.parametrize(("name", "additions"), [("pure/jitted", 20_000), ("small/jitted", 100)])
def test_pure_work_is_not_hoisted_out_of_the_native_loop(results, name, additions):
    assert results[name].clock == "native"
    assert results[name].median_ns > additions * 0.05


def test_a_jitted_variant_is_timed_from_python_too_only_beside_a_python_one(results):
    assert len(results["pure/jitted"].python_samples_ns) == len(results["pure/jitted"].samples_ns)
    assert results["pure/numpy"].clock == "python"
    assert not results["small/jitted"].python_samples_ns


def test_the_conditions_are_recorded(results):
    result = results["pools/one"]
    assert result.threads == 1
    assert result.floor_ns > 0
    assert 0.2 < result.cpu_ghz < 10
    assert results["pools/all"].status == "skipped" or results["pools/all"].threads > 1


def test_checking_verifies_and_does_not_time():
    result = measure(SAMPLES / "timing.py", k=["in_place"], check=True)["in_place/both"]
    assert result.status == "ok"
    assert result.error == 0
    assert result.median_ns is None


def test_the_cold_inputs_alone_outgrow_the_cache():
    assert all((cold_copies(2 * size, size, 1 << 20) - 1) * size >= 2 << 20 for size in (4096, 1 << 20, 3 << 20))


def test_the_native_loop_goes_round_every_copy():
    import numba

    def count(x):
        x[0] += 1

    buffers = Buffers(Case(np.zeros(1)), 3, random.Random(0))
    jitted.native_timer(numba.njit(count), None, rotates=True).bind(buffers.sets)(1, 7)
    assert [x[0] for (x,) in buffers.sets] == [2, 3, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="reads threads' clocks")
def test_settling_waits_for_a_busy_thread():
    def spin():
        hashlib.pbkdf2_hmac("sha256", b"", b"", 500_000)  # Without the GIL, as a pool's thread is.
        used.append(time.thread_time_ns())

    used, thread = [], threading.Thread(target=spin)
    thread.start()
    wait_for(lambda: used or helper_clocks().get(thread.native_id, 0) > 2e6)
    Pools([0]).settle() or thread.join()  # On a very busy host it gives up, and says so.
    so_far = helper_clocks().get(thread.native_id)
    thread.join()
    assert so_far is None or so_far > 0.9 * used[0]


def test_a_disturbed_host_is_flagged(monkeypatch):
    readings = {
        "_stolen_seconds": [0, 0, 5],
        "_queued_seconds": [0, 0, 5],
        "switches": [0, 99],
        "core_ghz": [3] * 4 + [2] * 4,
    }
    for name, values in readings.items():
        monkeypatch.setattr(noise, name, lambda *_, values=values: values.pop(0))
    watch = noise.HostMonitor([0])
    for flags in ([], ["steal", "preempted", "clock"]):
        for _ in range(4):
            watch.probe()
        assert watch.flags() == flags
