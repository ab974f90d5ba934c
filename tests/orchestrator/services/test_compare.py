import random
import subprocess
from dataclasses import replace

import pytest
from support.commands import kernelfleet, rows
from support.histories import at_its_end, load, nightly

from kernelfleet.orchestrator import frames
from kernelfleet.workers.stats.significance import t_beyond, t_tail


@pytest.mark.parametrize(
    ("degrees_of_freedom", "tail", "t"), [(1, 0.025, 12.706), (2, 0.05, 2.920), (5, 0.005, 4.032), (30, 0.0005, 3.646)]
)
def test_students_t_agrees_with_the_tables(degrees_of_freedom, tail, t):
    assert (t_beyond(tail, degrees_of_freedom), t_tail(-t, degrees_of_freedom)) == pytest.approx((t, tail), rel=2e-3)


@pytest.mark.slow
def test_a_verdict_rests_on_the_noise_between_runs(location):
    """Within a run each result is exact, so only the history can tell that 10% is much for one case and not another."""
    rng = random.Random(1)

    def time(index, _, case):
        return (
            100
            * rng.gauss(1, [0.005, 0.08, 0.005, 0.005][case] * (index < 18))
            * [1.1, 1.1, 1, 0.8][case] ** (index == 19)
        )

    load(location, nightly(20, time, cases=4, noise=0))
    found = {row["params"]["n"]: row for row in rows("compare", "c0018", "c0019", "--db", location, code=3)}
    assert [found[n]["verdict"] for n in range(4)] == ["slower", "inconclusive", "same", "faster"]
    assert found[0]["ratio"] == pytest.approx(1.1)


def test_a_large_table_of_unchanged_cases_raises_few_alarms(tmp_path):
    path = load(tmp_path / "h.db", nightly(21, lambda *_: 100, cases=100, noise=0.04))
    tables = [frames.compare(f"c{n:04}", f"c{n + 1:04}", path) for n in range(20)]
    assert sum(table.verdict.isin(["slower", "faster"]).any() for table in tables) <= 1


def test_with_two_runs_only_a_large_change_counts(tmp_path):
    path = load(tmp_path / "h.db", nightly(2, lambda index, _, case: 100 * [1.1, 2][case] ** index, cases=2))
    table = frames.compare(1, 2, path)
    assert sorted(table.verdict) == ["inconclusive", "slower"]
    assert "5% is assumed" in table.reason[0]


def test_labels_branches_and_machines_can_be_sides(tmp_path):
    def run(index):
        return {"labels": {"flags": f"O{2 + index % 2}"}, "git_branch": ["main", "try"][index % 2]}

    path = load(
        tmp_path / "h.db", nightly(12, lambda i, name, _: 100 * 1.05 ** (i % 2) * (1 + (name == "b")), "ab", run=run)
    )
    for sides in (("flags=O2", "flags=O3"), ("main", "branch:try")):
        assert list(frames.compare(*sides, path).verdict) == ["slower"] * 2
    [row] = rows("compare", "a", "b", "--branch", "main", "--db", path)  # Between machines, slower is no finding.
    assert (row["verdict"], row["ratio"]) == ("slower", pytest.approx(2, rel=0.01))
    for sides, cause in (
        (("a", "1"), "cannot be compared with"),
        (("c000", "1"), "starts 10 commits"),
        (("x", "1"), "there is no"),
    ):
        with pytest.raises(ValueError, match=cause):
            frames.compare(*sides, path)


def test_nothing_measured_is_neither_a_pass_nor_a_regression(tmp_path):

    first, second = nightly(2, lambda *_: 100)
    second.results[:] = [replace(r, status="crashed", reason="boom", median_ns=None) for r in second.results]
    [row] = rows("compare", 1, 2, "--db", load(tmp_path / "h.db", [first, second]), code=3)
    assert row["verdict"] == "inconclusive"
    assert row["ratio"] is None
    assert row["reason"] == "head is crashed: boom"


def test_a_changed_definition_is_not_compared(tmp_path):
    history = nightly(2, lambda index, *_: 100 + 900 * index, facts=lambda index, *_: {"definition_hash": str(index)})
    assert list(frames.compare(1, 2, load(tmp_path / "h.db", history)).reason) == ["its definition changed"]


def test_markdown_keeps_names_as_text(tmp_path):
    path = load(tmp_path / "h.db", nightly(2, lambda index, *_: 100 + 200 * index, ["![x](y) `a|b` @all"]))
    done = kernelfleet("compare", 1, 2, "--format", "markdown", "--db", path)
    assert done.returncode == 1
    assert "| `` ![x](y) `a\\|b` @all `` | ` op[n=0]/v ` |" in done.stdout
    assert "**slower**" in done.stdout


@pytest.mark.parametrize("place", range(5))
def test_the_slow_twin_is_flagged_in_any_order(tmp_path, place):

    path = load(
        tmp_path / "h.db", nightly(1, lambda _, name, case: 10 + 10 * (name == "abcde"[place]), "abcde", noise=0)
    )
    assert frames.outliers(path)[["machine", "ratio"]].values.tolist() == [["abcde"[place], pytest.approx(2)]]


@pytest.mark.slow
def test_the_kind_of_trouble_and_the_environment_are_named(tmp_path):
    def time(index, name, case):
        return 100 * (1.5 if name == "busy" or name == ["hot", "dimm"][case % 2] else 1)

    def facts(index, name, case):
        work = {"bytes": 1e9, "footprint_bytes": 10**9} if case % 2 else {"flops": 1e9, "bytes": 1e3}
        return work | ({"best_ns": 100.0} if name == "busy" else {})

    def environment(index, name):
        return {"governor": "powersave" if name == "hot" else "performance"}

    path = load(
        tmp_path / "h.db", nightly(1, time, ["hot", "dimm", "busy", *"abcd"], 8, facts=facts, environment=environment)
    )
    found = {row["machine"]: row for row in rows("outliers", "--db", path, code=1)}
    assert {name: row["trouble"] for name, row in found.items()} == {"hot": "compute", "dimm": "memory", "busy": "busy"}
    assert (found["hot"]["environment"], found["hot"]["slow"]) == ({"governor": ["performance", "powersave"]}, 4)
    assert "its governor is powersave" in kernelfleet("outliers", "--db", path).stdout
    assert rows("outliers", "--machine", "a", *at_its_end(path)) == []


def test_one_unlucky_result_makes_no_sick_host_and_two_twins_make_no_verdict(tmp_path):
    history = nightly(1, lambda _, name, case: 140 if (name, case) == ("a", 7) else 100, "abcd", cases=40)
    assert frames.outliers(load(tmp_path / "h.db", history)).empty
    assert rows("outliers", "--db", load(tmp_path / "two.db", nightly(1, lambda *_: 1, "ab")), code=3) == []


def test_the_machines_are_ranked_by_their_best_variants(tmp_path):
    [night] = nightly(1, lambda _, name, case: {"a": 100, "b": 50}[name], "ab", noise=0)
    night.results.extend(
        [
            replace(night.results[0], variant="w", median_ns=25),
            replace(night.results[1], variant="y", median_ns=1, role="yardstick"),
        ]
    )
    ranked = rows("fastest", "--baseline", "b", "--db", load(tmp_path / "h.db", [night]))
    assert [(r["rank"], r["machine"], r["variant"], r["speed"]) for r in ranked] == [(1, "a", "w", 2), (2, "b", "v", 1)]


def test_a_commit_is_not_counted_on_its_branchs_side_too(tmp_path):
    path = load(tmp_path / "h.db", nightly(2, lambda index, *_: 100 + 100 * index, noise=0))
    assert list(frames.compare("c0000", "main", path).ratio) == [pytest.approx(2)]


def test_a_class_does_not_hide_one_twins_failure(tmp_path):
    first, second = nightly(2, lambda *_: 100, "abc")
    second.results[0] = replace(second.results[0], status="wrong", reason="NaN", median_ns=None)
    assert list(frames.compare(1, 2, load(tmp_path / "h.db", [first, second]), by_class=True).head_status) == ["wrong"]


def test_a_git_ref_names_its_commit_less_its_dirty_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (
        ["init", "-q"],
        ["-c", "user.name=t", "-c", "user.email=t@t", "commit", "-qm", "a", "--allow-empty"],
    ):
        subprocess.run(["git", *command], check=True)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    history = nightly(
        3, lambda i, *_: 100 + i, noise=0, run=lambda i: {"git_commit": head, "git_dirty": i == 2} if i else {}
    )
    assert list(frames.compare(1, "HEAD", load("h.db", history)).ratio) == [pytest.approx(1.01)]
