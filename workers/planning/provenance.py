"""Which code a run measured, and the labels that its user gave it."""

import functools
import importlib.metadata
import itertools
import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from kernelfleet import kernels
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.workers.detection.identity import code_hash
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.project import ONLY
from kernelfleet.workers.planning.declarations import project_name
from kernelfleet.workers.planning.project_file import Declared, declared_for
from kernelfleet.workers.programs.reading.names import short_name
from kernelfleet.workers.system import repositories
from kernelfleet.workers.system.git import UntrustedRepository, run_git
from kernelfleet.workers.system.perf_events import EVENTS

_KERNELFLEET_FILE = Path(kernels.__file__).resolve()


def _measured_file(plan: Plan) -> Path:
    if ONLY in plan.projects:
        return Path(plan.projects[ONLY]["file"])
    return Path(next((task.origin for task in plan.tasks if task.origin in plan.files), _KERNELFLEET_FILE))


def commit_warning(plan: Plan, origin: Mapping[str, Any]) -> str | None:
    """Say why a run will have no commit or no branch. ``origin`` is its `provenance`."""
    file = _measured_file(plan)
    if file == _KERNELFLEET_FILE and not (file.parents[1] / ".git").exists():
        return None
    if origin["commit"] and not origin["branch"] and not (plan.duel or plan.settings.check):
        return (
            "warning: HEAD is detached, so this run is on no branch, and apart from any branch's history; give --branch"
        )
    try:
        run_git("-C", str(file.parent), "rev-parse", "--git-dir")
    except UntrustedRepository as error:
        return f"warning: this run's commit is not recorded, because {error}"
    except FileNotFoundError:
        pass
    return None


def provenance(plan: Plan, branch: str | None = None, project: str | None = None) -> dict[str, Any]:
    """Return the git state and the project of the measured code, and kernelfleet's own version and hash.

    The commit is that of the project's file or the first benchmark file, or else of a checkout of kernelfleet.
    """
    file = _measured_file(plan)
    git = functools.partial(repositories.ask, file.parent)
    tracked = bool(git("ls-files", "--", file.name))
    # An installed copy may sit in a virtual environment inside someone else's repository.
    commit = git("rev-parse", "HEAD") if tracked or file != _KERNELFLEET_FILE else None
    if branch is not None:
        branch = short_name("branch", branch)
    elif commit:
        branch = repositories.current_branch(file.parent)
    return {
        "commit": commit,
        "committed_at": commit_time(file.parent, commit) if commit else None,
        "branch": branch,
        "dirty": (not tracked or bool(git("status", "--porcelain", "--untracked-files=no"))) if commit else None,
        "version": installed_version(),
        "code_hash": code_hash(),
        **ownership(None if file == _KERNELFLEET_FILE else file, project),
    }


def ownership(path: Path | None, project: str | None) -> dict[str, Any]:
    """Say whose results those of a file or a folder are. The built-in suites, which have no path, are nobody's.

    ``project`` is its name if one was given. Otherwise ``repository`` has the marks from which the database works it
    out. ``measures`` are the project's declarations.
    """
    declared = (path and declared_for(path)) or Declared()
    project = project or os.environ.get("KERNELFLEET_PROJECT") or declared.project
    repository = repositories.repository_at(path if path.is_dir() else path.parent) if path and not project else None
    return {
        "project": project_name(project) if project else None,
        "repository": repository.as_text() if repository else "",
        "measures": declared.measures,
    }


def folder_of(plan: Plan) -> Path:
    return _measured_file(plan).parent


def commit_time(folder: Path, commit: str) -> str | None:
    """Return when a commit was made, plus a microsecond for each ancestor of the same second, as after a rebase."""
    log = repositories.ask(
        folder, "log", "--first-parent", "--no-show-signature", "--format=%ct", "-n1000", commit, "--"
    )
    if not log:
        return None
    seconds, same = next(itertools.groupby(log.split()))
    return (datetime.fromtimestamp(int(seconds), UTC) + timedelta(microseconds=len(list(same)) - 1)).isoformat()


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


def parse_counters(text: str) -> list[str]:
    """Read ``--counters``. ``perf``'s own spelling, with hyphens, will do."""
    names = list(dict.fromkeys(text.lower().replace("-", "_").replace(",", " ").split()))
    for name in names:
        if name not in EVENTS:
            raise unknown("counter", name, EVENTS)
    return names
