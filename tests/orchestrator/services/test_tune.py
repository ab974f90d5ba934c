"""``tune``, with real processes. How near it comes to the best, and how often it is fooled, are in scale/tune.py."""

import math
import os
import signal

import numpy as np
import pytest
from support.commands import SAMPLES, finish, kernelfleet, rows, start, wait_for
from support.native import needs

from kernelfleet.kernels import InputError, benchmark, grid
from kernelfleet.kernels.dispatch import load_table
from kernelfleet.orchestrator import frames
from kernelfleet.workers.stats.search import Search

pytestmark = pytest.mark.slow

TUNABLE = SAMPLES / "tunable.py"
QUICKLY = ("--budget", 0.02)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return folder, rows("tune", TUNABLE, "-k", "op[", *QUICKLY, cwd=folder)


def test_each_case_gets_its_own_best_configuration(tuned):
    _, found = tuned
    assert [(row["params"], row["variant"], row["config"]) for row in found] == [
        ({"n": n}, "shaped", {"block": n}) for n in (1, 2, 3)
    ]
    assert all(row["speedup"] > 2 for row in found)
    assert {row["tried"] for row in found} == {7}


def test_a_configuration_that_fails_is_dropped_and_reported(tuned):
    _, found = tuned
    dropped = {one["config"]["block"]: (one["status"], one["reason"]) for one in found[0]["dropped"]}
    assert {block: status for block, (status, _) in dropped.items()} == {4: "wrong", 5: "crashed", 6: "crashed"}
    assert "no such block" in dropped[5][1]


def test_tuning_is_stored_outside_the_history_and_survives_an_export(tuned, location):
    folder, found = tuned
    assert frames.history(folder / "kernelfleet.db").empty
    assert kernelfleet("export", "-o", "all.jsonl", cwd=folder).returncode == 0
    rows("import", folder / "all.jsonl", "--db", location)
    assert rows("tune", "--resume", 1, "--db", location) == found


def test_the_winners_are_choices_for_dispatch(tuned):
    folder, _ = tuned
    picks = [rows("dispatch", "choose", "--benchmark", "op", n, cwd=folder)[0] for n in (1, 3)]
    assert [(pick["variant"], pick["config"]) for pick in picks] == [("shaped", {"block": 1}), ("shaped", {"block": 3})]


def test_a_default_is_exported_with_the_configuration_that_was_measured(tuned):
    folder, _ = tuned
    for name in ("table.json", "table.hpp"):
        options = ("--benchmark", "op", "--variant", "shaped", "-o", name)
        assert kernelfleet("dispatch", "export", *options, cwd=folder).returncode == 0
    [default] = [choice for choice in load_table(folder / "table.json").choices if choice.name == "shaped"]
    assert default.config == tuned[1][0]["default"] != {}
    assert f'"shaped", "shaped", "-Dblock={default.config["block"]}"' in (folder / "table.hpp").read_text()


def test_run_measures_the_default(tmp_path):
    found = rows("run", TUNABLE, "-k", "single/bad_default", "-k", "single/best_first", *QUICKLY, cwd=tmp_path, code=1)
    assert {row["variant"]: row["status"] for row in found} == {"best_first": "ok", "bad_default": "wrong"}


def test_it_says_when_nothing_beats_the_default(tmp_path):
    done = kernelfleet("tune", TUNABLE, "-k", "single/best_first", *QUICKLY, cwd=tmp_path)
    assert done.returncode == 0
    assert "1.00× 3 of 3 nothing beat the default" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("variant", "code", "expected"),
    [
        ("lucky", 0, {"config": {"is_lucky": False}, "speedup": 1.0}),
        ("hanging", 0, {"config": {"wait": 0}, "dropped_count": 1}),
        ("bad_default", 1, {"status": "ok", "config": {"answer": 1}, "speedup": None}),
        ("hopeless", 1, {"status": "wrong", "config": None, "dropped_count": 2}),
        ("absent", 3, {"status": "skipped", "config": None}),
    ],
)
def test_what_can_go_wrong_in_a_search(tmp_path, variant, code, expected):
    [row] = rows(
        "tune", TUNABLE, "-k", f"single/{variant}", *QUICKLY, cwd=tmp_path, code=code, TUNABLE_MARKS=str(tmp_path)
    )
    assert {name: row[name] for name in expected} == expected


def test_ten_thousand_configurations_are_searched_within_the_time(tmp_path):
    [row] = rows("tune", TUNABLE, "-k", "single/vast", "--time", 5, *QUICKLY, cwd=tmp_path)
    assert row["space"] == 10_000
    assert 1 < row["tried"] < 2_000
    assert row["speedup"] > 1.2


def test_an_interrupted_search_keeps_its_finished_cases_and_resumes(tmp_path):
    def searched():
        return kernelfleet("results", "--format", "csv", cwd=tmp_path).stdout.count(",ok,")

    process = start("tune", TUNABLE, "-k", "op[n=1]", "-k", "op[n=2]", *QUICKLY, cwd=tmp_path, TUNABLE_HANGS_AT="2")
    wait_for(searched)
    os.killpg(process.pid, signal.SIGINT)
    assert "kernelfleet tune --resume 1" in finish(process).stderr
    [before, _] = rows("results", cwd=tmp_path)
    after = rows("tune", "--resume", 1, cwd=tmp_path)
    assert [row["config"] for row in after] == [{"block": 1}, {"block": 2}]
    assert after[0]["median_ns"] == before["median_ns"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SAMPLES / "steps.py"], "no chosen variant has anything to tune"),
        ([TUNABLE, "--time", "0"], "--time must be a positive"),
        ([TUNABLE, "--check"], "--check does not go with tune"),
        ([], "name the file"),
    ],
)
def test_a_mistake_is_named_before_a_database_is_made(tmp_path, arguments, cause):
    done = kernelfleet("tune", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ([], "a list of"),
        ({"A": [1]}, "a list of"),
        ([{"-o x": 1}], "identifiers"),
        (grid(A=range(10_001)), "at most 10,000"),
    ],
    ids=["empty", "a dict", "a flag", "too many"],
)
def test_a_bad_space_is_refused(space, cause):
    with pytest.raises(InputError, match=cause):
        benchmark(reference=None)(lambda rng: None).variant("v", tune=space)


def test_the_search_finds_a_smooth_optimum_in_a_twentieth_of_the_space_while_the_hosts_speed_drifts():
    space = grid(a=range(12), b=range(12), kind=["x", "y", "z"], c=[1, 2, 4])

    def time(config):
        return math.exp(((config["a"] - 8) ** 2 + (config["b"] - 3) ** 2) / 40 + (config["kind"] != "y") / 4)

    near = 0
    for seed in range(10):
        search, rng = Search(space, seed=seed), np.random.default_rng(seed)
        while len(search.tried) < 64:
            speed = rng.uniform(1, 2)
            search.record(
                {i: time(space[i]) * speed * rng.normal(1, 0.005) for i in search.ranking[:1] + search.suggest(4)}
            )
        near += time(space[search.ranking[0]]) < 1.02
    assert near >= 9


@needs("cc")
@pytest.mark.slow
def test_a_macro_that_changes_no_code_is_named_and_a_prototype_may_have_macros(tmp_path):
    prototype = "API float total(const float * MY_RESTRICT x, int n)"
    source = (
        "#define API static inline\n#define MY_RESTRICT __restrict\n"
        f"{prototype} {{ float sum = 0; for (INDEX i = 0; i < n; i++) sum += x[i]; return sum; }}\n"
    )
    (tmp_path / "k.c").write_text(source)
    (tmp_path / "bench.py").write_text(
        "from kernelfleet.kernels import Case, benchmark, compiled, grid\n"
        "@benchmark(reference=lambda x: x.sum())\n"
        "def total(rng): return Case(rng.random(64, 'f4'))\n"
        "space = grid(INDEX=['long', 'short'], LAENS=[1, 8])\n"
        f"code = compiled('k.c', {prototype!r}, flags='-O1 -g')\n"
        "total.variant('c', prepare=lambda x: (x, len(x)), tune=space)(code)\n"
    )
    done = kernelfleet("tune", "bench.py", "--time", 3, "--budget", 0.01, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "every value of LAENS builds the same code" in done.stdout
    assert "never uses LAENS" in done.stderr
    assert "INDEX" not in done.stderr
