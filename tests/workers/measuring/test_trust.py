"""A real worker runs every kind of bad variant. Each must fail without affecting the others."""

import pytest
from support.commands import SAMPLES, marked, wait_for
from support.fixtures import measure


@pytest.fixture(scope="module")
def results():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STARTED_BY", "test_trust")
        return measure(SAMPLES / "misbehaving.py", timeout=4, memory=0.6)


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("tiny/zeros", "wrong", "error 1 of the output's scale"),
        ("tiny/nearly", "wrong", "tolerance 1e-06"),
        ("tiny/nan", "wrong", "NaN, or was not written: [5]"),
        ("tiny/idle", "wrong", "not written"),
        ("tiny/short", "wrong", "not written: [63]"),
        ("tiny/vandal", "wrong", "changed its input"),
        ("tiny/overrun", "wrong", "wrote past the end of argument 2"),
        ("guarded/overrun_like_the_guard", "wrong", "on new inputs, wrote past the end"),
        ("tiny/remembers", "wrong", "on new inputs"),
        ("fixed/remembers", "wrong", "on new inputs"),
        ("listed/remembers", "wrong", "on new inputs"),
        ("tiny/bad_reference", "crashed", "its reference raised ValueError"),
        ("integers/idle", "wrong", "exact"),
        ("tiny/segfault", "crashed", "SIGSEGV"),
        ("tiny/illegal", "crashed", "SIGILL"),
        ("tiny/killed", "crashed", "SIGKILL"),
        ("tiny/dies_later", "crashed", "SIGABRT"),
        ("tiny/exits", "crashed", "code 7"),
        ("tiny/raises", "crashed", "KeyError"),
        ("tiny/uncompilable", "crashed", "no_such_method"),
        ("tiny/hungry", "crashed", "0.60 GiB of memory"),
        ("tiny/spins", "timeout", "4 s"),
        ("tiny/no_module", "skipped", "needs no_such_module: not installed"),
        ("tiny/no_feature", "skipped", "needs altivec or rvv"),
        ("declared_huge/copy", "skipped", "too large for this host's memory"),
        ("huge/copy", "skipped", "too large for this host's memory"),
        ("unbuildable/copy", "crashed", "ValueError: no data"),
    ],
)
def test_a_bad_variant_has_a_reason_and_no_time(results, name, status, reason):
    result = results[name]
    assert result.status == status
    assert result.median_ns is None
    assert result.samples_ns == []
    assert reason in result.reason


@pytest.mark.parametrize(
    "name",
    [
        "tiny/right",
        "tiny/last",
        "tiny/allowed_nearly",
        "tiny/own_reference",
        "tiny/prepared",
        "fixed/right",
        "integers/right",
    ],
)
def test_the_right_variants_beside_them_are_measured(results, name):
    result = results[name]
    assert (result.status, result.reason) == ("ok", None)
    assert result.best_ns <= result.low_ns <= result.median_ns <= result.high_ns
    assert len(result.samples_ns) >= 6


def test_a_process_that_a_variant_starts_ends_with_the_worker(results):
    assert results["forks/leaves_a_process"].status == "ok"
    wait_for(lambda: not marked("STARTED_BY", "test_trust"), 5)
