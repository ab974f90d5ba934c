"""What ``run`` prints by default, and how the detailed tables explain their ratios."""

import re
from dataclasses import replace

import pytest
from support.commands import SAMPLES, kernelfleet
from support.fixtures import machine, store, timed

from kernelfleet.orchestrator.analysis.break_even import BlockCosts
from kernelfleet.orchestrator.analysis.skips import count_skips
from kernelfleet.orchestrator.analysis.winners import verdict_on
from kernelfleet.orchestrator.cli import case_tables, run_summary
from kernelfleet.orchestrator.cli.options import Format
from kernelfleet.orchestrator.cli.output import show
from kernelfleet.orchestrator.formats.text import duration
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.planning.selection import select

NOISY = [8, 14, 9, 13, 12, 9, 12, 12]


@pytest.fixture
def printed(tmp_path, capsys):
    def summary_and_details(results):
        db = str(tmp_path / "x.db")
        number = store(db, results, [machine("m", caches={"L1": 1 << 15})])
        with connect(db) as database:
            report = run_report(database, number)
        show([], Format.table, lambda: run_summary.draw(report))
        summary = capsys.readouterr().out
        show([], Format.table, lambda: case_tables.draw(report, report.records()))
        return summary, capsys.readouterr().out

    return summary_and_details


def skipped(variant, reason, device="cpu"):
    return Result("m", "op", {"n": 0}, variant, "skipped", reason, device)


def limits():
    peak = timed("fma", [100] * 8, flops=6400, cpu_ghz=2.0, arithmetic="f32")
    moves = [
        replace(timed("simd", [100] * 8, bytes=10_000, cpu_ghz=2.0), benchmark=kind, params={"level": level})
        for kind in ("read", "write", "copy")
        for level in ("L1", "memory")
    ]
    return [replace(result, role="ceiling") for result in (replace(peak, benchmark="peak_f32"), *moves)]


def test_the_quick_suite_fits_one_screen_with_more_cases_and_every_caveat(printed):
    plan, _ = select(["quick"], [], Settings())
    cases = [(task.benchmark, task.params) for task in plan.tasks if "take" not in task.params]
    cases += [("attention", {"heads": 16, "tokens": 512, "width": n}) for n in range(max(0, 18 - len(cases)))]
    facts = {"flops": 32_000, "cpu_ghz": 2.0, "arithmetic": "f32", "noise": ["steal", "preempted"]}
    variants = [
        timed("simd128_prefetch", [500] * 8, python_samples_ns=[1_000] * 8, **facts),
        timed("onednn", [100 * ns for ns in NOISY], clock="python", role="peer", **facts),
        skipped("ggml", "needs ggml: not installed"),
        skipped("amx", "needs amx_bf16"),
        skipped("cuda", "needs cuda: this host has no NVIDIA GPU", "cuda:0"),
    ]
    results = [replace(one, benchmark=name, params=params) for name, params in cases for one in variants]
    summary, _ = printed(limits() + results)
    assert len(summary.splitlines()) <= 60
    assert max(map(len, summary.splitlines())) <= 120
    assert all(name in summary for name, _ in cases)
    assert "Limits of 1 core: f32 peak 64.0 GOP/s, memory read 100 GB/s" in summary
    assert "100% f32 peak" in summary


def test_the_times_shown_are_those_that_were_compared(printed):
    ours = timed("simd", [13_900] * 8, python_samples_ns=[15_450] * 8)
    summary, details = printed([ours, timed("numpy", [17_000] * 8, clock="python", role="peer")])
    assert re.search(r"simd +15.4 µs\* +1.10× +numpy 17.0 µs", summary)
    assert "* Both sides were timed from Python" in summary
    assert re.search(r"simd +13.9 ± 0.1 µs +15.4 µs +1.10×", details)


def test_a_winner_that_wins_only_from_python_says_so(printed):
    jitted = timed("jitted", [5] * 8, python_samples_ns=[300] * 8)
    summary, _ = printed([jitted, timed("builtin", [170] * 8, clock="python", role="peer")])
    assert re.search(r"builtin +170 ns\* +1.76× +jitted 300 ns", summary)
    assert "called from compiled code, jitted takes only 5.00 ns" in summary


def test_a_ratio_that_the_times_do_not_explain_becomes_a_range(printed):
    # The host was slow for the only rounds that the peer ran.
    summary, details = printed([timed("a", [20] * 6 + [10] * 20), timed("peer", [40] * 6, role="peer")])
    assert re.search(r"10.0 ns +2.00–4.00× +peer 40.0 ns", summary)
    assert "2.00–4.00×" in details


def test_a_wide_interval_is_not_called_a_tie(printed):
    summary, details = printed([timed("a"), timed("twin", [10.1] * 8), timed("noisy", NOISY)])
    assert "too noisy to tell from noisy; ties with twin" in summary
    assert re.search(r"noisy .* undecided", details)
    assert re.search(r"twin .* tie", details)


def test_the_lead_is_over_a_peer_before_a_baseline_and_never_over_a_yardstick():
    ours, baseline = timed("a"), timed("scalar", [20] * 8, role="baseline")
    peer, yardstick = timed("peer", [50] * 8, role="peer"), timed("memcpy", [1] * 8, role="yardstick")
    assert verdict_on([ours, baseline, peer]).lead.rival is peer
    assert verdict_on([ours, baseline, yardstick]).lead.rival is baseline
    assert verdict_on([ours, yardstick]).lead is None


def test_noise_is_explained_with_what_it_means_for_the_verdict(printed):
    for text in printed([timed("a", noise=["clock"]), timed("b", [20] * 8, noise=["clock"])]):
        assert "the CPU's clock speed varied" in text
        assert "a winner holds unless it is marked as too noisy" in " ".join(text.split())


def test_no_absurd_interval_nameless_rate_or_zero_share(printed):
    stalled = timed("a", [714_000] * 5 + [36_000_000], bytes=1_000, items=2, cpu_ghz=2.0)
    summary, details = printed([*limits(), stalled])
    assert "~714 µs" in details
    assert "items/s" not in details
    assert "0%" not in summary + details
    assert duration(714, 200) == "714 ± 200 ns"


def test_failures_are_named_and_skips_take_one_line(printed):
    wrong = Result("m", "op", {"n": 0}, "bad", "wrong", "element 3 is off")
    skips = [skipped("t", "needs jax: not installed"), skipped("amx", "needs amx_bf16"), skipped("odd", "n is odd")]
    summary, _ = printed([timed(), wrong, *skips, skipped("gpu", "needs cuda", "cuda:0")])
    assert "wrong: op[n=0]/bad: element 3 is off\n" in summary
    assert "Skipped: 1 needs jax (not installed), 1 a GPU, 1 another CPU; 1 does not apply\n" in summary


def test_a_built_in_variant_names_the_extra_that_enables_it():
    results = [skipped("t", "needs torch: not installed"), skipped("c", "needs cupy: not installed", "cuda:0")]
    with_gpu = machine("m", gpus=[{"name": "L4", "problem": None}])
    assert count_skips(results, {"op"}, {"m": with_gpu}).extras == [
        "peers",
        "gpu",
    ]


def test_opencls_cpu_driver_is_never_called_a_gpu(printed):
    work = {"flops": 320, "arithmetic": "f32", "cpu_ghz": 2.0}
    missing = skipped("other", "needs pyopencl: not installed", "opencl:0")
    summary, details = printed([*limits(), timed("mine", device="opencl:0", clock="device", **work), missing])
    assert "50% f32 peak" in summary
    assert "Skipped: 1 needs pyopencl (install kernelfleet[opencl])\n" in summary
    for text in (summary, details):
        assert "opencl:0 (OpenCL CPU driver)" in text
        assert "GPU" not in text


@pytest.mark.parametrize(("whole", "words"), [(1, "even one value"), (999, "even all 256 values")])
def test_a_break_even_at_either_end_is_said_in_words(whole, words):
    (sentence,) = BlockCosts({"simd": whole}, {1: 10, 256: 100}).sentences()
    assert words in sentence


@pytest.mark.slow
def test_run_prints_the_summary_and_with_details_the_tables(tmp_path):
    arguments = ("run", SAMPLES / "steps.py", "-k", "n=1", "--budget", 0.01)
    summary = kernelfleet(*arguments, cwd=tmp_path).stdout
    assert re.search(r"step\[n=1\]/negate +[\d.]+ .s", summary)
    assert kernelfleet("results", "--summary", cwd=tmp_path).stdout == summary
    assert kernelfleet(*arguments, "--details", cwd=tmp_path).stdout == kernelfleet("results", cwd=tmp_path).stdout


def test_a_fault_that_fails_many_results_is_given_once_and_whole(printed):
    reason = (
        "exited with code 1 while the case was being set up: " + "the library could not be loaded; " * 3 + "the end"
    )
    crashed = [Result("m", "op", {"n": n}, "v", "crashed", reason) for n in range(30)]
    summary, _ = printed([*crashed, Result("m", "op", {"n": 30}, "v", "wrong", "element 3 is off")])
    assert f"crashed: op[n=0]/v and 29 more: {reason}" in " ".join(summary.split())
    assert "wrong: op[n=30]/v: element 3 is off" in summary


def test_a_check_prints_what_a_bug_report_needs(tmp_path):
    targets = (SAMPLES / "steps.py", SAMPLES / "misbehaving.py", "-k", "step[", "-k", "tiny/zeros")
    done = kernelfleet("run", *targets, "--check", cwd=tmp_path, KERNELFLEET_MACHINE="secret-name")
    assert done.returncode == 1, done.stderr
    assert len(done.stdout.splitlines()) <= 20
    assert re.match(r"kernelfleet \S+ \(code \w+\), run --check\nMachine: .*\nFeatures: ", done.stdout)
    assert re.search(r"numba\s[\d.]+", done.stdout)
    assert "Verified: 6\nwrong: tiny[n=64]/zeros: " in done.stdout
    assert "secret-name" not in done.stdout
