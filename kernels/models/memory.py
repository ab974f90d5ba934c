"""The memory that llama.cpp needs to run a model, with its default settings."""

from typing import NamedTuple

from kernelfleet.kernels.models.header import bytes_of
from kernelfleet.kernels.models.model import Layer, Model
from kernelfleet.kernels.models.steps import KEYS_ROUNDED_TO, STEP_TOKENS

#: The types whose weights llama.cpp rearranges, by the CPU's architecture.
_ON_X86 = ("Q4_0", "Q4_K", "IQ4_NL", "MXFP4")
_REARRANGED = {"x86_64": _ON_X86, "aarch64": (*_ON_X86, "Q5_K", "Q6_K", "Q8_0")}
_FLOAT, _HALF = 4, 2


class MemoryNeed(NamedTuple):
    weights: int
    kv_cache: int
    buffers: int

    @property
    def total(self) -> int:
        return sum(self)


def memory_of(model: Model, context: int, cpu: str = "") -> MemoryNeed:
    """Return the bytes for a context of some tokens, on a CPU of some architecture."""
    output, weights = model.output, model.bytes
    if output is model.embedding and output.kind in _REARRANGED.get(cpu, _ON_X86):
        weights += bytes_of(output.kind, output.k * output.n)  # Looking tokens up needs the plain layout too.
    cells = sum(count * _cells(layer, context) for layer, count in model.layers)
    widest = max(output.n + 2 * model.width, *(_floats_held(model, layer) for layer, _ in model.layers))
    buffers = min(context, STEP_TOKENS) * (_FLOAT * widest + _HALF * _rounded(context)) + _FLOAT * output.n
    return MemoryNeed(weights, 2 * _HALF * cells * model.kv_heads * model.head_width, buffers)


def _cells(layer: Layer, context: int) -> int:
    return _rounded(min(context, layer.window + STEP_TOKENS) if layer.window else context)


def _rounded(tokens: int) -> int:
    return tokens + -tokens % KEYS_ROUNDED_TO


def _floats_held(model: Model, layer: Layer) -> int:
    """Return the most values that a layer holds for one token, which is in its feed-forward part."""
    sizes = []
    for down in (weights for weights in layer.weights if weights.role.startswith("ffn_down")):
        used = model.experts_used if down.experts > 1 else 1
        sizes += [3 * used * down.k + 4 * down.n, 2 * used * (down.k + down.n)]
    return max(sizes)
