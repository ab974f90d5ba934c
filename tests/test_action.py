"""The GitHub action's script, in real repositories that are checked out as actions/checkout does it."""

import json
import os
import subprocess
import sys

import pytest
from support.commands import ROOT, kernelfleet
from support.native import needs
from support.projects import QUICKLY, commit, git, program

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("private_cache")]

#: The time is the sum of two files, of which one is in a submodule.
TOML = program("nap", "sleep $(cat own) $(cat library/time)")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A repository whose main got slower after two pull requests left it. Return its folder and its commits."""
    folder, library = tmp_path_factory.mktemp("server"), tmp_path_factory.mktemp("library")
    commit(library, "start", {"time": "0"})
    commit(folder, "start", {"kernelfleet.toml": TOML, "own": "0.002", ".gitignore": "*.db*"})
    git(folder, "submodule", "add", "-q", f"file://{library}", "library")
    commits = {"start": commit(folder, "Add the library")}
    commits["main"] = commit(folder, "Someone else's slowdown", {"own": "0.02"})
    commit(library, "Slow down", {"time": "0.1"})
    for branch in ("readme", "bump"):
        git(folder, "checkout", "-q", "-b", branch, commits["start"])
        if branch == "bump":
            git(folder, "submodule", "update", "-q", "--remote")
        commits[branch] = commit(folder, branch, {branch: "hello"})
        git(folder, "checkout", "-q", "-b", f"{branch}-merged", "main")
        git(folder, "merge", "-q", "--no-ff", "--no-edit", branch)
        commits[f"{branch}-merged"] = git(folder, "rev-parse", "HEAD")
    return folder, commits


def check_out(server, ref, folder):
    git(folder.parent, "init", "-q", folder.name)
    git(folder, "remote", "add", "origin", f"file://{server[0]}")
    git(folder, "fetch", "-q", "--depth=1", "origin", server[1][ref])
    git(folder, "checkout", "-q", "--detach", "FETCH_HEAD")
    git(folder, "submodule", "update", "-q", "--init", "--depth=1")
    return folder


def run_action(server, tmp_path, event, ref, branch="readme", base=""):
    """Return the exit code and the summary. As on GitHub, the event still has the base that the branch started from."""
    commits, folder = server[1], check_out(server, ref, tmp_path / "work")
    pull_request = {"base": {"sha": commits["start"]}, "head": {"sha": commits[branch]}}
    payload = (
        {"merge_group": {"base_sha": commits["main"]}} if event == "merge_group" else {"pull_request": pull_request}
    )
    files = {name: tmp_path / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "GITHUB_EVENT_PATH")}
    files["GITHUB_EVENT_PATH"].write_text(json.dumps(payload))
    variables = {"BASE": base, "FILES": "kernelfleet.toml\n", "STRICT": "false", "THRESHOLD": "100%"}
    variables |= {
        "GITHUB_EVENT_NAME": event,
        "GITHUB_SHA": commits[ref],
        "PYTHON": sys.executable,
        "RUNNER_TEMP": tmp_path,
    }
    variables = os.environ.copy() | files | variables
    code = subprocess.run(["bash", ROOT / "deploy/github-ab.sh"], cwd=folder, env=variables).returncode
    assert f"exit-code={code}\n" in files["GITHUB_OUTPUT"].read_text()
    return code, files["GITHUB_STEP_SUMMARY"].read_text()


@pytest.mark.parametrize(
    ("event", "ref", "base"),
    [
        ("pull_request", "readme-merged", "main"),
        ("merge_group", "readme-merged", "main"),
        ("pull_request_target", "readme-merged", "main"),
        ("pull_request", "readme", "start"),
    ],
)
def test_someone_elses_slowdown_does_not_fail_a_pull_request(server, tmp_path, event, ref, base):
    code, summary = run_action(server, tmp_path, event, ref)
    assert code == 0
    assert f"against {server[1][base]}" in summary
    assert "head lacks" not in summary


def test_a_pull_request_that_bumps_a_submodule_is_judged(server, tmp_path):
    code, summary = run_action(server, tmp_path, "pull_request", "bump-merged", "bump")
    assert code == 1
    assert "**slower**" in summary


@pytest.mark.parametrize(
    ("event", "base", "cause"),
    [
        ("pull_request_target", "", "not the pull request"),
        ("push", "", "give the action a base"),
        ("push", "main", "is the base"),
        ("push", "no-such-branch", "cannot be fetched"),
    ],
)
def test_it_refuses_to_compare_a_commit_with_itself_or_with_nothing(server, tmp_path, event, base, cause):
    code, summary = run_action(server, tmp_path, event, "main", base=base)
    assert code == 2
    assert cause in summary


def test_the_advice_for_a_submodule_that_lacks_the_bases_commit_works(server, tmp_path):
    folder = check_out(server, "bump", tmp_path / "work")
    git(folder, "fetch", "-q", "--depth=1", "--no-recurse-submodules", "origin", "main:main")
    refused = kernelfleet("ab", "main", ".", cwd=folder)
    assert refused.returncode == 2
    subprocess.run(refused.stderr.split("`")[1], shell=True, check=True, cwd=folder)
    assert kernelfleet("ab", "main", ".", *QUICKLY, cwd=folder).returncode == 1
    assert "git fetch --unshallow" in kernelfleet("ab", "main...", ".", cwd=folder).stderr


def test_three_dots_mean_the_commit_at_which_head_left_and_a_plain_branch_says_what_head_lacks(server, tmp_path):
    git(tmp_path, "clone", "-q", "--recurse-submodules", "-b", "readme", str(server[0]), ".")
    options = (".", "--threshold", "100%", *QUICKLY, "--format", "markdown")
    plain, dotted = (kernelfleet("ab", base, *options, cwd=tmp_path).stdout for base in ("main", "main..."))
    assert "1 faster" in plain
    assert "head lacks 1 commit of main" in plain
    assert "faster" not in dotted
    assert "head lacks" not in dotted


@needs("actionlint")
def test_actionlint_accepts_the_manuals_workflows_and_checks_them_against_the_action(tmp_path):
    gate, runners = (
        (ROOT / f"docs/guides/{name}.md").read_text().split("```yaml\n")[1].split("```")[0]
        for name in ("gate-a-pull-request", "ci-runners")
    )
    action = (ROOT / "action.yml").read_text()

    def lint(text):
        commit(tmp_path, "x", {".github/workflows/speed.yml": text, ".github/actions/kernelfleet/action.yml": action})
        return subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True).stdout

    assert lint(gate) == ""
    assert lint(runners) == ""
    assert "not defined in action" in lint(gate.replace("files:", "flies:"))
