"""Sort stored llama-bench results by the way that they were run, and recognise their models."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.models.model import Model
from kernelfleet.kernels.models.steps import TokenTest
from kernelfleet.orchestrator.analysis.llama_results import model_type_of, ran_on_a_gpu, test_of, work_of
from kernelfleet.orchestrator.analysis.prediction.from_models import Workload
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.workers.model.records import Machine

#: Weight types that take the same room, so that a file's size does not tell them apart.
_OF_ONE_SIZE = ("Q4_0", "Q4_K", "IQ4_NL", "Q5_0", "Q5_K", "Q3_K", "IQ3_S", "F16", "BF16")
#: Settings that keep a part of the model or of its cache off the GPU.
_SPLITTING = ("n_cpu_moe", "tensor_buft_overrides", "no_kv_offload")
#: llama-bench's own default for the layers on a GPU, which stands for all.
_ALL_LAYERS = 99


@dataclass
class BenchSetup:
    """A machine's times with one backend and one set of settings."""

    settings: Params
    threads: int | None
    on_gpu: bool
    times: dict[Workload, float] = field(default_factory=dict)

    def splits(self, model: Model) -> bool:
        """Say whether only a part of a model would be on the GPU."""
        layers = int(self.settings.get("n_gpu_layers", _ALL_LAYERS))
        return self.on_gpu and (layers < min(model.layer_count, _ALL_LAYERS) or any(map(self.settings.get, _SPLITTING)))

    @property
    def is_like_the_suite(self) -> bool:
        """Whether it ran as ``run llm`` assumes: on the CPU, with flash attention, and with no other setting."""
        others = self.settings.keys() - {"n_threads", "n_gpu_layers", "flash_attn", "devices", "use_mmap"}
        return not self.on_gpu and not others and bool(self.settings.get("flash_attn"))


def setups_of(
    results: Iterable[Record], models: tuple[Model, ...], machine_of: Callable[[Record], Machine | None]
) -> list[BenchSetup]:
    """Group one machine's results for some models. ``machine_of`` gives the machine as it was for a result."""
    setups: dict[tuple[str, str, bool], BenchSetup] = {}
    for result in sorted(results, key=lambda result: result.measured_at):
        test, matching = recognised(result.benchmark, result.params, models)
        if test and matching and (work := work_of(result, by_model=False)) and not result.params.get("embeddings"):
            on_gpu = ran_on_a_gpu(result, machine_of(result))
            key = (result.variant, case_id("", work.settings), on_gpu)
            setup = setups.setdefault(key, BenchSetup(work.settings, result.threads, on_gpu))
            setup.times |= {(model, test): result.time_ns for model in matching}
    return list(setups.values())


def recognised(title: str, params: Params, models: tuple[Model, ...]) -> tuple[TokenTest | None, list[Model]]:
    """Return the test of one of llama-bench's cases, and which of some models it is of."""
    return _recognised(title, params.get("model_size"), params.get("model"), models)


@functools.lru_cache(4096)
def _recognised(
    title: str, size: object, name: object, models: tuple[Model, ...]
) -> tuple[TokenTest | None, list[Model]]:
    architecture, *words = model_type_of(title).split() or [""]

    def is_of(model: Model) -> bool:
        if size is None or name == model.name:
            return name == model.name and size in (None, model.bytes)
        has_its_type = all(word in model.kinds for word in words if word in _OF_ONE_SIZE)
        return size == model.bytes and architecture == model.architecture and has_its_type

    return test_of(title), list(filter(is_of, models))
