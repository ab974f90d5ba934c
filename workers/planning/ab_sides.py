"""The two versions that ``ab`` compares, called sides. Each is a folder, or a git ref that is checked out into one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.system.git import UntrustedRepository, run_git


@dataclass(frozen=True)
class Side:
    #: What messages call this side: the folder or git ref as the user gave it.
    title: str
    #: The side's modules are imported from ``root``. Relative paths of benchmark files start from ``folder``, which is
    #: ``root`` or a folder below it.
    root: Path
    folder: Path
    #: For a git ref, its commit, and the top of the user's repository that it was checked out from. None for a folder.
    commit: str | None = None
    work_tree: Path | None = None


def import_path(root: Path, folder: Path) -> list[str]:
    """Return the folders to import a side from. They go before any installed copy, which both sides would share."""
    paths = (base / inner for base in dict.fromkeys((folder, root)) for inner in (".typing", "src", ""))
    return [str(path) for path in paths if path.is_dir()]


def _git(*arguments: str, **variables: str) -> str:
    done = run_git(*arguments, variables=variables)
    if done.returncode:
        raise InputError("git: " + done.stderr.strip().rpartition("\n")[2])
    return done.stdout.rstrip("\n")


def commit_of(ref: str) -> str | None:
    """Return the commit that a ref names in the current repository, or None if there is no such ref or no git."""
    try:
        return _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except UntrustedRepository:
        raise
    except (ValueError, FileNotFoundError):
        return None


def sides_of(names: Sequence[str], scratch: Path) -> list[Side]:
    """Turn folders and git refs into sides.

    Git refs are checked out under ``scratch``. If the current folder is compared with a git ref, the folder's
    `Side.root` becomes the top of the repository, as the ref's is, so that both sides import modules in the same way.
    """
    sides = [side_of(name, scratch / str(index)) for index, name in enumerate(names)]
    top = next((side.work_tree for side in sides if side.work_tree), None)
    return [
        replace(side, root=top) if top and not side.commit and side.folder == Path.cwd() else side for side in sides
    ]


def side_of(name: str, scratch: Path) -> Side:
    """Return a folder as a side, or check a git ref out into ``scratch``. The repository is only read."""
    if name and Path(name).is_dir():
        return Side(name, Path(name).resolve(), Path(name).resolve())
    commit = commit_of(name) or commit_of(f"origin/{name}")
    if not commit:
        advice = "in CI, fetch it first: git fetch --depth=1 origin BRANCH:BRANCH"
        raise InputError(f"{name!r} is neither a folder nor a git ref of a repository here; {advice}")
    scratch.mkdir()
    root, top = scratch / "tree", _git("rev-parse", "--show-toplevel")
    _check_out(Path(top), commit, root, scratch / "index")
    folder = root / _git("rev-parse", "--show-prefix")
    folder.mkdir(parents=True, exist_ok=True)
    return Side(name, root, folder, commit, Path(top))


def _check_out(repository: Path, commit: str, root: Path, index: Path) -> None:
    """Write a commit's files under ``root``, with those of each submodule that the repository has initialised."""
    _git("-C", str(repository), "read-tree", commit, GIT_INDEX_FILE=str(index))
    _git("-C", str(repository), "checkout-index", "--all", f"--prefix={root}/", GIT_INDEX_FILE=str(index))
    for entry in _git("-C", str(repository), "ls-tree", "-r", "-z", commit).split("\0"):
        facts, _, path = entry.partition("\t")
        # 160000 is git's file mode for a submodule.
        if facts.startswith("160000 ") and (repository / path / ".git").exists():
            try:
                _check_out(repository / path, facts.split()[2], root / path, index)
            except InputError:
                advice = f"run `git -C {path} fetch`"
                raise InputError(f"the submodule {path} lacks the commit that {commit[:10]} uses; {advice}") from None


class Commit(NamedTuple):
    id: str
    subject: str


def first_parent_line(good: str, bad: str) -> list[Commit]:
    """Return the commits from ``good`` to ``bad``, oldest first, following only the first parent of each merge."""
    ends = [commit_of(ref) or commit_of(f"origin/{ref}") for ref in (good, bad)]
    for ref, commit in zip((good, bad), ends, strict=True):
        if commit is None:
            raise InputError(f"{ref!r} is not a git ref of a repository here; run this inside the repository")

    def log(*arguments: str) -> list[Commit]:
        lines = _git("log", "--no-show-signature", "--format=%H %s", *arguments, "--").split("\n")
        return [Commit(*line.split(" ", 1)) for line in lines if line]

    descendants = set(log("--ancestry-path", f"{ends[0]}..{ends[1]}"))
    line = [commit for commit in log("--first-parent", "--reverse", f"{ends[0]}..{ends[1]}") if commit in descendants]
    if not line:
        raise InputError(f"{bad} does not come after {good}; give the older, faster commit first")
    return [*log("--max-count=1", str(ends[0])), *line]


def parent_of(commit: str) -> str:
    return _git("rev-parse", f"{commit}^")


def relative_to_here(path: Path) -> str:
    """Return the path of a file of the repository, relative to the current folder.

    ``path`` is relative to the repository's top, or absolute within this or another clone of it.
    """
    top = Path(_git("rev-parse", "--show-toplevel"))
    parts = path.parts[1:] if path.is_absolute() else path.parts
    tails = (top.joinpath(*parts[start:]) for start in range(len(parts)))
    return os.path.relpath(next((tail for tail in tails if tail.is_file()), top / path.name))
