from dataclasses import replace

import pytest
from support.fixtures import timed

from kernelfleet.workers.measuring.run_verdict import verdict_on_run
from kernelfleet.workers.model.plan import Plan, Settings
from kernelfleet.workers.model.records import Result, case_key
from kernelfleet.workers.planning.selection import select

MUST_WIN = Plan([], must_beat={"op": {"simd": "scalar"}})


def untimed(variant, status):
    return Result("m", "op", {"n": 0}, variant, status, "needs altivec")


@pytest.mark.parametrize(
    ("statuses", "code"),
    [("ok skipped", 0), ("ok wrong", 1), ("timeout", 1), ("crashed lost", 3), ("skipped", 3), ("", 3)],
)
def test_incomplete_wins_over_a_finding(statuses, code):
    results = [untimed(status, status) for status in statuses.split()]
    assert verdict_on_run(results, Plan([])).exit_code == code


@pytest.mark.parametrize(("scalar_ns", "code"), [(10, 1), (30, 0)])
def test_a_variant_that_is_no_faster_than_it_must_be_is_a_finding(scalar_ns, code):
    assert verdict_on_run([timed("simd"), timed("scalar", [scalar_ns] * 8)], MUST_WIN).exit_code == code


def test_a_rival_that_was_skipped_is_named_and_the_run_is_incomplete():
    verdict = verdict_on_run([timed("simd"), untimed("scalar", "skipped")], MUST_WIN)
    assert verdict.exit_code == 3
    assert verdict.lines == ["incomplete: m: op[n=0]/simd must beat scalar, which was skipped: needs altivec"]


@pytest.mark.parametrize(("from_python_ns", "code"), [(50, 1), (5, 0)])
def test_a_gpu_must_beat_the_cpu_by_the_times_from_python(from_python_ns, code):
    on_gpu = replace(timed("simd", [1] * 8, clock="device"), device="cuda:0", python_samples_ns=[from_python_ns] * 8)
    assert verdict_on_run([on_gpu, timed("scalar", clock="python")], MUST_WIN).exit_code == code


def test_a_rule_can_hold_for_only_some_cases():
    plan, _ = select(["linear"], [], Settings())
    has_rule = {
        t.params["t"] * t.params["k"] * t.params["n"]: case_key("linear", t.params) in plan.must_beat
        for t in plan.tasks
    }
    assert has_rule[min(has_rule)]
    assert not has_rule[max(has_rule)]
