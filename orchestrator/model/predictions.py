"""A prediction of a model's speed on a machine, and the question that asks for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from kernelfleet.kernels.api import Params
from kernelfleet.kernels.models.memory import MemoryNeed
from kernelfleet.kernels.models.model import Model
from kernelfleet.kernels.models.steps import TokenTest
from kernelfleet.orchestrator.model.results import JsonView

Basis = Literal["ops", "llama-bench"]


@dataclass(frozen=True)
class ModelQuestion:
    models: Sequence[Model]
    tests: Sequence[TokenTest] = (TokenTest(True, 512), TokenTest(False, 128))
    #: The models whose stored llama-bench results may be used. A model's own never are.
    known: Sequence[Model] = ()
    #: None asks for each machine's best count.
    threads: int | None = None
    with_ops: bool = False


@dataclass(frozen=True)
class Prediction:
    """Without ``tokens_per_s``, it has a ``reason``."""

    machine: str
    model: str
    test: TokenTest
    memory: MemoryNeed
    #: None if the machine's memory is not known, and it has not run a test that needs as much.
    fits: bool | None = None
    price_per_hour: float | None = None
    reason: str | None = None
    tokens_per_s: float | None = None
    low: float | None = None
    high: float | None = None
    basis: Basis | None = None
    #: The measurements behind it, in words.
    rests_on: str | None = None
    threads: int | None = None
    on_gpu: bool = False
    #: llama-bench's settings that it holds for, where they are not the defaults.
    settings: Params = field(default_factory=dict)
    #: What llama-bench measured for this very model, test and settings, if that is stored.
    measured_tokens_per_s: float | None = None
    ops: Sequence[Mapping[str, Any]] | None = None
    #: An estimate of the speed with the fastest stored variant of each op, if any is faster than ggml.
    estimate_with_faster_variants: float | None = None

    @property
    def tokens_per_price(self) -> float | None:
        return 3600 * self.tokens_per_s / self.price_per_hour if self.tokens_per_s and self.price_per_hour else None


_FIELDS = """
    machine model test=test.name threads tokens_per_s low high basis memory_bytes=memory.total fits reason
    depth=test.depth measured_tokens_per_s rests_on on_gpu settings price_per_hour tokens_per_price
    weights_bytes=memory.weights kv_cache_bytes=memory.kv_cache buffers_bytes=memory.buffers
"""
PREDICTION_VIEW = JsonView(_FIELDS)
WITH_OPS_VIEW = JsonView(f"{_FIELDS} ops estimate_with_faster_variants")
