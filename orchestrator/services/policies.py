"""Fit dispatch policies to a machine's results, score them, and export them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypedDict, TypeVar

from kernelfleet.kernels.dispatch import FittedPolicy, Op, header, table_file
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.analysis.dispatch.fitting import FEWEST_SIZES, fit
from kernelfleet.orchestrator.analysis.dispatch.regrets import Regrets
from kernelfleet.orchestrator.analysis.dispatch.scoring import OpPicks, Score, Study
from kernelfleet.orchestrator.analysis.dispatch.timings import BENCHMARKS, timings_of
from kernelfleet.orchestrator.formats.text import percent
from kernelfleet.orchestrator.store import Database, machines
from kernelfleet.orchestrator.store.results import recent_results
from kernelfleet.workers.devices.registry import runs_on_the_cpu
from kernelfleet.workers.model.records import CPU, FIRST_GPU, Machine, Result

S = TypeVar("S")
C = TypeVar("C")
#: A case's time is the median over this many of a machine's newest runs.
RUNS = 3
_CURE = "`kernelfleet run dispatch` measures the built-in ops, and --benchmark NAME takes one of your own"


class TooFewResults(InputError):
    pass


class FittedFor(TypedDict):
    machine: str
    device: str


class ScoreRow(FittedFor, Score):
    pass


class ChoiceRow(FittedFor, OpPicks):
    pass


@dataclass(frozen=True)
class DispatchReport(Generic[S, C]):
    """A score for each policy of each machine, and the picks on each measured case."""

    scores: list[S]
    cases: list[C]
    #: Why some machines have no rows.
    notes: list[str]


class Fitted(Protocol):
    """A machine's policy for callers in Python, and for those in C."""

    @property
    def fitted(self) -> FittedPolicy: ...

    @property
    def fitted_for_c(self) -> FittedPolicy: ...


@dataclass(frozen=True)
class ExportedPolicy:
    text: str
    warnings: list[str]


def measured_machines(database: Database) -> list[str]:
    return machines.names_that_timed(database, BENCHMARKS)


def fittable(database: Database) -> dict[str, list[Machine]]:
    """Map each name that a policy can be fitted for, a machine's or a hardware class's, to the machines it covers."""
    by_name = machines.machines_by_name(database)
    classes = defaultdict(list)
    for machine in by_name.values():
        classes[machine.hardware.class_key].append(machine)
    return dict(classes) | {name: [machine] for name, machine in by_name.items()}


def _studies(
    database: Database, name: str, members: dict[str, list[Machine]], independent: bool = False
) -> list[Study]:
    """Fit a machine's or a hardware class's policies: one for each of its GPUs, or else one for its CPU.

    With ``independent``, they are fitted without the newest run, and scored on that run alone.
    """
    if name not in members:
        raise unknown("machine or hardware class", name, members)
    names, hardware = [machine.name for machine in members[name]], members[name][0].hardware
    results = recent_results(database, None, BENCHMARKS, RUNS, names, in_full=True)
    to_fit, to_score = _split_off_newest(results) if independent else (results, results)
    devices = sorted({result.device for result in results if result.median_ns}, key=lambda one: (len(one), one))
    gpus = [device for device in devices if not runs_on_the_cpu(device, members[name][0])]
    found = []
    for device in gpus or [CPU]:
        source = {"machine": name, "device": device, "hardware_class": hardware.class_key, "hardware": hardware.summary}
        source["measured_at"] = max((result.measured_at for result in results), default="")
        timings = timings_of(to_fit, device if gpus else FIRST_GPU)
        policy = fit(timings, source)
        if not policy.ops and independent:
            raise TooFewResults(f"an independent score for {name} needs two runs; run `kernelfleet run dispatch` again")
        if not policy.ops:
            raise TooFewResults(f"too few results to fit a policy for {name}: no op has {FEWEST_SIZES} sizes; {_CURE}")
        found.append(Study(timings_of(to_score, device if gpus else FIRST_GPU) if independent else timings, policy))
    return found


def _split_off_newest(results: Sequence[Result]) -> tuple[list[Result], list[Result]]:
    """Return each series' earlier results, and its newest. The results come oldest first."""
    newest = {result.key: result for result in results}
    return [result for result in results if result is not newest[result.key]], list(newest.values())


def study_of(database: Database, name: str | None, device: str | None = None) -> Study:
    """Fit one policy. The default machine is the only one that has results, and the default device its first GPU."""
    if name is None:
        names = measured_machines(database)
        if len(names) > 1:
            raise InputError(f"choose with --machine from {', '.join(names[:20])}, or give a hardware class")
        if not names:
            raise TooFewResults(f"too few results to fit a policy: there are none; {_CURE}")
        [name] = names
    found = {study.fitted.source["device"]: study for study in _studies(database, name, fittable(database))}
    if device is not None and device not in found:
        raise unknown(f"device of {name}", device, found)
    return found[device or next(iter(found))]


def report(
    database: Database, names: Sequence[str] = (), independent: bool = False
) -> DispatchReport[ScoreRow, ChoiceRow]:
    """Score each policy of some machines, or of all, on shapes that were not fitted."""
    found, notes = studies_of_each(database, names, independent)
    if not found:
        raise TooFewResults(notes[0] if notes else f"too few results to fit a policy; {_CURE}")
    scores: list[ScoreRow] = [{**_fitted_for(study), **score} for study in found for score in study.scores()]
    cases: list[ChoiceRow] = [{**_fitted_for(study), **choice} for study in found for choice in study.choices()]
    unscored = dict.fromkeys(study.fitted.source["machine"] for study in found).keys() - {
        row["machine"] for row in scores
    }
    notes += [f"too few results to score {name}: no test shape was measured" for name in sorted(unscored)]
    return DispatchReport(scores, cases, notes)


def studies_of_each(
    database: Database, names: Sequence[str], independent: bool = False
) -> tuple[list[Study], list[str]]:
    """Fit the policies of some machines, or of all. Also say why any machine has none."""
    members, found, notes = fittable(database), [], []
    for name in names or measured_machines(database):
        try:
            found += _studies(database, name, members, independent)
        except TooFewResults as error:
            notes.append(str(error))
    return found, notes


def _fitted_for(study: Study) -> FittedFor:
    return FittedFor(machine=study.fitted.source["machine"], device=study.fitted.source["device"])


def score_in_words(score: Regrets) -> str:
    worst = f"at worst takes {percent(score['worst_regret'])} longer than the best"
    return f"{score['efficiency']:.1%} of the best speed, and {worst}"


def headline_of(scores: Sequence[Score]) -> str:
    """Compare the fitted policy, in words, with always using each op's best variant, as a runtime otherwise would."""
    by_policy = {score["policy"]: score for score in scores}
    fitted, single = by_policy["fitted"], by_policy["best_single"]
    sentence = (
        f"On shapes that it has not seen, the fitted table gets {score_in_words(fitted)}. "
        f"Always using each op's best single variant gets {score_in_words(single)}."
    )
    if fitted["offload_batch"]:
        sentence += f" Sending weights from the host to the GPU pays from a batch of {fitted['offload_batch']}."
    return sentence


def export_policy(fitted: Fitted, as_header: bool, prefix: str = "kf") -> ExportedPolicy:
    """Write a policy as a JSON table, or as a C header whose names start with ``prefix``."""
    policy = fitted.fitted_for_c if as_header else fitted.fitted
    missing = ", ".join(op.name.lower() for op in Op if op not in policy.ops)
    warnings = [f"too few results for {missing}; the table has no viable backend for those"] if missing else []
    return ExportedPolicy(
        header.to_header(policy, prefix) if as_header else table_file.to_json(policy) + "\n", warnings
    )
