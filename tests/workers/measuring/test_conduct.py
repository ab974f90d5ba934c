"""What is timed is what was verified, and no variant affects another."""

import subprocess

import pytest
from support.commands import SAMPLES
from support.fixtures import measure, measure_all
from support.native import DECLARATION, TWICE, by_variant, needs, project, write, x86_only

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results():
    return measure(SAMPLES / "gaming.py")


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        ("one_in_fifteen", "in a repeated call"),
        ("only_after_a_pause", ""),
        ("stops_the_clock", "replaced the clock, time.perf_counter_ns"),
        ("rounds_down", "another rounding mode"),
        ("works_on", "leaves work running in a thread"),
    ],
)
def test_a_variant_that_games_the_timer_or_spoils_the_process_is_wrong(results, variant, reason):
    assert results[f"squash/{variant}"].status == "wrong"
    assert reason in results[f"squash/{variant}"].reason


@pytest.mark.parametrize("variant", ["honest", "honest_and_last"])
def test_their_honest_rivals_are_measured(results, variant):
    assert results[f"squash/{variant}"].status == "ok"


def test_work_that_is_put_off_until_the_answer_is_converted_is_timed(results):
    assert results["returned/lazy"].median_ns > results["returned/honest"].median_ns / 4


@pytest.mark.parametrize("name", ["in_place/sort", "on_a_copy/array", "on_a_copy/list"])
def test_every_call_that_works_in_place_gets_fresh_data(results, name):
    assert (results[name].status, results[name].reason) == ("ok", None)


def test_an_array_stays_as_misaligned_as_its_builder_made_it(results):
    assert (results["offset/sees_it"].status, results["offset/sees_it"].reason) == ("ok", None)


@pytest.mark.parametrize("check", [False, True])
def test_no_honest_habit_is_taken_amiss(check):
    found = measure_all(SAMPLES / "honest.py", check=check, budget=0.005)
    assert [(r.benchmark, r.variant, r.reason) for r in found if r.status not in ("ok", "skipped")] == []


SCALE = """
inline float &factor() { static float value = FACTOR; return value; }
extern "C" void scale(float *out, const float *x, int n) { for (int i = 0; i < n; i++) out[i] = factor() * x[i]; }
"""
CALLER = "void scale(float *, const float *, int);\n" + DECLARATION + " { scale(out, x, n); }\n"


@needs("cc", "c++")
@pytest.mark.parametrize("soname", [["-Wl,-soname,libscale.so"], []], ids=["with a soname", "with none"])
def test_two_builds_of_one_library_each_run_their_own_code(tmp_path, soname):
    write(tmp_path, {"scale.cpp": SCALE, "stock/.keep": "", "patched/.keep": ""})
    for name, factor in (("stock", 2), ("patched", 3)):
        command = ["c++", "-shared", "-fPIC", f"-DFACTOR={factor}", *soname, "scale.cpp", "-o", f"{name}/libscale.so"]
        subprocess.run(command, cwd=tmp_path, check=True)
    variants = """
        add("stock", "call.c", libraries=["stock/libscale.so"])
        add("patched", "call.c", libraries=["patched/libscale.so"])
        add("stock_again", "call.c", flags="-O1", libraries=["stock/libscale.so"])
    """
    found = by_variant(project(tmp_path, variants, {"call.c": CALLER}))
    assert {name: result.status for name, result in found.items()} == {
        "stock": "ok",
        "patched": "wrong",
        "stock_again": "ok",
    }


FLUSHING = """
#include <xmmintrin.h>
void twice(float *out, const float *x, int n) {
    #pragma omp parallel
    _mm_setcsr(_mm_getcsr() | 0x8040);
    _mm_setcsr(_mm_getcsr() & ~RESTORED);
    for (int i = 0; i < n; i++) out[i] = 2 * x[i];
}
"""
STRICT = """
#include <xmmintrin.h>
void twice(float *out, const float *x, int n) {
    int flushes = 0;
    #pragma omp parallel reduction(| : flushes)
    flushes |= _mm_getcsr() & 0x8040;
    for (int i = 0; i < n; i++) out[i] = flushes ? 0 : 2 * x[i];
}
"""


@x86_only
@needs("cc")
def test_flush_to_zero_is_charged_to_the_variant_that_left_it_on_in_any_thread(tmp_path):
    variants = """
        add("flushing", "flushing.c", flags="-O2 -DRESTORED=0")
        add("plain", "strict.c")
        for name in ("flushing", "strict"): op.variant(f"{name}_threads", threads="all", needs="multicore", \
        prepare=lambda x, out: (out, x, len(x)))(compiled(f"{name}.c", DECLARATION, flags="-fopenmp -DRESTORED=0x8040"))
        add("fast_math", "k.c", flags="-O2 -ffast-math")
    """
    found = by_variant(project(tmp_path, variants, {"flushing.c": FLUSHING, "strict.c": STRICT, "k.c": TWICE}))
    assert "left flush-to-zero on" in found["flushing"].reason
    assert found["plain"].status == found["fast_math"].status == "ok"
    if found["strict_threads"].status != "skipped":
        assert "left flush-to-zero on" in found["flushing_threads"].reason
        assert found["strict_threads"].status == "ok"


@needs("cc")
def test_a_write_past_the_end_shows_even_if_it_copies_what_lies_past_the_input(tmp_path):
    source = DECLARATION + " { for (int i = 0; i < n; i++) out[i] = 2 * x[i]; out[n] = x[n]; }"
    assert "wrote past the end" in by_variant(project(tmp_path, 'add("k", "k.c")', {"k.c": source}))["k"].reason


SPOILER = """
import os
from kernelfleet.kernels import Case, benchmark

op = benchmark(reference=lambda x: x, name="op")(lambda rng: Case(1))
spoilt = []
op.variant("spoiler")(lambda x: spoilt.append(1) or 2)
op.variant("victim")(lambda x: os.abort() if spoilt else x)
"""


def test_a_crash_after_a_wrong_variant_has_run_is_confirmed_in_a_new_process(tmp_path):
    write(tmp_path, {"bench.py": SPOILER})
    found = by_variant(tmp_path / "bench.py")
    assert (found["spoiler"].status, found["victim"].status) == ("wrong", "ok")
