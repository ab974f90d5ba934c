"""A side of a comparison as a folder: the user's own, or a git ref checked out beside the work tree."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelfleet.kernels.errors import InputError


@dataclass(frozen=True)
class Side:
    title: str
    #: Its modules are imported from here. Benchmark files are named from ``folder``, which is here or below.
    root: Path
    folder: Path
    commit: str | None = None
    work_tree: Path | None = None


def import_path(root: Path, folder: Path) -> list[str]:
    """Return a side's folders, which must come before any installed copy or both sides would measure the same code."""
    paths = (one / inner for one in dict.fromkeys((folder, root)) for inner in (".typing", "src", ""))
    return [str(path) for path in paths if path.is_dir()]


def _git(*arguments: str, **variables: str) -> str:
    done = subprocess.run(["git", *arguments], env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise InputError("git: " + done.stderr.strip().rpartition("\n")[2])
    return done.stdout.rstrip("\n")


def commit_of(ref: str) -> str | None:
    """Return the commit that a ref names in the current repository, or None if there is no such ref or no git."""
    try:
        return _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except (ValueError, FileNotFoundError):
        return None


def sides_of(names: Sequence[str], scratch: Path) -> list[Side]:
    """Turn folders and git refs into sides.

    Beside a git ref, the current folder gets the repository's root too, so that the two sides import alike.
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
    if not (commit := commit_of(name)):
        raise InputError(f"{name!r} is neither a folder nor a git ref of a repository here")
    scratch.mkdir()
    root, top, index = scratch / "tree", _git("rev-parse", "--show-toplevel"), str(scratch / "index")
    _git("read-tree", commit, GIT_INDEX_FILE=index)
    _git("-C", top, "checkout-index", "--all", f"--prefix={root}/", GIT_INDEX_FILE=index)
    folder = root / _git("rev-parse", "--show-prefix")
    folder.mkdir(parents=True, exist_ok=True)
    return Side(name, root, folder, commit, Path(top))
