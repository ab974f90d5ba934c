"""The projects of a database: which of them a command is about, and how each has its measures judged."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kernelfleet.kernels.errors import unknown
from kernelfleet.orchestrator.model.outcome import GateOptions
from kernelfleet.orchestrator.store import Database, projects
from kernelfleet.orchestrator.store.projects import ProjectRow
from kernelfleet.workers.model.measures import MeasureDeclaration
from kernelfleet.workers.planning import declarations
from kernelfleet.workers.planning.project_file import Declared, declared_for
from kernelfleet.workers.system import repositories

EVERY_PROJECT = declarations.EVERY_PROJECT


def list_projects(database: Database) -> list[ProjectRow]:
    return projects.list_projects(database)


def names(database: Database) -> list[str]:
    return list(filter(None, projects.names(database)))


def last_measured(database: Database) -> str | None:
    return max((row for row in list_projects(database) if row["project"]), key=lambda row: row["last_run"])["project"]


def rename(database: Database, old: str, new: str) -> int:
    return projects.rename(database, old, declarations.project_name(new))


def chosen_name(project: str | None = None) -> str | None:
    """Return the project that the user has named for this command, if any."""
    return project or os.environ.get("KERNELFLEET_PROJECT") or None


def choose(database: Database, project: str | None, for_gate: bool) -> None:
    """Narrow a database to a project: the named one, or else that of this folder's project file or repository.

    Results of no project, such as the built-in suites', are read too, except by a gate whose project has results.
    Where no project is known, all are read. A gate in a repository never judges another's results.
    """
    named = chosen_name(project)
    if named == EVERY_PROJECT:
        return
    stored = projects.names(database)
    if not named and not any(stored):
        return
    if named and named not in stored:
        raise unknown("project", named, list(filter(None, stored)))
    name = named or (declared_for(Path.cwd()) or Declared()).project
    repository = None if name else repositories.repository_at(Path.cwd())
    name = projects.project_of(database, repository) if repository else name
    if name and name in stored:
        database.projects = (name,) if for_gate and name in projects.names(database, in_history=True) else (name, "")
    elif for_gate and (name or repository):
        database.projects = ("",)


def notes_on_choice(database: Database) -> list[str]:
    """Say which results a gate has left out for being of another project, or of none."""
    chosen = database.projects
    others = [name for name in projects.names(database, in_history=True) if chosen and name not in chosen]
    if chosen and others and "" in chosen:
        return [f"this project has no results yet; --project chooses another: {', '.join(others[:10])}"]
    if chosen and "" in others:
        return [f"only {chosen[0]} is judged, and not the results of no project; --project '*' judges them too"]
    return []


@dataclass(frozen=True)
class Judging:
    """Each project's ``[measures]``, with the command's options on top."""

    options: GateOptions
    _stored: dict[str, dict[str, MeasureDeclaration]]
    #: Those of this folder's project file, which hold for whatever is read from here.
    _here: dict[str, MeasureDeclaration] | None

    def of(self, project: str) -> dict[str, MeasureDeclaration]:
        return self.options.applied_to(self._stored.get(project, {}) if self._here is None else self._here)


def judging(database: Database, options: GateOptions) -> Judging:
    here = declared_for(Path.cwd())
    is_own = here and chosen_name() in (None, here.project) and (database.projects or not names(database))
    return Judging(options, projects.declarations(database), here.measures if here and is_own else None)


def take_over_runs(database: Database, run_ids: Collection[int], folder: Path) -> None:
    """Let the project of some new runs continue any history that has none. ``folder`` is in its repository."""

    def known_commits(commits: Collection[str]) -> tuple[set[str], bool]:
        return repositories.commits_among(folder, commits), repositories.is_whole(folder)

    projects.take_over_runs(database, run_ids, known_commits)
