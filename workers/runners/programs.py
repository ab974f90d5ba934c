"""The runner of a project's own benchmark programs."""

from collections.abc import Generator, Iterator, Sequence

from kernelfleet.workers.building.projects import BuildFailed
from kernelfleet.workers.model.events import Began, Event
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.project import ONLY
from kernelfleet.workers.model.records import Key, Result
from kernelfleet.workers.programs.session import Failed, Part, ProgramSession
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.stats.medians import FEWEST

#: A program gets this many times ``--budget``, because its tool spends part of that on choosing an iteration count.
_BUDGET_FACTOR = 2


def run(assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    """Run each program, and yield the results of its benchmarks.

    The result that says how the whole program ended comes last. So a resumed run that finds it can skip the program.
    """
    reported: set[Key] = set()
    for task in tasks:
        yield Began(assignment.machine.name, task)
        session = ProgramSession(assignment.place, assignment.plan.projects[ONLY], task)
        try:
            parts = yield from start(assignment, session, ONLY)
            yield from _measure(assignment, session, task, parts, reported)
        except Failed as failure:
            yield from failure.results
            yield session.planned_result(failure)


def start(assignment: Assignment, session: ProgramSession, key: str) -> Generator[Event, None, list[Part]]:
    """Build a program's project, check the program and list its benchmarks, or raise `Failed`.

    ``key`` is the project's key in `Plan.projects`.
    """
    session.refuse_if_unable()
    try:
        root = yield from assignment.built(key)
    except BuildFailed as error:
        raise Failed("crashed", str(error)) from None
    return (yield from assignment.locked(session.start(root / assignment.plan.projects[key]["folder"])))


def _measure(
    assignment: Assignment, session: ProgramSession, task: Task, parts: Sequence[Part], reported: set[Key]
) -> Iterator[Event]:
    seconds, has_results = _BUDGET_FACTOR * assignment.plan.settings.budget, False
    for part in parts:
        if part.expected and all(result.key in assignment.done for result in part.expected):
            has_results = True
            continue
        results = yield from assignment.locked(session.measure(part, seconds, FEWEST))
        if session.is_whole_command:
            yield from results
            return
        yield from _unless_repeated(results, reported)
        has_results = has_results or bool(results)
        yield Began(assignment.machine.name, task)  # So that the results so far are stored.
    if parts and not has_results:
        raise Failed("crashed", "it reported nothing")
    yield session.planned_result()


def _unless_repeated(results: Sequence[Result], reported: set[Key]) -> Iterator[Result]:
    for result in results:
        if result.key in reported:
            advice = "give the programs params that tell them apart"
            raise Failed("crashed", f"{result.benchmark} has been reported already under the same name; {advice}")
        reported.add(result.key)
        yield result
