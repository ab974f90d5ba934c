"""Tell git repositories apart by *marks*, of which any two clones share one: first commits, and the remote's address.

A shallow clone lacks the first commits, and a repository that was made here has no remote.
"""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from kernelfleet.workers.model.records import digest
from kernelfleet.workers.system.git import UntrustedRepository, run_git

#: A partial clone would ask its server for an unknown commit.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1"}
#: How far a chain of clones on this host is followed.
_MOST_CLONES = 4
#: The variables in which CI systems name the branch. Those of pull requests come first.
_BRANCH_VARIABLES = (
    "GITHUB_HEAD_REF",
    "GITHUB_REF",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_BRANCH",
    "BUILDKITE_BRANCH",
    "CIRCLE_BRANCH",
    "BITBUCKET_BRANCH",
    "SYSTEM_PULLREQUEST_SOURCEBRANCH",
    "BUILD_SOURCEBRANCH",
    "CHANGE_BRANCH",
    "BRANCH_NAME",
    "GIT_BRANCH",
)
#: Those that name the branch that a pull request is to be merged into.
_TARGET_VARIABLES = (
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "SYSTEM_PULLREQUEST_TARGETBRANCH",
    "CHANGE_TARGET",
)


@dataclass(frozen=True)
class Repository:
    #: What its project is called by default: the last part of its remote's address, or of its folder.
    name: str
    marks: list[str]

    def as_text(self) -> str:
        return " ".join([*self.marks, f"name:{self.name}"])

    @classmethod
    def from_text(cls, text: str) -> "Repository":
        marks, _, name = text.partition("name:")
        return cls(name or "project", marks.split())


def ask(folder: Path, *arguments: str, text_in: str = "") -> str | None:
    """Return git's answer, or None if it fails, refuses or is not installed."""
    try:
        reply = run_git("-C", str(folder), *arguments, text_in=text_in, variables=_OFFLINE)
    except (FileNotFoundError, UntrustedRepository):
        return None
    return None if reply.returncode else os.fsencode(reply.stdout).decode(errors="replace").strip()


def repository_at(folder: Path, clones: int = _MOST_CLONES) -> Repository | None:
    """Return the repository that a folder is in, or None if there is none, or it has no commit yet."""
    roots = ask(folder, "rev-list", "--max-parents=0", "--first-parent", "HEAD", "--")
    if not roots:
        return None
    # In a shallow clone this is only the oldest commit that it has, which no unrelated repository has either.
    marks = [f"root:{commit[:16]}" for commit in roots.split()]
    top = Path(ask(folder, "rev-parse", "--show-toplevel") or folder)
    remotes = (ask(folder, "remote") or "").split()
    remote = "origin" if "origin" in remotes else next(iter(remotes), None)
    url = (ask(folder, "config", "--get", f"remote.{remote}.url") or "") if remote else ""
    if place := _place_of(url):
        return Repository(_printable(place.rpartition("/")[2]), [*marks, f"remote:{digest(place.lower())}"])
    source = top / unquote(url.removeprefix("file://")) if url.startswith("file://") else top / url
    if url and clones and source.is_dir() and (original := repository_at(source, clones - 1)):
        return Repository(original.name, list(dict.fromkeys(marks + original.marks)))
    return Repository(_printable(top.name.removesuffix(".git")), marks)


def _place_of(url: str) -> str | None:
    """Return a remote's host and path, which are the same over SSH and HTTPS. A login is left out. None for a path."""
    found = re.fullmatch(r"(?!file:)[a-z+]+://(?:[^/]*@)?([^/:]+)(?::\d*)?/(.+)", url)
    found = found or re.fullmatch(r"(?!file:)(?:[^/]*@)?([^/:]+):(.+)", url)
    return f"{found[1]}/{found[2].strip('/').removesuffix('.git')}" if found else None


def _printable(name: str) -> str:
    return "".join(letter for letter in name if letter.isprintable() and letter != "*").strip()[:100] or "project"


def is_whole(folder: Path) -> bool:
    """Say whether a folder is in a repository that has all its history."""
    return ask(folder, "rev-parse", "--is-shallow-repository") == "false"


def commits_among(folder: Path, commits: Collection[str]) -> set[str]:
    """Return those of some commits that a repository has. Only hashes count, because a name such as main moves."""
    hashes = [commit for commit in commits if re.fullmatch(r"[0-9a-f]{7,64}", commit)]
    reply = ask(folder, "cat-file", "--batch-check", text_in="".join(f"{one}\n" for one in hashes)) if hashes else None
    lines = (reply or "").splitlines()
    return {commit for commit, line in zip(hashes, lines, strict=False) if line.split()[1:2] == ["commit"]}


def dropped_from(folder: Path, branch: str, tip: str, commits: Collection[str]) -> set[str] | None:
    """Return those of a repository's commits that are neither on a branch nor on any remote's copy of it.

    Return None if that cannot be told: the clone is shallow, or no copy of the branch ends at ``tip``.
    """
    tips = ask(folder, "for-each-ref", "--format=^%(objectname)", f"refs/heads/{branch}", f"refs/remotes/*/{branch}")
    if not (tips and f"^{tip}" in tips.split() and is_whole(folder)):
        return None
    apart = ask(folder, "rev-list", "--stdin", text_in="\n".join([*commits, tips, ""]))
    if apart is None:
        return None
    return {full[:length] for full in apart.split() for length in set(map(len, commits))} & set(commits)


def current_branch(folder: Path) -> str | None:
    return ask(folder, "symbolic-ref", "--short", "HEAD") or branch_in_ci(os.environ)


def branch_in_ci(variables: Mapping[str, str]) -> str | None:
    """Return the branch that a CI system says it has checked out. A tag is none."""
    targets = {variables.get(name, "").removeprefix("refs/heads/") for name in _TARGET_VARIABLES}
    for name in _BRANCH_VARIABLES:
        branch = variables.get(name, "").removeprefix("refs/heads/")
        branch = branch.removeprefix("origin/") if name == "GIT_BRANCH" else branch
        if branch and branch.isprintable() and not branch.startswith("refs/"):
            # A pull request from a fork's own main must not be written into the history of this one.
            return f"pull/{branch}" if branch in targets else branch
    return None
