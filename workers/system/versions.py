"""A small git repository for a project's copy, so that its build can ask git which version it is.

It has the commits and tags that lead to the copy's commit, and that commit's folders. It has no branches, remotes,
settings or earlier files.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.system.git import outside_other_repositories, run_git

#: A longer history is cut here, as in a shallow clone.
_MOST_COMMITS = 100_000
#: git's file mode for a submodule.
SUBMODULE = "160000"


@dataclass(frozen=True)
class Version:
    """A commit, and the user's repository that has it."""

    repository: Path
    commit: str
    #: Whether the copy is of that repository's work tree, which may have edits.
    is_work_tree: bool = False

    def tags(self) -> str:
        """Return the tags that lead to the commit, as git's file ``packed-refs`` lists them."""
        return self._git("for-each-ref", f"--merged={self.commit}", "--format=%(objectname) %(refname)", "refs/tags")

    def submodules(self) -> dict[str, str]:
        """Return each submodule's commit, by its path."""
        entries = (entry.partition("\t") for entry in self._git("ls-tree", "-r", "-d", "-z", self.commit).split("\0"))
        return {path: facts.split()[2] for facts, _, path in entries if facts.startswith(SUBMODULE)}

    @contextmanager
    def git_folder(self) -> Iterator[Path]:
        """Make the small repository's ``.git`` folder, which lasts for this block."""
        lines = self._git("rev-list", f"--max-count={_MOST_COMMITS}", "--parents", self.commit).splitlines()
        parents = {line.split()[0]: line.split()[1:] for line in lines}
        shallow = self.repository / self._git("rev-parse", "--git-path", "shallow").strip()
        cut = set(shallow.read_text().split() if shallow.exists() else ())
        cut = {commit for commit in parents if commit in cut or not all(one in parents for one in parents[commit])}
        tags = self.tags().splitlines()
        if len(parents) == _MOST_COMMITS:
            targets = self._git("rev-parse", *(f"{line.split()[0]}^{{commit}}" for line in tags)).split()
            tags = [line for line, target in zip(tags, targets, strict=True) if target in parents]
        objects = [*parents, *(line.split()[0] for line in tags), *self._folders(), *self._edited_files()]
        wanted = "".join(f"{name}\n" for name in objects)
        with tempfile.TemporaryDirectory(prefix="kf-") as scratch:
            folder = Path(scratch, ".git")
            for inner in ("objects/pack", "refs"):
                (folder / inner).mkdir(parents=True)
            self._git("pack-objects", "-q", "--window=0", str(folder / "objects/pack/pack"), text_in=wanted)
            sha256 = "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n" * (len(self.commit) > 40)
            texts = {
                "HEAD": f"{self.commit}\n",
                "config": f"[core]\nbare = false\n{sha256}",
                "packed-refs": "".join(f"{line}\n" for line in tags),
                "shallow": "".join(f"{commit}\n" for commit in sorted(cut)),
            }
            for name in filter(texts.get, texts):
                (folder / name).write_text(texts[name], errors="surrogateescape")
            yield folder

    def _folders(self) -> list[str]:
        entries = [entry.split() for entry in self._git("ls-tree", "-r", "-d", "-z", self.commit).split("\0") if entry]
        top = self._git("rev-parse", f"{self.commit}^{{tree}}").strip()
        return [top, *(entry[2] for entry in entries if entry[1] == "tree")]

    def _edited_files(self) -> list[str]:
        """Return the commit's version of each file that has been edited since, which ``git diff`` reads."""
        fields = self._git("diff-index", "-z", self.commit).split("\0") if self.is_work_tree else []
        changes = [change.split() for change in fields[:-1:2]]
        return [old for mode, _, old, *_ in changes if mode[1:] not in ("000000", SUBMODULE)]

    def _git(self, *arguments: str, text_in: str = "") -> str:
        done = run_git("-C", str(self.repository), "--no-replace-objects", *arguments, text_in=text_in)
        if done.returncode:
            raise InputError(f"git cannot read {self.repository}: " + done.stderr.strip().rpartition("\n")[2])
        return done.stdout


def of_work_tree(repository: Path) -> Version | None:
    """Return the version that is checked out, or None if there is no commit yet."""
    done = run_git("-C", str(repository), "rev-parse", "--verify", "--quiet", "HEAD")
    return None if done.returncode else Version(repository, done.stdout.strip(), is_work_tree=True)


def make_index(repository: Path) -> None:
    """Let git see which files of an unpacked copy are unchanged. On a host without git, no build can ask."""
    variables = outside_other_repositories(os.environ, repository)
    with suppress(FileNotFoundError):
        for arguments in (("read-tree", "HEAD"), ("update-index", "-q", "--refresh")):
            subprocess.run(["git", *arguments], cwd=repository, env=variables, capture_output=True)
