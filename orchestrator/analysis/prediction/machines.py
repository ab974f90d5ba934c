"""Choose, for each machine, the best prediction that its results allow, or the reason why there is none."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kernelfleet.kernels.models.memory import memory_of
from kernelfleet.kernels.models.model import Model
from kernelfleet.kernels.models.steps import Counts, Product, TokenTest, operations
from kernelfleet.kernels.suite.llm.shapes import WEIGHT_KINDS
from kernelfleet.orchestrator.analysis.prediction import from_ops
from kernelfleet.orchestrator.analysis.prediction.from_models import FEWEST_MODELS, Fitter, Workload
from kernelfleet.orchestrator.analysis.prediction.op_times import NotMeasured, OpTimes
from kernelfleet.orchestrator.analysis.prediction.setups import BenchSetup
from kernelfleet.orchestrator.model.predictions import ModelQuestion, Prediction
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.workers.model.records import Hardware

#: The share of a machine's memory that a model may take. The OS needs the rest.
_USABLE_MEMORY = 0.95
#: How much the range widens, on the log scale, for a thread count between two that were measured.
_BETWEEN_COUNTS_REACH = 0.1
#: Weights that fit this many times into the caches may be read up to `_FROM_CACHE` times faster than from memory.
_CACHES_HELD, _FROM_CACHE = 2, 2.5
_WIDEST_REACH = math.log(2)
_TOO_WIDE = "its llama-bench results leave the speed uncertain by over twofold; add a model that is more like this one"
_SPLIT = "its llama-bench results have only a part of the model on the GPU, which is not predicted"


@dataclass
class Evidence:
    """What is stored about one machine."""

    name: str
    hardware: Hardware
    price: float | None
    #: Its results of ``run llm``, all from one build of ggml.
    suite: list[Record]
    build: str | None
    #: Its results for kernels that could take the place of ggml's.
    kernels: list[Record]
    setups: list[BenchSetup]

    def __post_init__(self) -> None:
        self._op_times: dict[int, OpTimes] = {}
        self.thread_counts = sorted({result.threads or 1 for result in self.suite})

    def op_times(self, threads: int) -> OpTimes:
        if threads not in self._op_times:
            self._op_times[threads] = OpTimes(result for result in self.suite if result.threads == threads)
        return self._op_times[threads]


def predictions(question: ModelQuestion, machines: Sequence[Evidence]) -> Iterator[Prediction]:
    fitter = Fitter()
    for model in question.models:
        others = {known for known in question.known if not _is_same_file(known, model)}
        for test in question.tests:
            counts = operations(model, test)
            memories = {
                cpu: memory_of(model, test.context, cpu) for cpu in {one.hardware.architecture for one in machines}
            }
            blanks = [
                Prediction(one.name, model.name, test, memories[one.hardware.architecture], price_per_hour=one.price)
                for one in machines
            ]
            fitted = _from_other_models(fitter, (model, test), others, question.threads, machines, blanks)
            for machine, blank in zip(machines, blanks, strict=True):
                options = fitted[machine.name]
                if machine.suite:
                    by_ops = _from_ops(machine, blank, model, counts, question)
                    options = [by_ops, *(one for one in options if one.on_gpu or not by_ops.tokens_per_s)]
                yield _best(
                    [
                        _if_it_fits(option, machine, model, question.threads)
                        for option in options or [_no_data(blank, question)]
                    ]
                )


def _is_same_file(first: Model, second: Model) -> bool:
    return (first.bytes, first.architecture, first.kinds) == (second.bytes, second.architecture, second.kinds)


def _best(options: Sequence[Prediction]) -> Prediction:
    best = max(options, key=lambda option: option.tokens_per_s or 0)
    if best.tokens_per_s and not best.on_gpu and any(one.on_gpu and one.reason for one in options):
        return replace(best, rests_on=f"{best.rests_on}; its GPU could not be predicted, and may be faster")
    return best


def _timed(blank: Prediction, ns: float, reach: float) -> dict[str, float]:
    speed = blank.test.tokens / ns * 1e9
    return {"tokens_per_s": speed, "low": speed * math.exp(-reach), "high": speed * math.exp(reach)}


def _measured(setups: Iterable[BenchSetup], model: Model, test: TokenTest) -> float | None:
    times = (setup.times[model, test] for setup in setups if (model, test) in setup.times)
    return max((test.tokens / ns * 1e9 for ns in times), default=None)


def _no_data(blank: Prediction, question: ModelQuestion) -> Prediction:
    lacking = f"llama-bench results for {FEWEST_MODELS} other models that --known names"
    threads = f", with {question.threads} threads" if question.threads else ""
    return replace(blank, reason=f"it has no results of `run llm`, and no {lacking}{threads}")


def _from_other_models(
    fitter: Fitter,
    target: Workload,
    others: set[Model],
    threads: int | None,
    machines: Sequence[Evidence],
    blanks: Sequence[Prediction],
) -> defaultdict[str, list[Prediction]]:
    """Return each machine's predictions from llama-bench's results: one for each way that it was run."""
    model, test = target
    found: defaultdict[str, list[Prediction]] = defaultdict(list)
    usable = defaultdict(list)
    for machine, blank in zip(machines, blanks, strict=True):
        for setup in (setup for setup in machine.setups if threads in (None, setup.threads)):
            times = {
                key: ns for key, ns in setup.times.items() if key[0] in others and key[1].is_prompt == test.is_prompt
            }
            models = {known for known, _ in times}
            if any(map(setup.splits, [model, *models])):
                found[machine.name].append(replace(blank, reason=_SPLIT, on_gpu=setup.on_gpu))
            elif len({known.bytes for known in models}) >= FEWEST_MODELS:
                usable[setup.on_gpu].append((blank, setup, times, models))
    for on_gpu, entries in usable.items():
        fits = fitter.predict(target, [times for _, _, times, _ in entries], on_gpu)
        for (blank, setup, times, models), fit in zip(entries, fits, strict=True):
            if fit.reach > _WIDEST_REACH:
                found[blank.machine].append(replace(blank, reason=_TOO_WIDE, on_gpu=on_gpu))
                continue
            names = ", ".join(known.name for known in sorted(models, key=lambda known: known.bytes))
            prediction = replace(
                blank,
                **_timed(blank, *fit),  # type: ignore[arg-type]
                basis="llama-bench",
                rests_on=f"{len(times)} llama-bench results of {names}",
                threads=setup.threads,
                on_gpu=on_gpu,
                settings=setup.settings,
                measured_tokens_per_s=_measured([setup], model, test),
            )
            found[blank.machine].append(prediction)
    return found


def _from_ops(
    machine: Evidence, blank: Prediction, model: Model, counts: Counts, question: ModelQuestion
) -> Prediction:
    if foreign := [op.kind for _, op in counts if isinstance(op, Product) and op.kind not in WEIGHT_KINDS]:
        return replace(blank, reason=f"`run llm` does not measure the weight type {foreign[0]}")
    sums, lacking = {}, ""
    for threads in machine.thread_counts:
        try:
            sums[threads] = from_ops.summed(machine.op_times(threads), counts)
        except NotMeasured as cases:
            lacking = str(cases)
    if not sums:
        return replace(blank, reason=f"its results of `run llm` with its newest ggml lack {lacking}")
    threads = question.threads or min(sums, key=lambda count: sums[count].ns)
    if not min(sums) <= threads <= max(sums):
        measured = " to ".join(map(str, sorted({min(sums), max(sums)})))
        return replace(blank, reason=f"`run llm` measured it with {measured} threads, not {threads}")
    fewer, more = max(count for count in sums if count <= threads), min(count for count in sums if count >= threads)
    ns, reach, results = sums[more]
    if fewer != more:
        ns *= (sums[fewer].ns / ns) ** (math.log(more / threads) / math.log(more / fewer))
        reach += _BETWEEN_COUNTS_REACH
    timed, days = _timed(blank, ns, reach), sorted({result.measured_at[:10] for result in results})
    rests_on = f"{len(results)} timed ops of ggml {machine.build}, {' to '.join(sorted({days[0], days[-1]}))}"
    if not blank.test.is_prompt and model.bytes < _CACHES_HELD * max(machine.hardware.all_caches.values(), default=0):
        timed["high"] *= _FROM_CACHE
        rests_on += "; the weights may stay in the cache, and then it is faster"
    alike = [setup for setup in machine.setups if setup.is_like_the_suite and setup.threads == threads]
    prediction = replace(
        blank,
        **timed,  # type: ignore[arg-type]
        basis="ops",
        rests_on=rests_on,
        threads=threads,
        measured_tokens_per_s=_measured(alike, model, blank.test),
    )
    if not question.with_ops:
        return prediction
    ops = from_ops.shares(machine.op_times(more), counts, [one for one in machine.kernels if one.threads == threads])
    gains = any(op["faster_variant"] for op in ops)
    faster = timed["tokens_per_s"] * from_ops.speedup_of_all(ops) if gains else None
    return replace(prediction, ops=ops, estimate_with_faster_variants=faster)


@functools.lru_cache(1024)
def _needs(model: Model, context: int, cpu: str) -> int:
    return memory_of(model, context, cpu).total


def _if_it_fits(option: Prediction, machine: Evidence, model: Model, threads: int | None) -> Prediction:
    """A model that does not fit gets no speed. One with no prediction still shows what was measured."""
    hardware, needed = machine.hardware, option.memory.total
    gpus = [gpu.get("memory_bytes") or 0 for gpu in hardware.gpus if not gpu.get("duplicate")]
    room = (sum(gpus) if all(gpus) else None) if option.on_gpu else hardware.memory_bytes
    if room:
        fits: bool | None = needed <= _USABLE_MEMORY * room
    else:
        setups = (setup for setup in machine.setups if setup.on_gpu == option.on_gpu)
        ran = {(known, test.context) for setup in setups for known, test in setup.times if not setup.splits(known)}
        fits = True if any(_needs(*one, hardware.architecture) >= needed for one in ran) else None
    if fits is False:
        place = "its GPUs have" if option.on_gpu else "it has"
        reason = f"the model needs {needed / 2**30:.1f} GiB, and {place} {(room or 0) / 2**30:.1f} GiB"
        option = Prediction(
            option.machine, option.model, option.test, option.memory, False, option.price_per_hour, reason
        )
    asked = (setup for setup in machine.setups if threads in (None, setup.threads))
    measured = option.measured_tokens_per_s if option.tokens_per_s else _measured(asked, model, option.test)
    return replace(option, fits=fits, measured_tokens_per_s=measured)
