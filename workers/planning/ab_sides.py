"""The two versions that ``ab`` compares, called sides. Each is a folder, or a git ref that is checked out into one."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.system.git import UntrustedRepository, run_git
from kernelfleet.workers.system.versions import Version


@dataclass(frozen=True)
class Side:
    #: What messages call this side: the folder or git ref as the user gave it.
    title: str
    #: The side's modules are imported from ``root``. Relative paths of benchmark files start from ``folder``, which is
    #: ``root`` or a folder below it.
    root: Path
    folder: Path
    #: For a git ref, its commit and those of its submodules, by their paths under ``root``. Empty for a folder.
    versions: Mapping[Path, Version] = field(default_factory=dict)
    #: The work trees of both sides. Whatever a side would import from there, it imports from ``root``.
    origins: Sequence[str] = ()

    @property
    def commit(self) -> str | None:
        return self.versions[Path()].commit if self.versions else None

    @property
    def origin(self) -> Path:
        """The work tree that the side is, or whose repository it was checked out from."""
        return self.versions[Path()].repository if self.versions else self.root


def origins_of(sides: Sequence[Side]) -> list[str]:
    return sorted({str(side.origin) for side in sides}, reverse=True)  # A folder comes before the one that holds it.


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
    """Turn a base and a head, or a head alone, into sides. Each is a folder or a git ref.

    Git refs are checked out under ``scratch``. If the current folder is compared with a git ref, the folder's
    `Side.root` becomes the top of the repository, as the ref's is, so that both sides import modules in the same way.
    """
    *bases, head = names
    sides = [*(side_of(base, scratch / "0", head) for base in bases), side_of(head, scratch / "1")]
    top = next((side.origin for side in sides if side.commit), None)
    sides = [
        replace(side, root=top) if top and not side.commit and side.folder == Path.cwd() else side for side in sides
    ]
    return [replace(side, origins=origins_of(sides)) for side in sides]


def side_of(name: str, scratch: Path, head: str = "HEAD") -> Side:
    """Return a folder as a side, or check a git ref out into ``scratch``. The repository is only read.

    As in git, ``main...`` is the commit at which ``head`` left ``main``.
    """
    if name and Path(name).is_dir():
        return Side(name, Path(name).resolve(), Path(name).resolve())
    one, dots, other = name.partition("...")
    commit = _merge_base(one or "HEAD", other or head) if dots else _commit_named(name)
    scratch.mkdir()
    root, top = scratch / "tree", _git("rev-parse", "--show-toplevel")
    versions = dict(_check_out(Version(Path(top), commit), Path(), root, scratch / "index"))
    folder = root / _git("rev-parse", "--show-prefix")
    folder.mkdir(parents=True, exist_ok=True)
    return Side(name, root, folder, versions)


def _commit_named(name: str) -> str:
    commit = commit_of(name) or commit_of(f"origin/{name}")
    if not commit:
        advice = "in CI, fetch it first: git fetch origin BRANCH:BRANCH"
        raise InputError(f"{name!r} is neither a folder nor a git ref of a repository here; {advice}")
    return commit


def _merge_base(one: str, other: str) -> str:
    found = run_git("merge-base", _commit_named(one), _commit_named("HEAD" if Path(other).is_dir() else other))
    if found.returncode:
        is_shallow = _git("rev-parse", "--is-shallow-repository") == "true"
        advice = " in this shallow clone; run `git fetch --unshallow`" if is_shallow else ""
        raise InputError(f"{one} and {other} have no commit in common{advice}")
    return found.stdout.strip()


def commits_lacking(base: Side, head: Side) -> int:
    """Count the commits of base that head lacks, if both are versions of this repository and share a history."""
    head_commit = head.commit or (commit_of("HEAD") if base.commit and head.root == base.origin else None)
    if not (base.commit and head_commit) or run_git("merge-base", base.commit, head_commit).returncode:
        return 0
    return int(_git("rev-list", "--count", f"{head_commit}..{base.commit}"))


def _check_out(version: Version, path: Path, root: Path, index: Path) -> Iterator[tuple[Path, Version]]:
    """Write a commit's files under ``root / path``, with those of each submodule that the repository has initialised.

    Yield the version of each, with its path.
    """
    repository = str(version.repository)
    _git("-C", repository, "read-tree", version.commit, GIT_INDEX_FILE=str(index))
    _git("-C", repository, "checkout-index", "--all", f"--prefix={root / path}/", GIT_INDEX_FILE=str(index))
    yield path, version
    for name, commit in version.submodules().items():
        inner = version.repository / name
        if not (inner / ".git").exists():
            continue
        if run_git("-C", str(inner), "cat-file", "-e", f"{commit}^{{commit}}").returncode:
            # A plain fetch would not do, since a shallow clone gets only its branch's newest commits.
            advice = shlex.join(["git", "-C", os.path.relpath(inner), "fetch", "origin", commit])
            raise InputError(f"the submodule {path / name} lacks a commit that is needed; run `{advice}`")
        yield from _check_out(Version(inner, commit), path / name, root, index)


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
