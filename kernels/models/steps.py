"""The operations that llama.cpp computes for one of llama-bench's tests, with its default settings.

A *step* takes one or more tokens through every layer. ``t`` is always the number of tokens.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.models.header import bytes_of
from kernelfleet.kernels.models.model import AFTER_ATTENTION, BEFORE_ATTENTION, NORMS, OF_EXPERTS, Layer, Model, Weights

#: The most tokens of one step, and of one batch of steps. Only a batch's last token gets logits.
STEP_TOKENS, _BATCH_TOKENS = 512, 2048
MAX_TOKENS = 1 << 20
#: llama.cpp rounds the length of the KV cache up to this.
KEYS_ROUNDED_TO = 256
#: Steps differ only in their depth, so a long test is represented by at most this many.
_MOST_STEPS = 8


@dataclass(frozen=True)
class TokenTest:
    """A prompt of ``tokens``, or else the generation of that many, after ``depth`` earlier tokens."""

    is_prompt: bool
    tokens: int
    depth: int = 0

    def __post_init__(self) -> None:
        if self.tokens < 1 or self.depth < 0 or self.context > MAX_TOKENS:
            raise InputError(f"a test needs 1 to {MAX_TOKENS:,} tokens, its depth included")

    @property
    def context(self) -> int:
        return self.depth + self.tokens

    @property
    def name(self) -> str:
        return f"{'pp' if self.is_prompt else 'tg'}{self.tokens}"

    def __str__(self) -> str:
        return f"{self.name} @ d{self.depth}" if self.depth else self.name


def token_tests(prompt: int, generate: int, depth: int) -> list[TokenTest]:
    """Return a prompt's test and a generation's. A size of 0 leaves that test out."""
    if not (prompt or generate):
        raise InputError("the prompt and the generation both have 0 tokens, so there is nothing to predict")
    return [TokenTest(is_prompt, size, depth) for is_prompt, size in ((True, prompt), (False, generate)) if size]


class Product(NamedTuple):
    """``t`` rows times ``n × k`` weights. With ``experts``, each row goes to ``used`` of that many matrices."""

    kind: str
    t: int
    k: int
    n: int
    experts: int = 0
    used: int = 1

    @property
    def matrices(self) -> float:
        """How many matrices are expected to be read, if tokens choose their experts evenly."""
        return self.experts * (1 - (1 - self.used / self.experts) ** self.t) if self.experts else 1

    @property
    def flops(self) -> float:
        return 2 * self.t * self.used * self.k * self.n

    @property
    def bytes(self) -> float:
        return self.matrices * bytes_of(self.kind, self.k * self.n)


class Attention(NamedTuple):
    """``t`` queries for each head, which see ``keys`` keys on average, in a cache of float16."""

    t: int
    keys: float
    heads: int
    kv_heads: int
    width: int
    is_capped: bool = False

    @property
    def flops(self) -> float:
        return 4 * self.t * self.keys * self.heads * self.width

    @property
    def bytes(self) -> float:
        return 4 * (self.keys + (self.t - 1) / 2) * self.kv_heads * self.width


class SmallOp(NamedTuple):
    name: str
    t: int
    width: int

    @property
    def flops(self) -> float:
        return self.t * self.width

    @property
    def bytes(self) -> float:
        """Its data was written just before, so none comes from memory."""
        return 0


Operation = Product | Attention | SmallOp
#: How often each operation is computed, by its role in the model and the operation itself.
Counts = dict[tuple[str, Operation], float]


def operations(model: Model, test: TokenTest) -> Counts:
    """Count the operations of a whole test."""
    counts: Counts = {}
    layers = Counter({(layer, False): count for layer, count in model.layers})
    layers.update({(model.last_layer, False): -1, (model.last_layer, True): 1})
    for t, depth, outputs, repeats in _steps(test):
        for (layer, is_last), count in (+layers).items():
            # Only the tokens that get logits go on after the last layer's attention.
            for entry in _of_layer(model, layer, t, depth, outputs if is_last else t):
                counts[entry] = counts.get(entry, 0) + count * repeats
        for entry in _of_output(model) if outputs else ():
            counts[entry] = counts.get(entry, 0) + repeats
    return counts


def _steps(test: TokenTest) -> Iterator[tuple[int, float, int, float]]:
    """Yield typical steps: their tokens, their depth, the tokens with logits, and how many steps each stands for."""
    t = STEP_TOKENS if test.is_prompt else 1
    whole, rest = divmod(test.tokens, t)
    batches = math.ceil(test.tokens / _BATCH_TOKENS) - bool(rest) if test.is_prompt else whole
    samples = min(whole, _MOST_STEPS)
    for sample in range(samples):
        depth = test.depth + t * ((sample + 0.5) * whole / samples - 0.5)
        for outputs, steps in ((1, batches), (0, whole - batches)):
            if steps:
                yield t, depth, outputs, steps / samples
    if rest:
        yield rest, test.context - rest, 1, 1


def _of_layer(model: Model, layer: Layer, t: int, depth: float, later_t: int) -> Iterator[tuple[str, Operation]]:
    """Yield a layer's operations on ``t`` tokens, of which ``later_t`` go on after attention."""
    queries, keys = model.heads * model.head_width, model.kv_heads * model.head_width
    seen = mean_keys(t, depth, layer.window)
    yield "attention", Attention(t, seen, model.heads, model.kv_heads, model.head_width, model.traits.caps_scores)
    early = [("store", keys), ("store", keys)]
    early += [("rope", queries), ("rope", keys)] if layer.is_rotated else []
    early += [("add", queries)] if model.traits.scales_queries else []
    late = [("add", model.width), ("add", model.width)]
    for weights in layer.weights:
        role = weights.role
        is_early = role in (*BEFORE_ATTENTION, "attn_norm", "attn_q_norm", "attn_k_norm", "attn_output")
        rows, small = (t, early) if is_early else (later_t, late)
        used = model.experts_used if role in OF_EXPERTS else 1
        if role in NORMS:
            small.append(("norm", {"attn_q_norm": queries, "attn_k_norm": keys}.get(role, model.width)))
        elif role in (*BEFORE_ATTENTION, *AFTER_ATTENTION, *OF_EXPERTS) and rows:
            yield role, _product(weights, rows, used)
            small += [("add", used * weights.n)] if weights.has_bias else []
            small += [(model.traits.gate, used * weights.k)] if role.startswith("ffn_down") else []
        if role == "ffn_down_exps":  # The experts are chosen, and their answers weighted and summed.
            late += [("route", weights.experts), ("add", used * model.width), *[("add", model.width)] * (used - 1)]
    for rows, small in ((t, early), (later_t, late)):
        yield from ((name, SmallOp(name, rows, width)) for name, width in small if rows)


def _of_output(model: Model) -> Iterator[tuple[str, Operation]]:
    yield "norm", SmallOp("norm", 1, model.width)
    yield "output", _product(model.output, 1, 1)
    if model.caps_logits:
        yield "tanh", SmallOp("tanh", 1, model.output.n)


def _product(weights: Weights, t: int, used: int) -> Product:
    return Product(weights.kind, t, weights.k, weights.n, weights.experts if weights.experts > 1 else 0, used)


def mean_keys(t: int, depth: float, window: int = 0) -> float:
    """Return how many keys a step's queries see on average. Each sees itself and the tokens before it."""
    growing = min(t, max(0, window - depth)) if window else t
    return (growing * (depth + (growing + 1) / 2) + (t - growing) * window) / t
