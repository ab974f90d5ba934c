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


def sides_of(names: Sequence[str], scratch: Path) -> list[Side]:
    """Beside a git ref, a folder of the work tree has the repository's root too, so that the two import alike."""
    sides = [side_of(name, scratch / str(index)) for index, name in enumerate(names)]
    top = next((side.work_tree for side in sides if side.work_tree), None)
    return [
        replace(side, root=top) if top and not side.commit and side.folder == Path.cwd() else side for side in sides
    ]


def side_of(name: str, scratch: Path) -> Side:
    """``scratch`` is a new folder, in one that outlasts the side. The repository itself is only read."""

    def git(*arguments: str, **variables: str) -> str:
        try:
            done = subprocess.run(["git", *arguments], env=os.environ | variables, capture_output=True, text=True)
        except FileNotFoundError:
            raise InputError(f"{name!r} is not a folder, and there is no git to take it for a ref") from None
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2].removeprefix("fatal: ")
            raise InputError(f"{name!r} is neither a folder nor a git ref" + (f" ({cause})" if cause else ""))
        return done.stdout.rstrip("\n")

    if name and Path(name).is_dir():
        return Side(name, Path(name).resolve(), Path(name).resolve())
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    scratch.mkdir()
    root, top, index = scratch / "tree", git("rev-parse", "--show-toplevel"), str(scratch / "index")
    git("read-tree", commit, GIT_INDEX_FILE=index)
    git("-C", top, "checkout-index", "--all", f"--prefix={root}/", GIT_INDEX_FILE=index)
    folder = root / git("rev-parse", "--show-prefix")
    folder.mkdir(parents=True, exist_ok=True)
    return Side(name, root, folder, commit, Path(top))
