"""Dispatch for a user's own benchmark: fit a table that picks among its variants, score it, and export it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from kernelfleet.kernels.api import Params
from kernelfleet.kernels.api.spelling import composed
from kernelfleet.kernels.dispatch import variant_table_file
from kernelfleet.kernels.dispatch.variant_table import Axis, Choice, Split, Tree, Value, VariantTable, leaf_of
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.analysis.dispatch import trees
from kernelfleet.orchestrator.analysis.dispatch.choices import ChoiceTimes, choice_times
from kernelfleet.orchestrator.analysis.dispatch.regrets import CasePicks, Picked, Regrets, case_picks, regrets_of
from kernelfleet.orchestrator.formats.text import in_a_sentence
from kernelfleet.orchestrator.formats.variant_header import class_rule, to_header
from kernelfleet.orchestrator.services.policies import (
    RUNS,
    DispatchReport,
    ExportedPolicy,
    FittedFor,
    TooFewResults,
    fittable,
)
from kernelfleet.orchestrator.store import Database, benchmarks, history, machines
from kernelfleet.orchestrator.store.results import recent_results, tuned_results
from kernelfleet.workers.model.records import CPU, NUMBA, Hardware, Machine, Result
from kernelfleet.workers.model.tuning import variant_of

#: With fewer cases than this, leaving one out leaves too little to show a crossover.
FEWEST_CASES = 3
_FROM_PYTHON = (
    "some variants can only be called from Python, so all times here are from there, with the call's overhead; "
    "`tune` gives a variant's time on its own clock"
)
_POLICIES: dict[str, Callable[[trees.Measurements], Tree]] = {
    "best_single": trees.best_single,
    "fitted": trees.fit_tree,
}


class _OfBenchmark(FittedFor):
    benchmark: str


class VariantScore(_OfBenchmark, Regrets):
    policy: str
    #: The policy in words, as fitted to all the cases.
    rules: list[str]


class VariantCase(_OfBenchmark, CasePicks):
    """One measured case, and what each policy picks when the case is left out of its fit."""


class VariantPick(TypedDict):
    benchmark: str
    params: Params
    #: None if the table has no choice for this hardware.
    choice: str | None
    variant: str | None
    config: Params
    hardware_class: str | None
    #: Some parameter lies outside what was measured.
    extrapolated: bool
    chosen: bool


@dataclass(frozen=True)
class Eligible:
    """Which variants a table may pick: those that are named, or else for a C header those that C can call."""

    names: tuple[str, ...] = ()
    from_c: bool = False

    def among(self, results: Sequence[Result]) -> set[str]:
        """``results`` come oldest first."""
        newest = {variant_of(result.variant): result for result in results if result.median_ns}
        if self.names:
            return {composed(name) for name in self.names}
        return {name for name, result in newest.items() if not (self.from_c and _needs_python(result))}


def _needs_python(result: Result) -> bool:
    """A benchmark file's variant that names no compiler is a GPU library's, or numba's from before that was stored."""
    is_unnamed = bool(result.code_hash) and not (result.compiler or result.program)
    return result.clock == "python" or is_unnamed or (result.compiler or "").partition(" ")[0] == NUMBA


ANY_VARIANT = Eligible()


@dataclass(frozen=True)
class _Measured:
    """One machine's or class's measurements of a benchmark."""

    name: str
    device: str
    hardware: Hardware
    times: ChoiceTimes
    #: The variants that were left out because C cannot call them.
    not_for_c: set[str]


def machines_with(database: Database, benchmark: str) -> list[str]:
    """Return the machines that have timed or tuned a benchmark, and refuse one that none has."""
    names = machines.names_that_timed(database, [benchmark], tuned_too=True)
    if not names:
        known = {entry["benchmark"] for entry in history.catalogue(database)}
        if not known:
            raise TooFewResults(f"{benchmark} has not been timed; `kernelfleet run FILE.py` measures it")
        raise unknown("benchmark", benchmark, known)
    return names


def dispatchable(database: Database) -> dict[str, list[str]]:
    """Return the machines that can have a table of each benchmark: they have enough cases, and a choice to make."""
    with_choices = benchmarks.with_choices(database, FEWEST_CASES)
    parameters = defaultdict(set)
    for entry in history.catalogue(database) if with_choices else ():
        parameters[entry["benchmark"]].add(frozenset(entry["params"]))
    return {
        name: names
        for name, names in with_choices.items()
        if not name.startswith("dispatch_") and len(parameters[name]) <= 1
    }


def classes_with(database: Database, benchmark: str) -> list[str]:
    """Return the key of each hardware class that has timed a benchmark."""
    by_name = machines.machines_by_name(database)
    return sorted({by_name[name].hardware.class_key for name in machines_with(database, benchmark)})


def _measured(
    database: Database,
    benchmark: str,
    name: str,
    device: str | None,
    members: Mapping[str, list[Machine]],
    eligible: Eligible,
) -> _Measured:
    """Gather the CPU's results, and those of one GPU if it is named."""
    if name not in members:
        raise unknown("machine or hardware class", name, members)
    names, devices = [machine.name for machine in members[name]], (CPU, device)
    results = recent_results(database, None, [benchmark], RUNS, names, in_full=True)
    tuned = tuned_results(database, benchmark, names)
    if device not in (known := {None, CPU, *(result.device for result in (*results, *tuned))}):
        raise unknown(f"device of {name}", str(device), filter(None, known))
    results, tuned = ([result for result in some if result.device in devices] for some in (results, tuned))
    measured, allowed = {variant_of(r.variant) for r in (*results, *tuned)}, eligible.among([*tuned, *results])
    if measured and allowed - measured:  # Other hardware may have measured those.
        anywhere = measured | {
            entry["variant"] for entry in history.catalogue(database) if entry["benchmark"] == benchmark
        }
        if absent := sorted(allowed - anywhere):
            raise unknown(f"variant of {benchmark}", absent[0], anywhere)
    if measured and eligible.from_c and not allowed:
        raise TooFewResults(
            f"C can call none of {benchmark}'s variants on {name}; export JSON, or name with --variant those that your "
            "program has its own code for"
        )
    times = choice_times(*([r for r in some if variant_of(r.variant) in allowed] for some in (results, tuned)))
    if len(times.cases) < FEWEST_CASES:
        raise TooFewResults(
            f"{name} has times for {len(times.cases)} of {benchmark}'s cases, and a table needs {FEWEST_CASES}; "
            "add sizes to its grid, and run it there"
        )
    timed = {variant_of(result.variant) for result in (*results, *tuned) if result.median_ns}
    not_for_c = set() if eligible.names else timed - allowed
    return _Measured(name, device or CPU, members[name][0].hardware, times, not_for_c)


def _measured_on_each(
    database: Database, benchmark: str, names: Sequence[str], device: str | None, eligible: Eligible = ANY_VARIANT
) -> tuple[list[_Measured], list[str]]:
    members, found, notes = fittable(database), [], []
    for name in names:
        try:
            found.append(_measured(database, benchmark, name, device, members, eligible))
        except TooFewResults as error:
            notes.append(str(error))
    if not found:
        raise TooFewResults(notes[0])
    return found, notes


def report(
    database: Database, benchmark: str, names: Sequence[str] = (), device: str | None = None
) -> DispatchReport[VariantScore, VariantCase]:
    """Score the best single choice and the fitted table of some machines, or of all, on cases left out of the fit."""
    with_results = machines_with(database, benchmark)
    found, notes = _measured_on_each(database, benchmark, names or with_results, device)
    scores: list[VariantScore] = []
    cases: list[VariantCase] = []
    notes += [_FROM_PYTHON] if any(measured.times.are_from_python for measured in found) else []
    for measured in found:
        name = _OfBenchmark(machine=measured.name, device=measured.device, benchmark=benchmark)
        picks = {policy: _left_out_picks(measured.times, fit) for policy, fit in _POLICIES.items()}
        for policy, fit in _POLICIES.items():
            rules = _in_words(fit(measured.times.data), measured.times.choices)
            scores.append({**name, "policy": policy, **regrets_of({benchmark: picks[policy]}), "rules": rules})
        cases += [{**name, **case_picks(*both)} for both in zip(picks["best_single"], picks["fitted"], strict=True)]
    return DispatchReport(scores, cases, notes)


def _left_out_picks(times: ChoiceTimes, fit: Callable[[trees.Measurements], Tree]) -> list[Picked]:
    """Return what a policy picks on each case, when it is fitted without that case."""
    picks: dict[int, str] = {}
    for fit_on, left_out in trees.folds(len(times.cases)):
        tree = fit(times.data.only(fit_on))
        picks |= {index: times.choices[leaf_of(tree, times.data.cases[index])].name for index in left_out}
    return [Picked(case, picks[index]) for index, case in enumerate(times.cases)]


def _in_words(tree: Tree, choices: Sequence[Choice], conditions: tuple[str, ...] = ()) -> list[str]:
    """Return a line for each leaf, such as ``n < 2900: scalar``. The first line that holds decides."""
    if not isinstance(tree, Split):
        return [f"{' and '.join(conditions) or 'otherwise'}: {choices[tree].name}"]
    asked = f"{tree.axis} = {tree.value}" if isinstance(tree.value, str) else f"{tree.axis} < {tree.value:.15g}"
    return _in_words(tree.yes, choices, (*conditions, asked)) + _in_words(tree.no, choices, conditions)


def fit_table(
    database: Database,
    benchmark: str,
    name: str | None = None,
    device: str | None = None,
    eligible: Eligible = ANY_VARIANT,
) -> tuple[VariantTable, list[str]]:
    """Fit the table of one machine or class, and say what it leaves out. The default is the only one with times."""
    with_results = machines_with(database, benchmark)
    if name is None and len(with_results) > 1:
        listed = ", ".join(with_results[:20])
        raise InputError(f"choose with --machine from {listed}, or give a hardware class, or --all-classes")
    measured = _measured(database, benchmark, name or with_results[0], device, fittable(database), eligible)
    return _table(benchmark, [measured]), _notes_for_c([measured])


def _notes_for_c(found: Sequence[_Measured]) -> list[str]:
    names = sorted({name for measured in found for name in measured.not_for_c})
    note = f"the header leaves out what C cannot call: {in_a_sentence(names)}; --variant names its choices instead"
    return [note] if names else []


def fit_table_for_all_classes(
    database: Database, benchmark: str, eligible: Eligible = ANY_VARIANT
) -> tuple[VariantTable, list[str]]:
    """Fit one table for every hardware class that has timed a benchmark. Also say which classes were left out."""
    found, notes = _measured_on_each(database, benchmark, classes_with(database, benchmark), None, eligible)
    table = _table(benchmark, found)
    default = _safe_default(found)
    if default is None:
        notes.append(
            "no variant without needs ran on every case of every class, so an unknown host gets no choice; "
            "add a portable variant"
        )
    index = None if default is None else [choice.name for choice in table.choices].index(default)
    return replace(table, all_classes=True, default=index), [*notes, *_notes_for_c(found)]


def _table(benchmark: str, found: Sequence[_Measured]) -> VariantTable:
    """Join the classes' trees, with one list of axes and one of choices."""
    if len({frozenset((axis.name, axis.is_text) for axis in measured.times.data.axes) for measured in found}) > 1:
        raise InputError(f"the classes measured {benchmark} with different parameters; run it again on all of them")
    every_axis = [axis for measured in found for axis in measured.times.data.axes]
    axes = [
        Axis(name, sorted({value for axis in every_axis if axis.name == name for value in axis.values}))  # type: ignore[arg-type]
        for name in dict.fromkeys(axis.name for axis in every_axis)
    ]
    choices = {choice.name: choice for measured in found for choice in measured.times.choices}
    names = sorted(choices)

    def renumbered(tree: Tree, own: Sequence[Choice]) -> Tree:
        if isinstance(tree, Split):
            return replace(tree, yes=renumbered(tree.yes, own), no=renumbered(tree.no, own))
        return names.index(own[tree].name)

    rules = [
        class_rule(measured.hardware, renumbered(trees.fit_tree(measured.times.data), measured.times.choices))
        for measured in found
    ]
    return VariantTable(benchmark, axes, [choices[name] for name in names], rules)


def _safe_default(found: Sequence[_Measured]) -> str | None:
    """Return the choice for hardware that the table does not cover, or None if no choice is safe there.

    It is the fastest, over all classes, of the choices that have no ``needs`` and ran on every measured case.
    """
    losses: dict[str, list[float]] = {}
    for measured in found:
        for index, choice in enumerate(measured.times.choices):
            if not choice.needs and not np.isnan(measured.times.data.times[:, index]).any():
                losses.setdefault(choice.name, []).append(float(measured.times.data.losses[:, index].mean()))
    everywhere = {name: sum(class_losses) for name, class_losses in losses.items() if len(class_losses) == len(found)}
    return min(everywhere, key=everywhere.__getitem__, default=None)


def choose(table: VariantTable, params: Mapping[str, Value], hardware_class: str | None = None) -> VariantPick:
    """Say what a table picks. A table for all classes picks for the named class, or else for this host."""
    keys = [rule.key for rule in table.classes]
    if hardware_class is not None and hardware_class not in keys:
        raise unknown("hardware class of this table", hardware_class, keys)
    key = hardware_class or (table.detect_class() if table.all_classes else keys[0])
    completed, choice = table.complete(params), table.pick(params, key)
    return VariantPick(
        benchmark=table.benchmark,
        params={name: int(v) if isinstance(v, float) and v.is_integer() else v for name, v in completed.items()},
        choice=choice.name if choice else None,
        variant=choice.variant if choice else None,
        config=choice.config if choice else {},
        hardware_class=key,
        extrapolated=not all(axis.covers(completed[axis.name]) for axis in table.axes),
        chosen=choice is not None,
    )


def export_table(table: VariantTable, as_header: bool, prefix: str = "kf") -> ExportedPolicy:
    """Write a table as JSON, or as a C header whose names start with ``prefix``."""
    return ExportedPolicy(to_header(table, prefix) if as_header else variant_table_file.to_json(table) + "\n", [])
