"""Measures other than time, from measuring to the gates."""

import json
import shutil
import subprocess
import sys

import pytest
from support.commands import ROOT, kernelfleet, rows
from support.native import needs
from support.projects import PYTHON, QUICKLY, by_name, commit, need_google_benchmark, program, project

from kernelfleet.workers.measures import built_in
from kernelfleet.workers.system import perf_events

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's /proc")]
MIB = 1 << 20

BENCH = """
import numpy as np
from kernelfleet.kernels import Case, benchmark, compiled, grid

@benchmark(grid(n=[4096, 8192]), reference=lambda x: 2 * x.astype("f8"), tolerance=1e-4)
def twice(rng, n):
    np.ones(64 << 20, "u1")  # Set-up, which must not count.
    x = rng.random(n, "float32")
    return Case(x, out=np.empty_like(x))

twice.variant("c", prepare=lambda x, o: (o, x, len(x)))(compiled("k.c", "void twice(float *o, const float *x, int n)"))
"""
KERNEL = """
#include <stdlib.h>
#include <string.h>
static char *volatile pool;
static volatile const char table[%d] = {1};
void twice(float *o, const float *x, int n) {
    if (!pool) { pool = malloc(%d << 20); memset(pool, 1 + table[n %% 2], %d << 20); }
    for (int i = 0; i < n; i++) o[i] = x[i] * (2.f + %gf);
}
"""


def kernel(mib, error, table=16):
    return KERNEL % (table, mib, mib, 2 * error)


def values(row):
    return {name: reading["value"] for name, reading in row["measures"].items()}


def holding(mib):
    return f"{PYTHON} -S -c 'held = b\"x\" * ({mib} << 20)'"


def reporting(**measures):
    text = json.dumps({"zip": {name: {"value": value} for name, value in measures.items()}})
    return {"report.json": f"a log line\n{text}\n"}


@pytest.fixture
def folder(tmp_path, monkeypatch, private_cache):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@needs("cc")
def test_ab_fails_on_twice_the_memory_and_ten_times_the_error_and_judges_size_on_request(folder):
    commit(folder, "lean", {"bench.py": BENCH, "k.c": kernel(20, 5e-6), ".gitignore": "*.db*"})
    (folder / "k.c").write_text(kernel(40, 5e-5, table=MIB))
    options = ("ab", "HEAD", ".", "bench.py", *QUICKLY, "--threshold", "300%")
    found = rows(*options, code=1)
    assert [row["measure"] for row in found[:2]] == ["time", "time"]
    ratios = {(row["measure"], row["params"]["n"], row["verdict"]): row["ratio"] for row in found[2:]}
    expected = {(name, n, "worse"): ratio for name, ratio in (("peak_memory", 2), ("error", 10)) for n in (4096, 8192)}
    assert ratios == pytest.approx(expected, rel=0.05)
    [size] = rows(*options, "-k", "4096", "--measure", "code_size", code=1)
    assert (size["verdict"], size["difference"]) == ("worse", pytest.approx(MIB, rel=0.01))


def test_a_variants_memory_is_what_its_call_needs_and_its_faults_are_counted(folder):
    (folder / "bench.py").write_text("""
import mmap
import numpy as np
from kernelfleet.kernels import Case, benchmark, grid

@benchmark(grid(n=1 << 20), reference=lambda x: x + 1)
def plus(rng, n):
    x = rng.random(n)
    return Case(x, out=np.empty_like(x))

@plus.variant("lean")
def lean(x, out):
    np.add(x, 1, out=out)

@plus.variant("temporary")
def temporary(x, out):
    out[:] = x + 1

@plus.variant("pages")
def pages(x, out):
    with mmap.mmap(-1, 100 * mmap.PAGESIZE) as fresh:
        fresh[:: mmap.PAGESIZE] = bytes(100)
    np.add(x, 1, out=out)
""")
    found = {row["variant"]: values(row) for row in rows("run", "bench.py", *QUICKLY, "--counters", "page-faults")}
    assert found["lean"]["peak_memory"] < MIB / 2
    assert found["temporary"]["peak_memory"] == pytest.approx(8 * MIB, rel=0.06)
    if not perf_events.why_unavailable("page_faults"):
        assert (found["lean"]["page_faults"], found["pages"]["page_faults"]) == pytest.approx((0, 100), abs=5)


def test_a_programs_memory_is_that_of_its_whole_tree_without_the_harness(folder):
    # However late the second is, the first still holds its memory then.
    hold = f'{PYTHON} -S -c \'import os, time; held = b"x" * (60 << 20);'
    both = f"{hold} os.write(1, bytes(1 << 20))' | {hold} os.read(0, 1); time.sleep(0.6); open(0).read()'"
    toml = program("tiny", "true", more='size = "data"') + program("one", holding(60)) + program("both", both)
    project(folder, toml, data="x" * 1234)
    found = by_name(rows("run", *QUICKLY))
    assert values(found["tiny"]) == {"peak_memory": pytest.approx(2 * MIB, abs=2 * MIB), "code_size": 1234}
    assert values(found["one"])["peak_memory"] == pytest.approx(68 * MIB, rel=0.1)
    assert values(found["both"])["peak_memory"] == pytest.approx(130 * MIB, rel=0.1)


def test_counters_of_a_command_and_one_warning_for_those_that_the_host_lacks(folder):
    project(folder, program("p", holding("{mib}"), more="params = { mib = [1, 2] }"))
    done = kernelfleet("run", *QUICKLY, "--counters", "page_faults,instructions,cycles", "--format", "json")
    small, large = map(values, json.loads(done.stdout))
    if perf_events.why_unavailable("instructions"):
        assert done.stderr.count("cannot count") == 1
        assert "instructions" not in small
    elif shutil.which("perf"):
        command = f"perf stat -x, -e instructions:u {holding(1)}"
        peer = subprocess.run(command, shell=True, capture_output=True, text=True).stderr
        assert small["instructions"] == pytest.approx(int(peer.partition(",")[0]), rel=0.05)
    if not perf_events.why_unavailable("page_faults"):
        assert large["page_faults"] > small["page_faults"] > 100
    assert "did you mean 'cycles'" in kernelfleet("run", "--counters", "cycle").stderr


def test_a_multiplexed_count_is_scaled_or_refused():
    totals = [(500, 100, 100), (500, 100, 50), (500, 100, 10), (0, 0, 0)]
    assert [perf_events.scaled(perf_events.Total(*total)) for total in totals] == [500, 1000, None, 0]


def test_google_benchmarks_rates_counters_and_label_are_kept(folder):
    need_google_benchmark()
    source = """#include <benchmark/benchmark.h>
    static void BM_x(benchmark::State& s) { int v = 0; for (auto _ : s) benchmark::DoNotOptimize(++v);
      s.SetBytesProcessed(4 * s.iterations()); s.counters["drift"] = -42; s.SetLabel("avx2"); }
    BENCHMARK(BM_x);"""
    build = 'build = "c++ -O2 b.cc -lbenchmark_main -lbenchmark -lpthread -o b"\n'
    project(folder, build + program("b", "./b", "google-benchmark"), **{"b.cc": source})
    [row] = rows("run", *QUICKLY)
    assert (row["label"], row["bytes"], values(row)["drift"]) == ("avx2", pytest.approx(4), -42)
    assert row["measures"]["bytes_per_second"]["better"] == "higher"
    assert values(row)["peak_memory"] < 8 * MIB
    exported = json.loads(kernelfleet("export", "--format", "google-benchmark").stdout)["benchmarks"][0]
    assert (exported["label"], exported["drift"]) == ("avx2", -42)


DECLARED = '[measures.ratio]\nbetter = "higher"\nthreshold = "1%"\n' + program("sizes", "cat report.json", "bencher")


def test_a_declared_measure_is_gated_tracked_and_bisected(folder):
    project(folder, DECLARED, **reporting(ratio=3.0, offset=0))
    commit(folder, "Same")
    culprit = commit(folder, "Compress less", reporting(ratio=2.9, offset=-5))
    commit(folder, "Same again")
    [row] = rows("ab", "HEAD~2", "HEAD", code=1)
    assert (row["measure"], row["verdict"], row["base"], row["head"]) == ("ratio", "worse", 3.0, 2.9)
    assert [row["verdict"] for row in rows("ab", "HEAD", "HEAD~2")] == ["better"]
    [row] = rows("ab", "HEAD~2", "HEAD", "--measure", "offset", code=1)
    assert (row["ratio"], row["difference"]) == (None, -5)
    assert [row["commit"] for row in rows("bisect", "HEAD~3", "HEAD", code=1) if row["culprit"]] == [culprit]
    (folder / "report.json").write_text(reporting(offset=-5)["report.json"])
    done = kernelfleet("ab", "HEAD", ".")
    assert (done.returncode, "head has no ratio" in done.stdout) == (3, True)


def test_a_value_that_is_no_number_is_wrong(folder):
    project(folder, DECLARED, **reporting(ratio=float("nan")))
    assert [row["status"] for row in rows("run", code=1)] == ["wrong"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[measures.x]\nbetter = "more"', 'better must be "lower" or "higher"'),
        ("[measures.x]\nthreshold = 0.05", "threshold must be a percentage"),
        ("[measures.x]\ntreshold = '5%'", "did you mean 'threshold'"),
        ("[measures.time]\njudge = false", "measures.time: "),
        ("project = '*'", "stands for every project"),
    ],
)
def test_a_bad_declaration_is_named(folder, table, message):
    (folder / "kernelfleet.toml").write_text(f"{table}\n{program('p', 'true')}")
    done = kernelfleet("run")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_every_built_in_measure_is_in_the_manual():
    page = (ROOT / "docs/measures.md").read_text()
    assert [name for name in built_in() if f"`{name}`" not in page] == []


def test_ab_does_not_pass_on_a_declared_measure_that_nothing_reports(tmp_path):
    toml = "[measures.ratoi]\nexact = true\n" + program("zip", "cat report.json", "bencher")
    project(tmp_path, toml, **reporting(ratio=3, latency=1000))
    done = kernelfleet("ab", "HEAD", ".", "kernelfleet.toml", *QUICKLY, cwd=tmp_path)
    assert (done.returncode, "incomplete: no result has ratoi" in done.stderr) == (3, True)


@pytest.mark.parametrize(("programs", "code"), [("", 3), (program("p", "true"), 0)], ids=["alone", "beside programs"])
def test_ab_on_a_benchmark_file_needs_each_declared_measure_unless_it_leaves_programs_out(tmp_path, programs, code):
    bench = "from kernelfleet.kernels import *\n"
    bench += "one = benchmark(reference=lambda: 1, name='one')(lambda rng: Case())\none.variant('v')(lambda: 1)\n"
    project(tmp_path, f"[measures.instructions]\nexact = true\n{programs}", **{"bench.py": bench})
    done = kernelfleet("ab", "HEAD", ".", "bench.py", *QUICKLY, "--threshold", "200%", cwd=tmp_path)
    assert done.returncode == code, done.stderr
    assert "no result has instructions" in done.stderr
