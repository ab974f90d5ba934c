"""A real CMake project with a planted slowdown: on a cluster, and in `regressions` and `bisect`."""

import math

import pytest
from support.cluster import Cluster
from support.commands import kernelfleet, rows
from support.postgres import free_port
from support.projects import checksum_with, cmake_project, commit, git, need_google_benchmark

from kernelfleet.orchestrator.analysis.bisection import Bisection

pytestmark = pytest.mark.slow

CHECKSUM = ("-k", "BM_checksum", "--budget", 0.05)
BROKEN, PLANTED, LAST = 2, 4, 5


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A repository and its commits. One does not build, and a later one does eight times the work."""
    need_google_benchmark()
    folder = tmp_path_factory.mktemp("project")
    commits = [cmake_project(folder)]
    for place in range(1, LAST + 1):
        files = checksum_with(7 * (place >= PLANTED), "mended" * (place == LAST), broken=place == BROKEN)
        commits.append(commit(folder, f"change {place}", files))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFLEET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield folder, commits


def test_regressions_on_a_cluster_finds_the_range_and_bisect_finds_its_commit(history, tmp_path):
    source, commits = history
    git(tmp_path, "clone", "-q", str(source), "clone")
    options = {"cwd": tmp_path / "clone", "KERNELFLEET_DB": str(tmp_path / "x.db")}
    with Cluster(free_port()) as cluster:
        for name in ("here", "other"):
            cluster.add(name, **({"KERNELFLEET_CACHE": str(tmp_path / "other")} if name == "other" else {}))
        # Disturbed results count fully only if they are the majority, and other tests may disturb all the late ones.
        for night, place in enumerate([0] * 2 + [LAST] * 3):
            git(options["cwd"], "reset", "-q", "--hard", commits[place])
            how = ("submit", "--address", cluster.url) if night == 0 else ("run", "--address", cluster.address)
            found = rows(*how, *CHECKSUM, "--expect", 2, **options, **cluster.variables)
            assert [(row["machine"], row["status"]) for row in found] == [("here", "ok"), ("other", "ok")]
    assert list((tmp_path / "other").glob("**/build/bench"))
    slower = [row for row in rows("regressions", code=1, **options) if row["status"] == "open"]
    assert {(row["machine"], row["from_commit"], row["to_commit"]) for row in slower} == {
        (name, commits[0], commits[LAST]) for name in ("here", "other")
    }

    (options["cwd"] / "kernels.c").write_text("unsaved work")
    finding = next(row["finding"] for row in slower if row["machine"] == "here")
    tried = rows("bisect", "--finding", finding, "--budget", 0.05, code=1, **options)
    assert [row["commit"] for row in tried if row["culprit"]] == [commits[PLANTED]]
    assert [row["commit"] for row in tried if row["verdict"] == "skipped"] == [commits[BROKEN]]
    assert (options["cwd"] / "kernels.c").read_text() == "unsaved work"
    stored = {row["finding"]: row["culprit"] for row in rows("regressions", code=1, **options)}
    assert stored[finding] == commits[PLANTED]


def test_ends_that_do_not_differ_exit_with_0(history, tmp_path):
    folder, commits = history
    tried = rows("bisect", commits[0], commits[1], *CHECKSUM, "--threshold", "200%", "--db", tmp_path / "x", cwd=folder)
    assert [(row["verdict"], row["culprit"]) for row in tried] == [("good", False)] * 2


def test_a_culprit_beside_a_commit_that_does_not_build_is_only_a_range(history, tmp_path):
    source, commits = history
    git(tmp_path, "clone", "-q", str(source), "clone")
    folder = tmp_path / "clone"
    git(folder, "reset", "-q", "--hard", commits[BROKEN])
    bad = commit(folder, "mend it, slowly", checksum_with(7))
    done = kernelfleet("bisect", commits[BROKEN - 1], bad, *CHECKSUM, "--db", tmp_path / "x.db", cwd=folder)
    assert done.returncode == 3
    assert f"{commits[BROKEN - 1][:10]}..{bad[:10]}" in done.stdout
    assert "culprit" not in done.stdout


def test_a_commit_near_the_middle_is_measured_again_and_one_that_is_clear_is_not():
    effect = math.log(1.1)
    state = Bisection(8, effect, {2: [0.1 * effect], 4: [0.55 * effect]})
    assert (state.is_unclear(2), state.is_unclear(4)) == (False, True)
