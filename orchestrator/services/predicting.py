"""For these models, which machine, which file and how many threads, and how many tokens a second?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from kernelfleet.kernels.models.memory import memory_of
from kernelfleet.kernels.models.steps import TokenTest
from kernelfleet.kernels.suite.llm.shapes import BENCHMARK_NAMES
from kernelfleet.orchestrator.analysis.prediction import from_ops
from kernelfleet.orchestrator.analysis.prediction.machines import Evidence, predictions
from kernelfleet.orchestrator.analysis.prediction.setups import recognised, setups_of
from kernelfleet.orchestrator.formats.text import amount, count, figure, in_a_sentence, quantity
from kernelfleet.orchestrator.model.predictions import PREDICTION_VIEW, WITH_OPS_VIEW, ModelQuestion, Prediction
from kernelfleet.orchestrator.model.results import Record, Row
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services.candidates import candidates
from kernelfleet.orchestrator.services.entrants import ANY_MACHINE, Entrants, MachineFilter
from kernelfleet.orchestrator.store import Database, history, machines

_MOST_REASONS = 5


@dataclass(frozen=True)
class Predictions:
    question: ModelQuestion
    #: A row for each machine, model and test.
    every: list[Prediction]
    notes: list[str]

    def ranking(self, test: TokenTest, by_value: bool = False) -> list[Prediction]:
        """Return one test's rows that have a speed, or with ``by_value`` a price too, the best first."""
        rows = [row for row in self.every if row.test == test and _merit(row, by_value)]
        return sorted(rows, key=lambda row: -_merit(row, by_value))

    def rows(self, most: int | None = None, by_value: bool = False) -> list[Row]:
        """Return each test's ranking, and after it the rows that are not in it, unless ``most`` cuts it short."""
        chosen: list[Prediction] = []
        for test in self.question.tests:
            ranked = self.ranking(test, by_value)
            placed = set(map(id, ranked))
            rest = [row for row in self.every if row.test == test and id(row) not in placed]
            chosen += [*ranked, *rest][:most]
        return list(map(WITH_OPS_VIEW if self.question.with_ops else PREDICTION_VIEW, chosen))

    def headline(self, test: TokenTest, by_value: bool = False) -> str:
        ranked = self.ranking(test, by_value)
        if not ranked:
            priced = "with a price can be predicted; `kernelfleet machines price` sets one"
            return f"For {test}, no machine {priced if by_value else 'can be predicted'}."
        best, *others = ranked
        place = f"be the {'best value' if by_value else 'fastest'} of {len(ranked):,}, at" if others else "reach"
        sentences = [f"For {test}, {self._name_of(best)} is predicted to {place} {_in_words(best, by_value)}."]
        least = _merit(best, by_value, best.low)
        if close := sum(_merit(row, by_value, row.high) > least for row in others):
            sentences.append(f"Its range overlaps that of {count(close, 'other')}.")
        if not best.fits:
            sentences.append("Its memory is not known, so the model may not fit.")
            if sure := next((row for row in others if row.fits), None):
                sentences.append(
                    f"The first that is known to fit is {self._name_of(sure)}, at {_in_words(sure, by_value)}."
                )
        return " ".join(sentences)

    def _name_of(self, row: Prediction) -> str:
        return f"{row.machine} with {row.model}" if len(self.question.models) > 1 else row.machine

    @property
    def memory_needs(self) -> list[str]:
        context, lines = max(test.context for test in self.question.tests), []
        for model in self.question.models:
            need = memory_of(model, context)
            total, weights, cache, buffers = (quantity(size, "bytes") for size in (need.total, *need))
            parts = f"{weights} of weights, {cache} of KV cache and {buffers} of buffers"
            lines.append(f"{model.name} needs {total} for {count(context, 'token')}: {parts}")
        return lines

    @property
    def reasons(self) -> list[str]:
        """Say why some machines have no prediction, the commonest reasons first."""
        names: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for row in self.every:
            if row.reason:
                about = f"{row.model}: " if len(self.question.models) > 1 else ""
                names[f"{about}{row.reason}"][row.machine] = None
        commonest = sorted(names, key=lambda reason: -len(names[reason]))
        lines = [f"no prediction for {in_a_sentence(list(names[why]), 3)}: {why}" for why in commonest[:_MOST_REASONS]]
        more = len(commonest) - len(lines)
        return [*lines, f"--format json has {count(more, 'more reason')}"] if more else lines


def _merit(row: Prediction, by_value: bool, speed: float | None = None) -> float:
    """Return what a row is ranked by, at its predicted speed or another. It is 0 if the row cannot be ranked."""
    speed = speed or row.tokens_per_s or 0
    return (speed / row.price_per_hour if row.price_per_hour else 0) if by_value else speed


def _in_words(row: Prediction, by_value: bool) -> str:
    speed, low, high = (figure(value or 0) for value in (row.tokens_per_s, row.low, row.high))
    how = "on its GPU" if row.on_gpu else f"with {count(row.threads, 'thread')}" if row.threads else "on its CPU"
    bought = f", which is {amount(row.tokens_per_price or 0, 'tokens')} for a price of 1" if by_value else ""
    return f"{speed} tokens/s ({low} to {high}) {how}{bought}"


def predict(
    database: Database,
    question: ModelQuestion,
    scope: Scope,
    wanted: MachineFilter = ANY_MACHINE,
) -> Predictions:
    """Predict each model and test on each machine of a scope, from the machine's latest results."""
    entrants, models = Entrants(database, wanted), (*question.models, *question.known)
    names = sorted(machines.names_matching(database, scope.machines))
    names = [name for name in names if wanted.allows(entrants.by_name[name], entrants.prices.get(name))]
    kernels = [f"{from_ops.PRODUCTS}*", from_ops.ATTENTION] if question.with_ops else []
    benchmarks, with_results = set(), set()
    for entry in history.catalogue(database):
        of_it = recognised(entry["benchmark"], entry["params"], models)[1]
        with_results.update(of_it)
        if of_it or any(fnmatchcase(entry["benchmark"], pattern) for pattern in (*BENCHMARK_NAMES, *kernels)):
            benchmarks.add(entry["benchmark"])
    by_machine: defaultdict[str, list[Record]] = defaultdict(list)
    notes: list[str] = []
    if benchmarks:
        cases, notes = candidates(database, replace(scope, benchmarks=sorted(benchmarks)), lambda _: True, {}, False)
        for row in (row for rows in cases.values() for row in rows):
            by_machine[row.machine].append(row)
    builds = {key: facts.get("ggml") for key, facts in machines.environments_by_id(database).items()}
    evidence = []
    for name in names:
        machine, results = entrants.by_name[name], by_machine[name]
        suite, build = _of_newest_build([row for row in results if row.benchmark in BENCHMARK_NAMES], builds)
        setups = setups_of(results, models, lambda row: entrants.as_measured(row.machine, row.hardware_class))
        others = [
            row for row in results if not row.item_unit and row.device == "cpu" and row.benchmark not in BENCHMARK_NAMES
        ]
        evidence.append(Evidence(name, machine.hardware, entrants.prices.get(name), suite, build, others, setups))
    if unused := [model.name for model in question.known if model not in with_results]:
        notes.append(
            f"no stored llama-bench result is of {in_a_sentence(unused)}; results are matched by the model's size"
        )
    if entrants.by_name and not names:
        notes.append(f"no machine has {wanted}; `kernelfleet machines` lists them")
    return Predictions(question, list(predictions(question, evidence)), notes)


def _of_newest_build(suite: Sequence[Record], builds: dict[int, str | None]) -> tuple[list[Record], str | None]:
    """A sum must not mix two builds of ggml, or two kinds of hardware."""
    if not suite:
        return [], None

    def origin(row: Record) -> tuple[str | None, str | None]:
        return builds.get(row.environment_id or 0), row.hardware_class

    newest = origin(max(suite, key=lambda row: row.measured_at))
    return [row for row in suite if origin(row) == newest], newest[0]
