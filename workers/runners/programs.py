"""The runner of a project's own benchmark programs."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

from kernelfleet.workers.building.projects import BuildFailed
from kernelfleet.workers.model.events import Began, Event, Listed
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.project import ONLY, PROGRAM
from kernelfleet.workers.model.records import Key, Result, case_key
from kernelfleet.workers.programs.session import ProgramSession
from kernelfleet.workers.programs.tool import Failed
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.stats.medians import FEWEST

#: A program gets this many times ``--budget``, because its tool spends part of that on choosing an iteration count.
_BUDGET_FACTOR = 2


class ProjectPrograms:
    """The programs of the project whose key in `Plan.projects` is ``key``, on one machine."""

    def __init__(self, assignment: Assignment, key: str) -> None:
        self._assignment, self._key = assignment, key
        project = assignment.plan.projects[key]
        self._sessions = {
            case_key(task.benchmark, task.params): ProgramSession(assignment.place, project, task)
            for task in assignment.plan.tasks
            if task.origin == PROGRAM and any(variant.startswith(key) for variant in task.variants)
        }
        self._reported: dict[Key, ProgramSession] = {}

    def session_of(self, task: Task) -> ProgramSession:
        return self._sessions[case_key(task.benchmark, task.params)]

    def prepare(self, session: ProgramSession) -> Generator[Event, None, None]:
        """Build the project, check a program and list its benchmarks, or raise `Failed`.

        A program's names must not depend on which others a run measures, or the second of two that share a name would
        sometimes write to the first one's series. So the earlier ones are listed even if they are not to be measured.
        """
        assignment = self._assignment
        session.refuse_if_unable()
        try:
            root = yield from assignment.built(self._key)
        except BuildFailed as error:
            raise Failed("crashed", str(error)) from None
        yield from assignment.locked(session.check(root))
        if assignment.plan.settings.check or session.is_whole_command:
            return
        yield from assignment.locked(session.list_benchmarks(root))
        for earlier in self._sessions.values():
            if earlier is session or session.is_second:
                break
            if session.could_clash_with(earlier):
                with suppress(Failed):
                    earlier.refuse_if_unable()
                    yield from assignment.locked(earlier.list_benchmarks(root))
                session.is_second = session.shares_names_with(earlier)

    def told_apart(self, session: ProgramSession, results: Sequence[Result]) -> list[Result]:
        """Rename any result that another program has reported already, although their commands did not show that."""
        return [
            result if self._reported.setdefault(result.key, session) is session else session.as_second(result)
            for result in results
        ]


def run(assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    """Run each program, and yield the results of its benchmarks.

    The result that says how the whole program ended comes last. So a resumed run that finds it can skip the program.
    """
    programs = ProjectPrograms(assignment, ONLY)
    for task in tasks:
        yield Began(assignment.machine.name, task)
        session = programs.session_of(task)
        try:
            yield from programs.prepare(session)
            yield from _measure(assignment, programs, session)
        except Failed as failure:
            yield from programs.told_apart(session, failure.results)
            yield session.planned_result(failure)


def _measure(assignment: Assignment, programs: ProjectPrograms, session: ProgramSession) -> Iterator[Event]:
    machine, seconds = assignment.machine.name, _BUDGET_FACTOR * assignment.plan.settings.budget
    parts = session.parts()
    parts = [part for part in parts if not part.expected or any(r.key not in assignment.done for r in part.expected)]
    if count := sum(len(part.expected) for part in parts):
        yield Listed(machine, session.task, count)
    for part in parts:
        yield Began(machine, session.task, part.title)  # The results so far are stored now.
        results = yield from assignment.locked(session.measure(part, seconds, FEWEST))
        yield from programs.told_apart(session, results)
        if session.is_whole_command:
            return
    yield session.planned_result()
