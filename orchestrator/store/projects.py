"""Which project a run belongs to. Runs keep their repository's marks, and a repository is known by sharing one."""

import itertools
from collections.abc import Callable, Collection
from typing import Any, TypedDict

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.model.runs import RUNNING
from kernelfleet.orchestrator.store import schema, series
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import IN_HISTORY, IS_CEILING, cases, results, run_machines, runs
from kernelfleet.orchestrator.store.scope import among
from kernelfleet.orchestrator.store.upserts import add_new
from kernelfleet.workers.model.measures import MeasureDeclaration
from kernelfleet.workers.system.repositories import Repository

#: An arbitrary key for PostgreSQL's lock: "kfpr" in ASCII.
_NAMING_LOCK = 0x6B667072
#: Takes commits. Returns those that a repository has, and whether it would have any other commit of its project.
KnownCommits = Callable[[Collection[str]], tuple[set[str], bool]]


class ProjectRow(TypedDict):
    #: None for the results that belong to no project.
    project: str | None
    runs: int
    series: int
    last_run: str


class Naming:
    """Gives runs their projects' names in one database, within one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._by_mark: dict[str, str] = {}
        self._taken: set[str] = set()
        #: What became of each project of another database, which may be of several repositories.
        self._of_stored: dict[str, str] = {}
        pairs = sa.select(runs.c.project, runs.c.repository).group_by(runs.c.project, runs.c.repository)
        for project, repository in connection.execute(pairs.order_by(sa.func.min(runs.c.id))):
            self._learn(project, repository)

    @classmethod
    def for_writing(cls, connection: sa.Connection) -> "Naming":
        if connection.dialect.name == "postgresql":  # Two new repositories must not both take one name.
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_NAMING_LOCK)))
        return cls(connection)

    def _learn(self, project: str, repository: str | None) -> None:
        self._taken.add(project)
        for mark in Repository.from_text(repository).marks if repository and project else ():
            self._by_mark.setdefault(mark, project)

    def known(self, repository: Repository) -> str | None:
        return next((self._by_mark[mark] for mark in repository.marks if mark in self._by_mark), None)

    def name_for(self, project: str | None, repository: str | None) -> str:
        """Return a run's project. With a repository, ``project`` is only what another database called it."""
        if not repository:
            return project or ""
        parsed = Repository.from_text(repository)
        wanted = project or parsed.name
        free = (name for name in itertools.chain([wanted], map(f"{wanted}-{{}}".format, itertools.count(2))))
        name = self.known(parsed) or self._of_stored.get(project or "") or next(n for n in free if n not in self._taken)
        if project:
            self._of_stored.setdefault(project, name)
        self._learn(name, repository)
        return name


def project_of(database: Database, repository: Repository) -> str | None:
    with database.reading() as connection:
        return Naming(connection).known(repository)


def names(database: Database, in_history: bool = False) -> list[str]:
    """Return the projects that have runs. "" is among them if some run has none."""
    with database.reading() as connection:
        return sorted(
            connection.scalars(sa.select(runs.c.project).where(IN_HISTORY if in_history else sa.true()).distinct())
        )


def list_projects(database: Database) -> list[ProjectRow]:
    of_runs = sa.select(runs.c.project, sa.func.count(), sa.func.max(runs.c.started_at)).group_by(runs.c.project)
    of_series = sa.select(schema.series.c.project, sa.func.count()).where(schema.WAS_TRIED)
    with database.reading() as connection:
        counts = {row[0]: row[1] for row in connection.execute(of_series.group_by(schema.series.c.project))}
        return [
            ProjectRow(project=name or None, runs=number, series=counts.get(name, 0), last_run=last)
            for name, number, last in sorted(connection.execute(of_runs))
        ]


def declarations(database: Database) -> dict[str, dict[str, MeasureDeclaration]]:
    """Return each project's ``[measures]``, from its last run on ``main`` or ``master``, or else on any branch."""
    order = [runs.c.git_branch.is_not_distinct_from(name).desc() for name in ("main", "master")]
    place = sa.func.row_number().over(
        partition_by=runs.c.project, order_by=[*order, *(column.desc() for column in schema.RUN_ORDER)]
    )
    ranked = sa.select(runs.c.project, runs.c.measures, place.label("place"))
    newest = ranked.where(IN_HISTORY, runs.c.measures.is_not(None)).subquery()
    with database.reading() as connection:
        return {row.project: row.measures for row in connection.execute(sa.select(newest).where(newest.c.place == 1))}


def take_over_runs(database: Database, run_ids: Collection[int], known_commits: KnownCommits) -> None:
    """Give the project of some new runs those runs of no project that are of the same code, so that its series go on.

    Such a run measured one of the repository's commits. Where git cannot tell, it is one that shares a case.
    """
    is_open = (runs.c.project == "", runs.c.repository.is_(None), runs.c.status != RUNNING)
    with database.reading() as connection:
        candidates = connection.execute(sa.select(runs.c.id, runs.c.git_commit, runs.c.kind).where(*is_open)).all()
        owners = set(connection.scalars(sa.select(runs.c.project).where(among(runs.c.id, run_ids)).distinct()))
    if not candidates or len(owners) != 1 or not (project := owners.pop()):
        return
    known, is_whole = known_commits({run.git_commit for run in candidates if run.git_commit})
    taken = {run.id for run in candidates if run.git_commit in known}
    doubtful = {run.id for run in candidates if (not is_whole if run.git_commit else run.kind == "import")} - taken
    with database.writing() as connection:
        if doubtful:
            own_cases = sa.select(results.c.case_id).where(among(results.c.run_id, run_ids), ~IS_CEILING)
            sharing = sa.select(results.c.run_id).where(results.c.case_id.in_(own_cases.correlate(None)))
            taken |= set(connection.scalars(sharing.where(among(results.c.run_id, doubtful)).distinct()))
        if taken:
            move(connection, taken, "", project)


def rename(database: Database, old: str, new: str) -> int:
    """Move a project's runs to another name, which may have runs already. Return how many there were."""
    with database.writing() as connection:
        run_ids = set(connection.scalars(sa.select(runs.c.id).where(runs.c.project == old)))
        if not (old and run_ids):
            raise unknown("project", old, filter(None, connection.scalars(sa.select(runs.c.project).distinct())))
        if old == new:
            raise InputError(f"the new name must differ from {old!r}")
        move(connection, run_ids, old, new)
    return len(run_ids)


def move(connection: sa.Connection, run_ids: Collection[int], old: str, new: str) -> None:
    """Move runs from one project to another, with the acknowledgements and notices of their findings."""
    connection.execute(runs.update().where(among(runs.c.id, run_ids), runs.c.project == old), {"project": new})
    series.rebuild(connection, sa.select(run_machines.c.machine_id).where(among(run_machines.c.run_id, run_ids)))

    def has_moved(row: sa.Row[Any]) -> bool:
        """Each of these rows is dated by the first result of its change."""
        its_result = sa.select(results.c.run_id).join(cases).where(cases.c.key == row.case_key)
        return bool(old) or any(
            run in run_ids for run in connection.scalars(its_result.where(results.c.measured_at == row.at))
        )

    for table in (schema.acknowledgements, schema.notices):
        for row in filter(has_moved, connection.execute(sa.select(table).where(table.c.project == old)).all()):
            connection.execute(table.delete().where(*(key == row._mapping[key.name] for key in table.primary_key)))
            add_new(connection, table, [row._asdict() | {"project": new}])
