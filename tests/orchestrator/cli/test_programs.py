"""A project's own benchmark programs, on this host."""

import json
import os
import signal
import subprocess

import pytest
from support.commands import finish, kernelfleet, marked, rows, running, start, wait_for
from support.native import needs
from support.projects import PYTHON, QUICKLY, by_name, commit, git, need_google_benchmark, program, project, tiny_llama

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.planning.project_file import read_project_file

pytestmark = pytest.mark.usefixtures("private_cache")

MISBEHAVING = """
#include <benchmark/benchmark.h>
#include <unistd.h>
#include <cstdlib>
static void BM_first(benchmark::State &state) { for (auto _ : state) benchmark::DoNotOptimize(rand()); }
static void BM_aborts(benchmark::State &) { puts("last words"); fflush(stdout); abort(); }
static void BM_hangs(benchmark::State &s) { while (!access(getenv("HANG_IF"), F_OK)) usleep(1000); BM_first(s); }
BENCHMARK(BM_first)->Arg(1)->Arg(10);
BENCHMARK(BM_aborts);
BENCHMARK(BM_hangs);
BENCHMARK_MAIN();
"""


@pytest.fixture(scope="module")
def misbehaving(tmp_path_factory, private_cache):
    need_google_benchmark()
    toml = "build = 'c++ b.cc -o bench -lbenchmark -lpthread'\n"
    toml += "[programs.micro]\ncommand = './bench'\nformat = 'google-benchmark'\ntimeout = 3\n"
    return project(tmp_path_factory.mktemp("project"), toml, **{"b.cc": MISBEHAVING})


@pytest.mark.slow
def test_a_benchmark_that_crashes_or_hangs_costs_only_its_own_result(misbehaving, tmp_path):
    found = by_name(rows("run", *QUICKLY, "--db", tmp_path / "x.db", cwd=misbehaving, code=1, HANG_IF="/"))
    statuses = {name: row["status"] for name, row in found.items()}
    assert statuses == {"BM_first/1": "ok", "BM_first/10": "ok", "BM_aborts": "crashed", "BM_hangs": "timeout"}
    assert "SIGABRT" in found["BM_aborts"]["reason"]
    assert "last words" in found["BM_aborts"]["reason"]
    assert found["BM_first/1"]["verified"] is False


@pytest.mark.slow
def test_a_filter_chooses_among_a_programs_benchmarks(misbehaving, tmp_path):
    found = rows("run", "-k", "BM_first/10", *QUICKLY, "--db", tmp_path / "x.db", cwd=misbehaving)
    assert [row["benchmark"] for row in found] == ["BM_first/10"]
    done = kernelfleet("run", "-k", "nothing", "--db", tmp_path / "x.db", cwd=misbehaving)
    assert done.returncode == 2
    assert "matches 'nothing'" in done.stderr


@pytest.mark.slow
def test_resume_measures_only_the_benchmarks_that_are_missing(misbehaving, tmp_path):
    (tmp_path / "hang").touch()
    options = {"cwd": misbehaving, "KERNELFLEET_DB": str(tmp_path / "x.db"), "HANG_IF": str(tmp_path / "hang")}
    process = start("run", "-k", "BM_first", "-k", "BM_hangs", *QUICKLY, **options)
    wait_for(lambda: running("repetitions.*BM_hangs", marked("HANG_IF", options["HANG_IF"])))
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process).returncode == 130
    assert marked("HANG_IF", options["HANG_IF"]) == []
    before = by_name(json.loads(kernelfleet("results", "--format", "json", **options).stdout))
    (tmp_path / "hang").unlink()
    after = by_name(rows("run", "--resume", 1, **options))
    assert {name: row["status"] for name, row in after.items()} == dict.fromkeys(
        ["BM_first/1", "BM_first/10", "BM_hangs"], "ok"
    )
    assert after["BM_first/1"]["measured_at"] == before["BM_first/1"]["measured_at"]


@pytest.mark.slow
def test_imported_and_measured_results_continue_one_series(misbehaving, tmp_path):
    options = {"cwd": misbehaving, "KERNELFLEET_DB": str(tmp_path / "x.db")}
    (measured,) = rows("run", "-k", "BM_first/10", *QUICKLY, **options)
    script = f"c++ b.cc -o {tmp_path}/bench -lbenchmark -lpthread && {tmp_path}/bench --benchmark_filter=first/10"
    assert os.system(f"cd {misbehaving} && {script} --benchmark_min_time=0.01 --benchmark_out={tmp_path}/o.json") == 0
    rows("import", tmp_path / "o.json", "--machine", "here", **options)
    (imported,) = rows("results", "--run", 2, **options)
    same = ("id", "machine", "clock", "definition_hash")
    assert [imported[name] for name in same] == [measured[name] for name in same]


@pytest.mark.slow
def test_no_failure_reads_as_a_pass(tmp_path):
    toml = "".join(
        f"[programs.{name}]\ncommand = {json.dumps(command)}\nformat = 'llama-bench'\n"
        for name, command in {
            "exits": "sh -c 'echo why >&2; exit 7'",
            "babbles": "echo this is not JSON",
            "silent": "true",
            "empty": "sh -c 'echo []'",
            "absent": "./nowhere",
        }.items()
    )
    toml += program("unchecked", "true", more="check = 'echo bad sum; false'")
    toml += program("checked", "true", more="check = 'true'")
    toml += program("large", "true", more="inputs = ['/no/such/model.gguf']")
    toml += program("other", "true", more="needs = 'amx_bf16 neon'")
    found = by_name(rows("run", *QUICKLY, cwd=project(tmp_path, toml), code=1))
    expected = dict.fromkeys(["exits", "babbles", "silent", "empty", "absent"], "crashed")
    expected |= {"unchecked": "wrong", "checked": "ok", "large": "skipped", "other": "skipped"}
    assert {name: row["status"] for name, row in found.items()} == expected
    assert found["exits"]["reason"].endswith("code 7; its log ends:\nwhy")
    assert found["unchecked"]["reason"].endswith("bad sum")
    assert found["checked"]["verified"] is True
    assert found["large"]["reason"] == "this host has no /no/such/model.gguf"


def test_check_does_not_pass_a_program_that_has_none(tmp_path):
    (row,) = rows("run", "--check", cwd=project(tmp_path, program("p", "false")), code=3)
    assert row["status"] == "skipped"
    assert row["reason"] == "it has no check command; add one to kernelfleet.toml"


@pytest.mark.slow
def test_neither_ab_nor_bisect_passes_on_what_only_one_side_can_run(tmp_path):
    project(tmp_path, program("p", "true") + program("q", "true"))
    commit(tmp_path, "x", {"kernelfleet.toml": program("p", "true") + program("q", "true", more="needs='sve avx2'")})
    options = ("HEAD~1", "HEAD", "--threshold", "900%", *QUICKLY)
    done = kernelfleet("ab", *options, "--strict", cwd=tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (3, "judged 1 of 2 results; 1 skipped in head")
    done = kernelfleet("bisect", *options, cwd=tmp_path)
    assert done.returncode == 3
    assert "q/default is not compared: head is skipped" in done.stderr


def test_bisect_does_not_pass_on_a_program_that_fails_at_both_ends(tmp_path):
    project(tmp_path, program("p", "true") + program("q", "false"))
    commit(tmp_path, "nothing")
    done = kernelfleet("bisect", "HEAD~1", "HEAD", "--threshold", "900%", *QUICKLY, cwd=tmp_path)
    assert done.returncode == 3
    assert "q/default is not compared: head is crashed" in done.stderr


@pytest.mark.slow
def test_a_failed_build_is_a_finding_until_a_later_commit_builds(tmp_path):
    table = program("p", "true")
    codes = []
    for build in ("true", "false", "echo"):
        commit(tmp_path, build, {"kernelfleet.toml": f"build = '{build}'\n{table}", ".gitignore": "*.db*"})
        codes.append(kernelfleet("run", *QUICKLY, cwd=tmp_path).returncode)
        codes.append(kernelfleet("regressions", cwd=tmp_path).returncode)
    assert codes == [0, 3, 1, 1, 0, 3]  # 3, since the history is too short to judge.


def test_a_failed_build_is_stored_with_its_log(tmp_path):
    project(tmp_path, "build = 'echo no such header; exit 2'\n" + program("p", "true"))
    (row,) = rows("run", cwd=tmp_path, code=1)
    assert (row["status"], row["reason"]) == ("crashed", "the build exited with code 2; its log ends:\nno such header")


@pytest.mark.slow
def test_a_tree_is_built_once_and_holds_what_git_sees_with_submodules(tmp_path):
    commit((tmp_path / "library").mkdir() or tmp_path / "library", "start", {"part.txt": "1"})
    folder, log = tmp_path / "my project", tmp_path / "builds"
    folder.mkdir()
    check = "check = 'test -f library/part.txt -a -f untracked -a ! -f ignored -a -f built'"
    project(folder, f"build = 'echo x >> {log}; touch built'\n" + program("p", "true", more=check))
    git(folder, "submodule", "add", "-q", str(tmp_path / "library"), "library")
    commit(folder, "add the library")
    (folder / "untracked").touch()
    (folder / "ignored").touch()
    assert [rows("run", *QUICKLY, cwd=folder)[0]["verified"] for _ in range(2)] == [True, True]
    assert log.read_text() == "x\n"
    assert not (folder / "built").exists()
    (folder / "library/part.txt").write_text("2")
    rows("run", *QUICKLY, cwd=folder)
    assert log.read_text() == "x\nx\n"


def test_a_value_stays_one_argument_and_the_program_is_pinned_and_ended_whole(tmp_path):
    seen = tmp_path / "seen.json"
    script = (
        "import json, os, subprocess, sys\n"
        "subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        f"json.dump([sys.argv[1:], len(os.sched_getaffinity(0)), os.environ['WHAT']], open({str(seen)!r}, 'w'))\n"
    )
    value = "a b; $(touch oops)"
    more = f"params = {{ text = {json.dumps(value)} }}\nenv = {{ WHAT = '{{text}}' }}"
    project(tmp_path, program("p", f"{PYTHON} p.py --text={{text}}", more=more), **{"p.py": script})
    (row,) = rows("run", *QUICKLY, cwd=tmp_path, MARK=str(tmp_path))
    assert row["params"] == {"text": value}
    assert json.loads(seen.read_text()) == [[f"--text={value}"], 1, value]
    assert marked("MARK", str(tmp_path)) == []


@pytest.mark.slow
def test_ab_builds_a_python_projects_extension_on_each_side(tmp_path):
    bench = (
        "import ctypes, pathlib\nfrom kernelfleet.kernels import Case, benchmark\n"
        "work = ctypes.CDLL(str(pathlib.Path(__file__).with_name('work.so'))).work\n"
        "spin = benchmark(reference=lambda: 1, name='spin')(lambda rng: Case())\n"
        "spin.variant('c')(lambda: work())\n"
    )
    source = "int work(void) {{ for (volatile int i = 0; i < {}; i++); return 1; }}"
    toml = "build = 'cc -shared -fPIC work.c -o work.so'\nbenchmarks = ['bench.py']\n"
    project(tmp_path, toml, **{"bench.py": bench, "work.c": source.format(20_000)})
    (tmp_path / "work.c").write_text(source.format(200_000))
    (row,) = rows("ab", "HEAD", ".", "kernelfleet.toml", "--budget", 0.05, cwd=tmp_path, code=1)
    assert (row["id"], row["verdict"]) == ("spin/c", "slower")


@needs("llama-bench")
@pytest.mark.slow
def test_real_llama_bench_gives_tokens_per_second_for_the_price(tmp_path):
    model = tiny_llama(tmp_path / "tiny.gguf")
    (folder := tmp_path / "project").mkdir()
    command = f"llama-bench -m {model} -p 0 -n 16 -r 3 -t {{t}}"
    project(folder, f"[programs.llama]\ncommand = '{command}'\nformat = 'llama-bench'\nparams = {{ t = [1, 2] }}\n")
    measured = rows("run", cwd=folder)
    assert sorted(row["params"]["n_threads"] for row in measured) == [1, 2]
    rows("machines", "price", "here", 0.5, cwd=folder)
    (best,) = rows("fastest", cwd=folder)
    assert best["items_per_s"] == pytest.approx(max(16e9 / row["median_ns"] for row in measured))
    assert best["per_price"] == pytest.approx(best["items_per_s"] * 3600 / 0.5)
    assert "tokens/s" in kernelfleet("fastest", cwd=folder).stdout


@needs("llama-bench")
@pytest.mark.slow
def test_real_llama_bench_gets_its_count_of_threads_and_two_models_with_one_name_are_two_series(tmp_path):
    toml = ""
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        command = f"llama-bench -m {tiny_llama(tmp_path / name / 'model.gguf')} -p 0 -n 16 -r 2"
        toml += program(name, command, "llama-bench", "threads = 1")
    done = kernelfleet("run", cwd=project(tmp_path / "project", toml))
    assert done.stdout.count("tokens/s") == 2
    found = rows("results", cwd=tmp_path / "project")
    assert [(row["params"]["n_threads"], row["params"].get("program")) for row in found] == [(1, None), (1, "new")]


@needs("llama-bench")
def test_real_llama_benchs_markdown_imports_with_the_times_of_its_json(tmp_path):
    command = ["llama-bench", "-m", tiny_llama(tmp_path / "m.gguf"), "-t", "1", "-p", "8", "-n", "4", "-pg", "4,2"]
    done = subprocess.run([*command, "-b", "4,8", "-d", "0,2", "-oe", "jsonl"], capture_output=True, check=True)
    for name, text in {"a.md": done.stdout, "b.jsonl": done.stderr}.items():
        (tmp_path / name).write_bytes(text)
    rows("import", "a.md", "b.jsonl", "--machine", "box", cwd=tmp_path)
    table, lines = (rows("results", "--run", run, cwd=tmp_path) for run in (1, 2))
    assert len(table) == 12
    assert [(row["benchmark"], row["params"]["n_batch"]) for row in table] == [
        (row["benchmark"], row["params"]["n_batch"]) for row in lines
    ]
    rates = [json.loads(line)["avg_ts"] for line in done.stderr.splitlines() if line.startswith(b"{")]
    assert [row["items_per_s"] for row in table] == pytest.approx(rates, rel=1e-3)


@pytest.mark.slow
def test_bisect_counts_a_timeout_as_slow_and_is_one_row_of_runs(tmp_path):
    project(tmp_path, program("p", "sleep $(cat time)", more="timeout = 0.5"), time="0.001")
    commit(tmp_path, "nothing")
    culprit = commit(tmp_path, "blow up", {"time": "600"})
    commit(tmp_path, "nothing again")
    tried = rows("bisect", "HEAD~3", "HEAD", *QUICKLY, cwd=tmp_path, code=1)
    assert [row["commit"] for row in tried if row["culprit"]] == [culprit]
    (search,), steps = rows("runs", cwd=tmp_path), rows("runs", "--steps", cwd=tmp_path)
    assert search["kind"] == "bisect"
    assert len(steps) == 4
    assert search["timeout"] == sum(step["timeout"] for step in steps) == 3
    assert search["finished_at"] == steps[0]["finished_at"]


def test_list_names_a_projects_programs(tmp_path):
    project(tmp_path, program("p", "sleep {s}", more="params = { s = [1, 2] }"))
    assert [row["id"] for row in rows("list", cwd=tmp_path)] == ["p[s=1]/default", "p[s=2]/default"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("biuld = 'make'", ["biuld", "build"]),
        ("[programs.a]\ncomand = 'x'", ["programs.a", "comand", "command"]),
        ("[programs.a]\ncommand = 'x'\nformat = 'google_benchmark'", ["google-benchmark"]),
        ("[programs.a]\ncommand = 'x'\nformat = 'time'\nbuild = 'make'", ["belongs at the top"]),
        ("[programs.a]\ncommand = 'x {sise}'\nformat = 'time'\nparams = { size = 1 }", ["sise", "size"]),
        ("[programs.a]\ncommand = 'x'\nformat = 'time'\ntimeout = '5s'", ["timeout", "seconds"]),
        ("build = make", ["line 1"]),
        ("", ["nothing to measure"]),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, words):
    (tmp_path / "kernelfleet.toml").write_text(text)
    with pytest.raises(InputError) as raised:
        read_project_file(tmp_path / "kernelfleet.toml")
    assert [word for word in words if word not in str(raised.value)] == []
