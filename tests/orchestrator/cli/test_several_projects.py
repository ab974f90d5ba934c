"""Several repositories in one database, past commits, and the cache that their builds share."""

import json
import os
import shutil
import sqlite3
from contextlib import chdir, closing

import pytest
from support.commands import ROOT, kernelfleet, rows
from support.histories import import_text
from support.projects import QUICKLY, commit, git, program, project

from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.services import projects
from kernelfleet.orchestrator.services.copying import copy
from kernelfleet.orchestrator.store import open_database
from kernelfleet.workers.system.repositories import branch_in_ci, repository_at

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def shared_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELFLEET_DB", str(tmp_path / "shared.db"))
    monkeypatch.setenv("KERNELFLEET_CACHE", str(tmp_path / "cache"))


def repository(folder, seconds=0, toml=""):
    folder.mkdir(parents=True)
    return project(folder, toml + program("test", "sh run.sh"), **{"run.sh": f"sleep {seconds} # {folder}"})


def import_in(folder, days, milliseconds, location="../shared.db", commit_id=""):
    lines = "".join(f"2026-01-{day:02},m,b,{milliseconds},ms,{commit_id}\n" for day in days)
    with chdir(folder):
        return import_text(location, f"time,machine,benchmark,value,unit,commit\n{lines}")


def results_by_project(location=None):
    return frames.history(location, project="*").fillna({"project": ""}).groupby("project").size().to_dict()


def test_unrelated_repositories_never_share_a_series_even_with_one_name(tmp_path):
    first, second = repository(tmp_path / "x/app"), repository(tmp_path / "y/app", 0.03)
    for folder in (first, second):
        rows("run", *QUICKLY, cwd=folder)
    assert [(row["project"], row["series"]) for row in rows("projects")] == [("app", 1), ("app-2", 1)]
    assert [row["project"] for row in rows("history", cwd=second)] == ["app-2"]
    assert [row["case"] for row in rows("fastest")] == ["app-2: test", "app: test"]
    assert len(rows("export", cwd=second)) == 2


def test_a_gate_judges_its_own_project_and_an_acknowledgement_stays_in_it(tmp_path, location):
    one, other, new = (repository(tmp_path / name) for name in ("one", "other", "new"))
    for folder in (one, other):
        import_in(folder, range(1, 6), 1, location)
        import_in(folder, range(6, 11), 2, location)
    options = ("regressions", "--db", location, "--until", "2026-01-11")
    [finding] = rows(*options, cwd=one, code=1)
    rows(*options, "--ack", finding["finding"], "--note", "meant", cwd=one)
    assert rows(*options, cwd=one) == []
    assert [row["project"] for row in rows(*options, code=1)] == ["other"]
    done = kernelfleet(*options, cwd=new)
    assert (done.returncode, "this project has no results yet" in done.stderr) == (3, True)
    assert "did you mean 'other'" in kernelfleet(*options, "--project", "othr").stderr


def test_a_commit_that_a_reset_drops_does_not_stay_the_newest(tmp_path):
    folder = repository(tmp_path / "app")
    git(tmp_path, "clone", "-q", "app", "stale")
    dropped = commit(folder, "a mistake")

    def newest_after_a_run(where=folder):
        done = kernelfleet("run", *QUICKLY, cwd=where)
        assert done.returncode == 0, done.stderr
        return frames.latest(project="app").run[0], done.stderr

    newest_after_a_run()
    newest, said = newest_after_a_run(tmp_path / "stale")
    assert (newest, "not the newest of main" in said) == (1, True)
    git(tmp_path / "stale", "fetch", "-q")
    assert newest_after_a_run(tmp_path / "stale")[0] == 1, "a clone that is only behind drops nothing"
    git(folder, "reset", "-q", "--hard", "HEAD~")
    newest, said = newest_after_a_run()
    assert (newest, "excluded 1 run (1)" in said) == (4, True)
    git(folder, "reset", "-q", "--hard", dropped)
    newest_after_a_run()
    assert len(frames.history(project="app")) == 5


def test_clones_share_a_project_shallow_ones_too(tmp_path):
    source = repository(tmp_path / "source")
    commit(source, "second")
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{source}", "shallow")
    for day, name in enumerate(("shallow", "source"), start=1):
        import_in(tmp_path / name, [day], 1)
    assert results_by_project() == {"source": 2}
    git(source, "remote", "add", "origin", "git@example.invalid:Team/app.git")
    git(tmp_path / "shallow", "remote", "set-url", "origin", "https://user:s3cret@example.invalid/team/app")
    whole, shallow = repository_at(source), repository_at(tmp_path / "shallow")
    assert [mark[:7] for mark in whole.marks if mark in shallow.marks] == ["remote:"]
    assert "s3cret" not in shallow.as_text()


def test_a_name_comes_from_the_file_or_the_option_and_renaming_joins(tmp_path):
    folder = repository(tmp_path / "app")
    import_in(folder, [1], 1)
    commit(folder, "name it", {"kernelfleet.toml": 'project = "runtime"\n' + program("test", "true")})
    import_in(folder, [2], 1)
    rows("run", *QUICKLY, "--project", "trial", cwd=folder)
    assert results_by_project() == {"app": 1, "runtime": 1, "trial": 1}
    rows("projects", "rename", "app", "runtime")
    assert [row["project"] for row in rows("history", cwd=folder)] == ["runtime"] * 2


def test_copying_keeps_two_projects_of_one_name_apart(tmp_path):
    for day, name in enumerate("xy", start=1):
        import_in(repository(tmp_path / name / "app"), [day], 1, tmp_path / f"{name}.db")
    with open_database("x.db", write=True) as target, open_database("y.db") as source:
        for _ in range(2):
            copy(source, target)
        assert projects.names(target) == ["app", "app-2"]


@pytest.mark.parametrize("is_shallow", [False, True])
def test_a_history_that_the_last_release_stored_goes_on(tmp_path, is_shallow):
    folder = repository(tmp_path / "app")
    (folder / "kernelfleet.toml").write_text(program("show", "true"))
    old = commit(folder, "old")
    commit(folder, "new")
    shutil.copy(ROOT / "tests/formats/project-0003.db", "shared.db")
    with closing(sqlite3.connect("shared.db")) as connection, connection:
        connection.execute("UPDATE runs SET git_commit = ?", [old])
        [(params,)] = connection.execute("SELECT params FROM cases WHERE benchmark = 'show' LIMIT 1")
    table = ", ".join(f"{name} = {value!r}" for name, value in json.loads(params).items())
    commit(folder, "same case", {"kernelfleet.toml": program("show", "true", more=f"params = {{ {table} }}")})
    git(tmp_path, "clone", "-q", *["--depth=1"] * is_shallow, f"file://{folder}", "clone")
    before = frames.history(benchmark="show")
    rows("run", *QUICKLY, cwd=tmp_path / "clone", KERNELFLEET_MACHINE="sample")
    assert list(frames.history(benchmark="show").project) == ["app"] * (len(before) + 1)


def test_another_repository_does_not_take_over_a_history(tmp_path):
    own, other = repository(tmp_path / "own"), repository(tmp_path / "other")
    import_in(tmp_path, [1], 1, "shared.db", git(own, "rev-parse", "HEAD"))
    import_in(other, [2], 1)
    assert results_by_project() == {"": 1, "other": 1}
    import_in(own, [3], 1)
    assert results_by_project() == {"other": 1, "own": 2}


def test_a_range_of_commits_is_measured_once_in_the_order_of_the_history(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z")  # As after a rebase.
    folder = repository(tmp_path / "app", toml='build = "test ! -e broken"\n')
    made = [commit(folder, "one"), commit(folder, "two", {"broken": ""})]
    (folder / "broken").unlink()
    made += [commit(folder, name) for name in ("three", "four", "five")]
    (folder / "run.sh").write_text("exit 1")
    git(folder, "checkout", "-q", "--detach")
    every_other = rows("run", "--commits", "main~5..main", "--every", 2, *QUICKLY, cwd=folder)
    assert [(row["commit"], row["status"]) for row in every_other] == [(one, "measured") for one in made[::2]]
    found = rows("run", "--commits", "main~5..main", *QUICKLY, cwd=folder, code=1)
    assert [row["status"] for row in found] == [
        "already stored",
        "failed",
        "already stored",
        "measured",
        "already stored",
    ]
    assert [(row["commit"], row["branch"]) for row in rows("history")] == [(one, "main") for one in made]
    assert git(folder, "status", "--porcelain") == "M run.sh"
    assert "give --branch" in kernelfleet("run", "--commits", "HEAD~1..HEAD", cwd=folder).stderr


def test_past_commits_of_a_benchmark_file_run_their_own_code_and_continue_its_series(tmp_path):
    folder = repository(tmp_path / "app")
    commit(folder, "small", {"library.py": "SIZE = 4 << 20"})
    commit(folder, "large", {"library.py": "SIZE = 8 << 20"})
    text = """
import numpy as np
import library
from kernelfleet.kernels import Case, benchmark, grid

@benchmark(grid(n=8), reference=lambda x: x.sum())
def total(rng, n):
    return Case(rng.random(n))

@total.variant("plain")
def plain(x):
    return x.sum() * np.ones(library.SIZE, "u1")[0]
"""
    commit(folder, "benchmark", {"bench.py": text})
    rows("run", "--commits", "HEAD~3..HEAD~1", "bench.py", *QUICKLY, cwd=folder)
    rows("run", "bench.py", *QUICKLY, cwd=folder)
    found = frames.history(measure="peak_memory")
    assert list(found.value / 2**20) == pytest.approx([4, 8, 8], abs=0.5)
    assert len(found.groupby(["project", "branch", "definition_hash"])) == 1


def test_bisect_finds_a_speed_up(tmp_path):
    folder = repository(tmp_path / "app", 0.04)
    commit(folder, "same")
    culprit = commit(folder, "faster", {"run.sh": "sleep 0.01"})
    commit(folder, "same again")
    done = kernelfleet("bisect", "HEAD~3", "HEAD", "--faster", *QUICKLY, cwd=folder)
    assert done.returncode == 1, done.stderr
    assert f"{culprit[:10]} made test/default faster" in done.stdout
    assert "after the change" in done.stdout


def test_a_detached_checkout_takes_its_branch_from_the_option_or_ci_or_says_so(tmp_path):
    folder = repository(tmp_path / "app")
    git(folder, "checkout", "-q", "--detach")
    assert "HEAD is detached" in kernelfleet("run", *QUICKLY, cwd=folder).stderr
    rows("run", *QUICKLY, cwd=folder, CI_COMMIT_BRANCH="nightly")
    rows("run", *QUICKLY, "--branch", "release", cwd=folder, CI_COMMIT_BRANCH="nightly")
    assert [row["branch"] for row in rows("runs")] == ["release", "nightly", None]


@pytest.mark.parametrize(
    ("variables", "branch"),
    [
        ({"GITHUB_REF": "refs/heads/main", "GITHUB_HEAD_REF": ""}, "main"),
        ({"GITHUB_REF": "refs/pull/7/merge", "GITHUB_HEAD_REF": "fix", "GITHUB_BASE_REF": "main"}, "fix"),
        ({"GITHUB_REF": "refs/pull/7/merge", "GITHUB_HEAD_REF": "main", "GITHUB_BASE_REF": "main"}, "pull/main"),
        ({"GITHUB_REF": "refs/tags/v1"}, None),
        ({"GIT_BRANCH": "origin/main"}, "main"),
    ],
)
def test_ci_systems_name_the_branch(variables, branch):
    assert branch_in_ci(variables) == branch


def cache_mib(tmp_path):
    files = {status.st_ino: status.st_size for status in map(os.lstat, (tmp_path / "cache").rglob("*"))}
    return sum(files.values()) / 2**20


def test_the_cache_holds_an_unchanged_file_once_and_keeps_to_its_limit(tmp_path):
    folder = repository(tmp_path / "app", toml='build = "head -c 2000000 /dev/urandom > output"\n')
    (folder / "data").write_bytes(os.urandom(8 << 20))
    sizes = []
    for edit in range(4):
        (folder / "edit").write_text(str(edit))
        rows("run", *QUICKLY, cwd=folder, KERNELFLEET_CACHE_LIMIT="13MiB")
        sizes.append(cache_mib(tmp_path))
    assert sizes == pytest.approx([10, 12, 12, 12], abs=0.8)
    assert sum(row["bytes"] for row in rows("cache")) / 2**20 == pytest.approx(12, abs=0.8)
    (tmp_path / "cache/spool/unsent").write_text("a result")
    assert sum(row["bytes"] for row in rows("cache", "clean")) == 0
    assert (tmp_path / "cache/spool/unsent").exists()


def test_a_program_that_writes_to_a_shared_file_does_not_change_the_next_run(tmp_path):
    folder = repository(tmp_path / "app")
    (folder / "data").write_bytes(bytes(1 << 20))
    toml = program("test", "echo x >> data", more='check = "test $(wc -c < data) -eq 1048576"')
    commit(folder, "write", {"kernelfleet.toml": toml})
    for _ in range(2):
        assert [row["status"] for row in rows("run", *QUICKLY, cwd=folder)] == ["ok"]
