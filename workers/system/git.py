"""Run git, and tell its refusal of another user's repository apart from there being no repository."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from kernelfleet.kernels.errors import InputError

#: The command that git suggests for a repository of another user. It is the same in every language.
_ADVICE = re.compile(r"git config --global --add safe\.directory .*")
#: Variables that point git at one repository wherever it runs. git sets them for its hooks.
_POINTERS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class UntrustedRepository(InputError):
    """git will not read a repository that belongs to another user, as a mounted one usually does in a container."""


def run_git(
    *arguments: str, text_in: str = "", variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run git and return how it ended. Raise `UntrustedRepository`, or FileNotFoundError if there is no git.

    The refusal is not overridden, because a repository's settings can name commands for git to run.
    """
    done = subprocess.run(
        ["git", *arguments],
        input=os.fsencode(text_in),
        env={**os.environ, **(variables or {})},
        capture_output=True,
    )
    # Not in text mode, which would change a carriage return in a file's name.
    output, errors = os.fsdecode(done.stdout), os.fsdecode(done.stderr)
    advice = _ADVICE.search(errors) if done.returncode else None
    if advice:
        raise UntrustedRepository(
            f"git refuses to read a repository that belongs to another user; if you trust it, run `{advice[0]}`"
        )
    return subprocess.CompletedProcess(done.args, done.returncode, output, errors)


def outside_other_repositories(environment: Mapping[str, str], root: Path) -> dict[str, str]:
    """Return an environment in which git, run under ``root``, finds no repository but one that is there."""
    kept = {name: value for name, value in environment.items() if name not in _POINTERS}
    return kept | {"GIT_CEILING_DIRECTORIES": str(root.resolve().parent)}
