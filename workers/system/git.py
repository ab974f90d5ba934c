"""Run git, and tell its refusal of another user's repository apart from there being no repository."""

import os
import re
import subprocess
from collections.abc import Mapping

from kernelfleet.kernels.errors import InputError

#: The command that git suggests for a repository of another user. It is the same in every language.
_ADVICE = re.compile(r"git config --global --add safe\.directory .*")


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
