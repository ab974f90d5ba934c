"""How ``ab`` samples a project's programs: in each round, both sides' builds are started once, briefly."""

import itertools
import statistics
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace

from kernelfleet.workers.model.events import Began, Event
from kernelfleet.workers.model.measures import Readings
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Key, Result
from kernelfleet.workers.model.sides import BASE, HEAD, SIDES, named, unnamed
from kernelfleet.workers.programs.session import Part, ProgramSession
from kernelfleet.workers.programs.tool import Failed
from kernelfleet.workers.runners import ab
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.runners.paired_times import PairedTimes, skipped
from kernelfleet.workers.runners.programs import ProjectPrograms
from kernelfleet.workers.stats.paired import SCREENING_PAIRS

_ROUNDS = ab.Rounds(screening=3, confirming=5, fewest=1)
#: A pair stops early once it has taken this many times ``--budget``.
_BUDGETS_PER_PAIR = 8
#: Each start samples for this fraction of ``--budget``. Short starts keep the two sides close together in time.
_SHARE_OF_BUDGET = 0.1


@dataclass
class _Program:
    """One program on both sides."""

    task: Task
    sessions: dict[str, ProgramSession]
    #: Each side's project, which has all of that side's programs.
    projects: dict[str, ProjectPrograms]
    #: For each side whose program failed or was skipped as a whole, the reason. The program is then not measured again.
    failures: dict[str, Failed] = field(default_factory=dict)
    units: list["_Unit"] = field(default_factory=list)


@dataclass(eq=False)
class _Unit:
    """One `Part` of a program on both sides: a single benchmark, or all of them if the program cannot list them."""

    parts: dict[str, Part]
    comparisons: dict[Key, PairedTimes] = field(default_factory=dict)
    #: The results of benchmarks that only one side has, or has reported.
    unmatched: dict[Key, list[Result]] = field(default_factory=dict)


def run(assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    """Build both sides, list their programs' benchmarks, and compare them."""
    projects = {side: ProjectPrograms(assignment, side) for side in SIDES}
    all_programs = []
    for task in tasks:
        yield Began(assignment.machine.name, task)
        sides = [unnamed(variant)[0] for variant in task.variants]
        program = _Program(task, {side: projects[side].session_of(task) for side in sides}, projects)
        program.units = yield from _units_of(program)
        all_programs.append(program)
    yield from ab.measure(assignment, _Programs(assignment, all_programs))


@dataclass
class _Programs:
    """An `ab.BothSides`."""

    assignment: Assignment
    programs: list[_Program]

    def measure(self, pair: ab.Pair) -> Iterator[Event]:
        budget = self.assignment.plan.settings.budget
        due = [
            (program, unit)
            for program in self.programs
            for unit in program.units
            if pair.number == 0 or not all(comparison.is_decided for comparison in unit.comparisons.values())
        ]
        for number, (program, unit) in enumerate(due, start=1):
            if title := next(iter(unit.parts.values())).title:
                part = f"pair {pair.number + 1}, benchmark {number} of {len(due)}: {title}"
                yield Began(self.assignment.machine.name, program.task, part)
            yield from self.assignment.with_host_lock(_measure_pair(program, unit, pair, budget))

    def comparisons(self) -> list[PairedTimes]:
        units = (unit for program in self.programs if not program.failures for unit in program.units)
        return [comparison for unit in units for comparison in unit.comparisons.values()]

    def results(self) -> Iterator[Result]:
        for program in self.programs:
            yield from _results_of(program)


def _units_of(program: _Program) -> Generator[Event, None, list[_Unit]]:
    for side, session in program.sessions.items():
        try:
            yield from program.projects[side].prepare(session)
        except Failed as failure:
            program.failures[side] = failure
    is_second = any(session.is_second for session in program.sessions.values())
    parts: dict[Key | None, dict[str, Part]] = {}
    for side, session in program.sessions.items():
        session.is_second = is_second  # Both sides must use one name, even if only one has the other program.
        try:
            for part in session.parts() if side not in program.failures else ():
                parts.setdefault(part.key, {})[side] = part
        except Failed as failure:
            program.failures[side] = failure
    if None in parts and not program.failures and len(program.sessions) == 2:  # A side cannot list its benchmarks.
        return [_Unit(dict.fromkeys(program.sessions, Part()))]
    return [_Unit(parts_by_side) for parts_by_side in parts.values()]


def _measure_pair(program: _Program, unit: _Unit, pair: ab.Pair, budget: float) -> Iterator[None]:
    """Add one pair of times to each of a unit's undecided comparisons."""
    if program.failures:
        return
    if len(unit.parts) < 2:
        [(side, part)] = unit.parts.items()
        unit.unmatched = {result.key: _one_sided(program, side, result) for result in part.expected}
        return
    rounds: dict[str, dict[Key, list[Result]]] = {BASE: {}, HEAD: {}}
    wants_memory = pair.number < SCREENING_PAIRS or any(one.has_open_measure for one in unit.comparisons.values())
    for order in pair.turns(_ROUNDS, _BUDGETS_PER_PAIR * budget):
        for side in order:
            warm_up = wants_memory and not rounds[side]
            try:
                results = yield from program.sessions[side].measure(
                    unit.parts[side], _SHARE_OF_BUDGET * budget, 1, warm_up
                )
            except Failed as failure:
                program.failures[side] = failure
                return
            for result in program.projects[side].told_apart(program.sessions[side], results):
                rounds[side].setdefault(result.key, []).append(result)
        if any(starts[-1].status != "ok" for side in rounds.values() for starts in side.values()):
            break
    for side, other in ((BASE, HEAD), (HEAD, BASE)):
        for key in rounds[side].keys() - rounds[other].keys() - unit.unmatched.keys():
            was_compared = unit.comparisons.pop(key, None)
            result = rounds[side][key][-1]
            was_expected = was_compared or any(listed.key == key for listed in unit.parts[other].expected)
            unit.unmatched[key] = _unreported(side, other, result) if was_expected else [_unmatched(side, result)]
    for key in (key for key in rounds[BASE] if key in rounds[HEAD] and key not in unit.unmatched):
        comparison = unit.comparisons.setdefault(key, PairedTimes(rounds[BASE][key][0].variant))
        if not comparison.is_decided:
            comparison.add(*_unless_both_decline(_as_rounds(rounds[BASE][key]), _as_rounds(rounds[HEAD][key])))


def _unless_both_decline(base: Result, head: Result) -> tuple[Result, Result]:
    """Count a benchmark as skipped if it ends itself with the same error on both sides, as on a CPU that it lacks."""
    if base.skip_kind == head.skip_kind == "declined" and base.reason == head.reason:
        return replace(base, status="skipped"), replace(head, status="skipped")
    return base, head


def _as_rounds(results: Sequence[Result]) -> Result:
    """Merge the results of several starts of one side's program into one, with each start's median as a sample."""
    every = [result.measures or {} for result in results]
    readings: Readings = {
        name: {**reading, "value": statistics.median(one[name]["value"] for one in every if name in one)}
        for name, reading in {name: reading for one in every for name, reading in one.items()}.items()
    }
    times = [result.median_ns for result in results if result.median_ns]
    return replace(results[-1], samples_ns=times, measures=readings or None)


def _unmatched(side: str, result: Result) -> Result:
    """Return a skipped result for a benchmark that only ``side`` has."""
    return skipped(result, named(side, result.variant), "the other side lacks it")


def _one_sided(program: _Program, side: str, result: Result) -> list[Result]:
    """Return the results for a benchmark that only ``side`` lists. The other may lack it, or skip its whole file."""
    other = HEAD if side == BASE else BASE
    reason = program.sessions[other].why_unlisted(result) if other in program.sessions else None
    return _unreported(side, other, result, reason) if reason else [_unmatched(side, result)]


def _unreported(side: str, other: str, result: Result, reason: str = "it was not reported") -> list[Result]:
    """Return both sides' results for a benchmark that ``other`` has too, and did not report."""
    own = skipped(result, named(side, result.variant), f"there is nothing to compare it with: {other} is skipped")
    return [replace(own, skip_kind="unpaired"), skipped(result, named(other, result.variant), reason)]


def _results_of(program: _Program) -> Iterator[Result]:
    """Yield the results of a program's benchmarks, and then for each side one that says how the program ended."""
    both_sides_ran = not program.failures and len(program.sessions) == 2
    for unit in program.units if both_sides_ran else ():
        yield from itertools.chain(*unit.unmatched.values())
        for comparison in unit.comparisons.values():
            yield from comparison.results()
    for side, session in program.sessions.items():
        if side in program.failures:
            result = session.planned_result(program.failures[side])
        elif not both_sides_ran:
            result = session.planned_result(
                Failed("skipped", "there is nothing to compare it with on the other side", skip_kind="unpaired")
            )
        elif session.is_whole_command:
            continue
        else:
            result = session.planned_result()
        yield replace(result, variant=named(side, result.variant))
