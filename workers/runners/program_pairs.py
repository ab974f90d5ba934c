"""The ``ab`` runner for programs: it starts the two sides' builds alternately until each benchmark has a verdict."""

import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace

from kernelfleet.workers.model.events import Began, Event
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Key, Result
from kernelfleet.workers.model.sides import BASE, HEAD, SIDES, named, unnamed
from kernelfleet.workers.programs.session import Failed, Part, ProgramSession
from kernelfleet.workers.runners import programs
from kernelfleet.workers.runners.comparison import NOTHING_TO_COMPARE, Comparison
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.stats.paired import SCREENING_PAIRS, PairedTest

#: Here a *pair* is a few rounds that give one ratio of times. In each round, both sides' programs start once. The first
#: few pairs screen for likely changes, and the later ones, which have more rounds, confirm them. A pair stops early
#: once it has taken ``_BUDGETS_PER_PAIR`` times ``--budget``.
_SCREENING_ROUNDS, _CONFIRMING_ROUNDS, _BUDGETS_PER_PAIR = 3, 5, 8
#: Each start samples for this fraction of ``--budget``. Short starts keep the two sides close together in time.
_SHARE_OF_BUDGET = 0.1


@dataclass
class _Program:
    """One program on both sides."""

    task: Task
    sessions: dict[str, ProgramSession]
    #: For each side whose program failed or was skipped as a whole, the reason. The program is then not measured again.
    failures: dict[str, Failed] = field(default_factory=dict)


@dataclass(eq=False)
class _Unit:
    """One `Part` of a program on both sides: a single benchmark, or all of them if the program cannot list them."""

    program: _Program
    parts: dict[str, Part]
    comparisons: dict[Key, Comparison] = field(default_factory=dict)
    #: The results of benchmarks that only one side has.
    unmatched: dict[Key, Result] = field(default_factory=dict)


def run(assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    """Build both sides, measure pairs until `PairedTest` has decided every comparison, and yield all the results."""
    assert assignment.plan.duel
    test = PairedTest(assignment.plan.duel["threshold"], assignment.machine_count)
    all_programs = []
    units: list[_Unit] = []
    for task in tasks:
        yield Began(assignment.machine.name, task)
        sides = [unnamed(variant)[0] for variant in task.variants]
        sessions = {side: ProgramSession(assignment.place, assignment.plan.projects[side], task) for side in sides}
        program = _Program(task, sessions)
        all_programs.append(program)
        units += yield from _units_of(assignment, program)
    undecided = units
    for number in itertools.count():
        for unit in undecided:
            yield from assignment.with_host_lock(_measure_pair(unit, number, assignment.plan.settings.budget))
        undecided = _undecided(units, test)
        if not undecided:
            break
    for program in all_programs:
        yield from _results_of(program, [unit for unit in units if unit.program is program])


def _units_of(assignment: Assignment, program: _Program) -> Generator[Event, None, list[_Unit]]:
    parts: dict[str | None, dict[str, Part]] = {}
    for side, session in program.sessions.items():
        try:
            for part in (yield from programs.start(assignment, session, side)):
                parts.setdefault(part.selector, {})[side] = part
        except Failed as failure:
            program.failures[side] = failure
    return [_Unit(program, parts_by_side) for parts_by_side in parts.values()]


def _undecided(units: Sequence[_Unit], test: PairedTest) -> list[_Unit]:
    pairs = [
        (unit, comparison_of_unit)
        for unit in units
        if not unit.program.failures
        for comparison_of_unit in unit.comparisons.values()
    ]
    needs_more = test.undecided([comparison.log_ratios for _, comparison in pairs])
    for (_, comparison), more in zip(pairs, needs_more, strict=True):
        comparison.is_decided = not more or comparison.has_failed
    return list(dict.fromkeys(unit for unit, comparison in pairs if not comparison.is_decided))


def _measure_pair(unit: _Unit, number: int, budget: float) -> Iterator[None]:
    """Add one pair of times to each of a unit's undecided comparisons. ``number`` counts the pairs from 0."""
    program = unit.program
    if program.failures:
        return
    if len(unit.parts) < 2:
        [(side, part)] = unit.parts.items()
        unit.unmatched = {result.key: _unmatched_result(side, result) for result in part.expected}
        return
    rounds: dict[str, dict[Key, list[Result]]] = {BASE: {}, HEAD: {}}
    deadline = time.monotonic() + _BUDGETS_PER_PAIR * budget
    for turn in range(_SCREENING_ROUNDS if number < SCREENING_PAIRS else _CONFIRMING_ROUNDS):
        for side in SIDES if (number + turn) % 2 else reversed(SIDES):
            try:
                results = yield from program.sessions[side].measure(unit.parts[side], _SHARE_OF_BUDGET * budget, 1)
            except Failed as failure:
                program.failures[side] = failure
                return
            for result in results:
                rounds[side].setdefault(result.key, []).append(result)
        has_failed = any(starts[-1].status != "ok" for side in rounds.values() for starts in side.values())
        if has_failed or time.monotonic() > deadline:
            break
    for side, other in ((BASE, HEAD), (HEAD, BASE)):
        for key in rounds[side].keys() - rounds[other].keys():
            unit.comparisons.pop(key, None)
            unit.unmatched[key] = _unmatched_result(side, rounds[side][key][-1])
    for key in (key for key in rounds[BASE] if key in rounds[HEAD] and key not in unit.unmatched):
        comparison = unit.comparisons.setdefault(key, Comparison(rounds[BASE][key][0].variant))
        if not comparison.is_decided:
            comparison.add(_as_rounds(rounds[BASE][key]), _as_rounds(rounds[HEAD][key]))


def _as_rounds(results: Sequence[Result]) -> Result:
    """Merge the results of several starts of one side's program into one, with each start's median as a sample."""
    return replace(results[-1], samples_ns=[result.median_ns for result in results if result.median_ns])


def _unmatched_result(side: str, result: Result) -> Result:
    """Return a skipped result for a benchmark that only ``side`` has."""
    variant, reason = named(side, result.variant), "the other side lacks it"
    bare = Result(result.machine, result.benchmark, result.params, variant, "skipped", reason)
    return replace(bare, program=result.program)


def _results_of(program: _Program, units: Sequence[_Unit]) -> Iterator[Result]:
    """Yield the results of a program's benchmarks, and then for each side one that says how the program ended."""
    both_sides_ran = not program.failures and len(program.sessions) == 2
    for unit in units if both_sides_ran else ():
        yield from unit.unmatched.values()
        for comparison in unit.comparisons.values():
            yield from comparison.results()
    for side, session in program.sessions.items():
        if side in program.failures:
            result = session.planned_result(program.failures[side].status, program.failures[side].reason)
        elif not both_sides_ran:
            result = session.planned_result("skipped", f"{NOTHING_TO_COMPARE} on the other side")
        elif session.is_whole_command:
            continue
        else:
            result = session.planned_result()
        yield replace(result, variant=named(side, result.variant))
