"""Real Google Benchmark programs, with the names, banners and ``main`` functions that projects have."""

import json
import os
import subprocess

import pytest
from support.commands import ROOT, kernelfleet, rows
from support.projects import QUICKLY, by_name, commit, need_google_benchmark, program, project

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("private_cache")]

#: What it does is chosen by variables, so that one build serves every test.
SOURCE = r"""
#include <benchmark/benchmark.h>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <unistd.h>
static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }
static void work(benchmark::State &state) {
    if (*setting("ERROR") && state.range(0) == 2) return state.SkipWithError(setting("ERROR"));
    long steps = 100 + atol(setting("MORE"));
    for (auto _ : state) for (long i = 0; i < steps; i++) benchmark::DoNotOptimize(i);
}
static void naps(benchmark::State &state) { for (auto _ : state) usleep(5000); }
int main(int argc, char **argv) {
    if (*setting("NO_ARGUMENTS") && argc > 1) return puts("usage: bench");
    printf(setting("BEFORE"), getpid());
    std::stringstream names(setting("NAMES"));
    for (std::string name; std::getline(names, name);) benchmark::RegisterBenchmark(name.c_str(), work)->Arg(1);
    if (*setting("SECOND")) benchmark::RegisterBenchmark("work", work)->Arg(2);
    if (*setting("THREADS")) benchmark::RegisterBenchmark("naps", naps)->UseRealTime()->Threads(2)->Threads(4096);
    benchmark::Initialize(&argc, argv);
    benchmark::ConsoleReporter screen;
    benchmark::JSONReporter file;
    benchmark::RunSpecifiedBenchmarks(&screen, *setting("FILE_REPORTER") ? &file : nullptr);
    printf(setting("AFTER"), getpid());
}
"""
#: Debian's release, and those that .ci/run installs.
RELEASES = ["system", "benchmark-oldest", "benchmark-newest"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Return a function that gives the program, as built with a release of the library."""
    need_google_benchmark()
    folder = tmp_path_factory.mktemp("bench")

    def build(release="system"):
        home, executable = ROOT / ".venv-tools" / release, folder / release / "bench"
        if release != "system" and not home.exists():
            pytest.skip(f"{release} is not installed")
        if not executable.exists():
            executable.parent.mkdir()
            flags = [f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib"] if home.exists() else []
            command = ["c++", "-xc++", "-", *flags, "-o", executable, "-lbenchmark", "-lpthread"]
            subprocess.run(command, input=SOURCE, text=True, check=True)
        return executable

    return build


def bench(executable, name="micro", more="", **variables):
    env = ", ".join(f"{key} = {json.dumps(value)}" for key, value in ({"NAMES": "work"} | variables).items())
    return program(name, str(executable), "google-benchmark", f"env = {{ {env} }}\n{more}")


def statuses(found):
    return {row["benchmark"]: row["status"] for row in found}


@pytest.mark.parametrize("release", RELEASES)
def test_each_release_gives_exactly_its_benchmarks_and_the_same_threaded_time(built, release, tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two CPUs")
    names = ["mix<unsigned char[4]>", "-(a+b)|c? $x^{{2}}", "split<'\\\\'>", "é.*"]
    settings = {"BEFORE": 'seed %d\n"benchmarks"\nstarting %%... ', "AFTER": "bye %d\n", "FILE_REPORTER": "1"}
    toml = bench(built(release), NAMES="\n".join(names), THREADS="1", **settings)
    found = by_name(rows("run", "--budget", 0.03, cwd=project(tmp_path, toml)))
    expected = {f"{name}/1": "ok" for name in names}
    assert statuses(found.values()) == expected | {
        "naps/real_time/threads:2": "ok",
        "naps/real_time/threads:4096": "skipped",
    }
    assert found["naps/real_time/threads:2"]["median_ns"] >= 5e6, "each thread sleeps for 5 ms in an iteration"
    assert found["naps/real_time/threads:4096"]["reason"].startswith("needs 4096 cores")


@pytest.mark.parametrize("settings", [{"BEFORE": "loading... "}, {"BEFORE": "work/1 is next\n"}, {"NO_ARGUMENTS": "1"}])
def test_an_only_benchmark_is_found_whatever_main_does(built, settings, tmp_path):
    assert statuses(rows("run", *QUICKLY, cwd=project(tmp_path, bench(built(), **settings)))) == {"work/1": "ok"}


def test_a_run_counts_benchmarks_and_speaks_of_no_winner(built, tmp_path):
    done = kernelfleet("run", *QUICKLY, cwd=project(tmp_path, bench(built(), NAMES="a\nb\nc")))
    assert "measuring 1 program on 1 machine" in done.stderr
    assert "measuring 3 benchmarks of micro" in done.stderr
    assert "here: 2/3 c/1" in done.stderr
    details = kernelfleet("results", cwd=tmp_path).stdout
    assert [word for word in ("winner", "ival", "variant", "default") if word in done.stdout + details] == []
    assert details.count("case") == 1, "there is one table"


def test_ab_passes_over_a_banner_and_a_benchmark_that_both_sides_decline(built, tmp_path):
    project(tmp_path, bench(built(), BEFORE="seed %d\n", SECOND="1", ERROR="no such unit"))
    options = ("--threshold", "900%", *QUICKLY)
    done = kernelfleet("ab", "HEAD", ".", *options, "--format", "json", cwd=tmp_path)
    assert done.returncode == 0
    assert [row["benchmark"] for row in json.loads(done.stdout)] == ["work/1", "work/2"]
    assert "both sides skip work/2" in done.stderr
    (tmp_path / "kernelfleet.toml").write_text(bench(built(), SECOND="1", ERROR="wrong answer"))
    assert kernelfleet("ab", "HEAD", ".", *options, cwd=tmp_path).returncode == 1


def test_the_second_program_to_report_a_name_has_its_own_series_whatever_is_measured(built, tmp_path):
    second = bench(built(), "slow", MORE="100000") + bench(built(), "other", NAMES="other")
    project(tmp_path, bench(built(), "fast") + second)
    ids = ["work/1[executable=bench]/default", "work/1[executable=bench,program=slow]/default"]
    assert [row["id"] for row in rows("run", *QUICKLY, cwd=tmp_path)] == [*ids, "other/1[executable=bench]/default"]
    assert [row["id"] for row in rows("run", "-k", ids[1], *QUICKLY, cwd=tmp_path)] == ids[1:]
    commit(tmp_path, "x", {"kernelfleet.toml": bench(built(), "fast", "needs = 'neon avx2'") + second})
    assert ids[1] in [row["id"] for row in rows("run", *QUICKLY, cwd=tmp_path)]
    commit(tmp_path, "x", {"kernelfleet.toml": second})
    compared = rows("ab", "HEAD~2", "HEAD", "-k", "work/1", "--threshold", "900%", *QUICKLY, cwd=tmp_path)
    assert [row["id"] for row in compared if row["ratio"]] == ids[1:]
