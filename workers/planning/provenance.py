"""Which code a run measured, and the labels that its user gave it."""

import importlib.metadata
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernelfleet import kernels
from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.detection.identity import code_hash
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.project import ONLY
from kernelfleet.workers.system.git import UntrustedRepository, run_git

_KERNELFLEET_FILE = Path(kernels.__file__).resolve()


def _measured_file(plan: Plan) -> Path:
    if ONLY in plan.projects:
        return Path(plan.projects[ONLY]["file"])
    return Path(next((task.origin for task in plan.tasks if task.origin in plan.files), _KERNELFLEET_FILE))


def commit_warning(plan: Plan) -> str | None:
    """Say why a run will have no commit, if the measured code is in a repository that git refuses to read."""
    file = _measured_file(plan)
    if file == _KERNELFLEET_FILE and not (file.parents[1] / ".git").exists():
        return None
    try:
        run_git("-C", str(file.parent), "rev-parse", "--git-dir")
    except UntrustedRepository as error:
        return f"warning: this run's commit is not recorded, because {error}"
    except FileNotFoundError:
        pass
    return None


def provenance(plan: Plan) -> dict[str, Any]:
    """Return the git state of the measured code, and kernelfleet's own version and hash.

    The commit is that of the project's file or the first benchmark file, or else of a checkout of kernelfleet.
    """
    file = _measured_file(plan)

    def git(*arguments: str) -> str | None:
        try:
            reply = run_git("-C", str(file.parent), *arguments)
        except (FileNotFoundError, UntrustedRepository):
            return None
        return None if reply.returncode else os.fsencode(reply.stdout).decode(errors="replace").strip()

    tracked = bool(git("ls-files", "--", file.name))
    # An installed copy may sit in a virtual environment inside someone else's repository.
    commit = git("rev-parse", "HEAD") if tracked or file != _KERNELFLEET_FILE else None
    seconds = git("show", "--no-patch", "--no-show-signature", "--format=%ct", commit) if commit else None
    return {
        "commit": commit,
        "committed_at": datetime.fromtimestamp(int(seconds), UTC).isoformat() if seconds else None,
        "branch": git("symbolic-ref", "--short", "HEAD") if commit else None,
        "dirty": (not tracked or bool(git("status", "--porcelain", "--untracked-files=no"))) if commit else None,
        "version": installed_version(),
        "code_hash": code_hash(),
    }


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """Turn ``KEY=VALUE`` arguments into a dictionary."""
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and pair.isprintable()):
            raise InputError(f"a label must be printable KEY=VALUE, not {pair!r}")
        if labels.setdefault(key, value) != value:
            raise InputError(f"the label {key!r} is given twice")
    return labels


def installed_version() -> str | None:
    """Return kernelfleet's version, or None if it is run from source and not installed."""
    return next((found.version for found in importlib.metadata.distributions(name="kernelfleet")), None)
