"""A transformer, as its GGUF header describes it. What is not understood is refused, and never guessed at."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.models.architectures import ARCHITECTURES, Architecture
from kernelfleet.kernels.models.header import GgufHeader, TensorInfo, read_header

#: The tensors that a layer may have, by what is done with them.
BEFORE_ATTENTION = ("attn_q", "attn_k", "attn_v", "attn_qkv")
OF_EXPERTS = ("ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps", "ffn_down_exps")
AFTER_ATTENTION = (
    *("attn_output", "ffn_gate", "ffn_up", "ffn_down", "ffn_gate_inp"),
    *("ffn_gate_inp_shexp", "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"),
)
NORMS = ("attn_norm", "attn_q_norm", "attn_k_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
#: These cost no time of their own.
_TABLES = ("attn_sinks", "rope_freqs", "rope_factors_long", "rope_factors_short")
_IN_LAYERS = {*BEFORE_ATTENTION, *OF_EXPERTS, *AFTER_ATTENTION, *NORMS, *_TABLES}
_OUTSIDE_LAYERS = {"token_embd", "output_norm", "output", *_TABLES}
_NAME = re.compile(r"(?:blk\.(?P<layer>\d{1,4})\.)?(?P<role>\w+)\.(?P<part>weight|bias)", re.ASCII)
_MOST_LAYERS, _MOST_HEADS, _WIDEST_HEAD = 1_000, 4_096, 4_096


class Weights(NamedTuple):
    """A tensor as ``n`` rows of ``k`` weights, for each of some experts. A vector is one row."""

    role: str
    kind: str
    k: int
    n: int
    experts: int
    has_bias: bool


class Layer(NamedTuple):
    weights: tuple[Weights, ...]
    #: The most tokens that a token attends to, or 0 for all.
    window: int
    is_rotated: bool


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    architecture: str
    heads: int
    kv_heads: int
    head_width: int
    experts_used: int
    #: Each distinct layer, with how many there are of it, and the last layer once more.
    layers: tuple[tuple[Layer, int], ...]
    last_layer: Layer
    embedding: Weights
    #: The product that gives the logits. Its role is ``token_embd`` if the embedding serves for it.
    output: Weights
    caps_logits: bool
    #: The size of all its tensors, which llama-bench reports as ``model_size``.
    bytes: int
    kinds: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def width(self) -> int:
        return self.embedding.k

    @property
    def layer_count(self) -> int:
        return sum(count for _, count in self.layers)

    @property
    def traits(self) -> Architecture:
        return ARCHITECTURES[self.architecture]


def read_models(paths: Iterable[Path]) -> list[Model]:
    """Read some models, or all those in a folder. One that is named twice, or by several parts, comes once."""
    files = (file for path in paths for file in (_files_in(path) if path.is_dir() else [path]))
    headers = {header.path.resolve(): header for header in map(read_header, files)}
    if twice := [name for name, times in Counter(one.path.name for one in headers.values()).items() if times > 1]:
        raise InputError(f"several of these models are named {twice[0]}, so they could not be told apart; rename one")
    return list(map(model_of, headers.values()))


def _files_in(folder: Path) -> list[Path]:
    if not (files := sorted(path for path in folder.glob("*.gguf") if not path.name.startswith("."))):
        raise InputError(f"the folder {folder} has no .gguf file")
    return files


def model_of(header: GgufHeader) -> Model:
    try:
        return _model_of(header)
    except InputError as error:
        raise InputError(f"{header.path}: {error}") from None


def _model_of(header: GgufHeader) -> Model:
    architecture = header.settings.get("general.architecture")
    if not isinstance(architecture, str) or architecture not in ARCHITECTURES:
        raise InputError(
            f"the architecture {architecture!r} is not understood. These are: {', '.join(sorted(ARCHITECTURES))}"
        )

    def setting(name: str, most: int, default: int | None = None, least: int = 1) -> int:
        value = header.settings.get(f"{architecture}.{name}", default)
        if isinstance(value, tuple) and len(set(value)) == 1:
            value = value[0]
        if not isinstance(value, int) or not least <= value <= most:
            found = "missing" if value is None else "a list" if isinstance(value, tuple) else repr(value)[:40]
            raise InputError(f"{architecture}.{name} must be one number from {least} to {most:,}, and is {found}")
        return value

    traits, count = ARCHITECTURES[architecture], setting("block_count", _MOST_LAYERS)
    by_layer = _weights_by_layer(header.tensors, count)
    outside = by_layer[None]
    if "token_embd" not in outside:
        raise InputError("it has no tensor token_embd.weight, so it is not a whole model")
    width, heads = outside["token_embd"].k, setting("attention.head_count", _MOST_HEADS)
    kv_heads = setting("attention.head_count_kv", heads, heads)
    head_width = setting("attention.key_length", _WIDEST_HEAD, width // heads)
    if heads % kv_heads or setting("attention.value_length", _WIDEST_HEAD, head_width) != head_width:
        raise InputError("its keys and values differ in width, or are not shared evenly, which is not understood")
    experts = max((weights.experts for layer in by_layer.values() for weights in layer.values()), default=1)
    window = setting("attention.sliding_window", 1 << 32, traits.window, 0) if traits.full_every > 1 else 0
    slides = header.settings.get(f"{architecture}.attention.sliding_window_pattern") if window else None
    if not isinstance(slides, tuple) or len(slides) != count:
        period = setting("attention.sliding_window_pattern", _MOST_LAYERS, traits.full_every, 0) if window else 1
        slides = tuple(not period or (place + 1) % period for place in range(count))
    layers = []
    for place in range(count):
        _check_layer(place, by_layer[place], width, heads * head_width, kv_heads * head_width)
        is_rotated = not traits.unrotated_every or (place + 1) % traits.unrotated_every > 0
        layers.append(Layer(tuple(sorted(by_layer[place].values())), window if slides[place] else 0, is_rotated))
    return Model(
        header.path,
        architecture,
        heads,
        kv_heads,
        head_width,
        setting("expert_used_count", experts) if experts > 1 else 0,
        tuple(Counter(layers).items()),
        layers[-1],
        outside["token_embd"],
        outside.get("output", outside["token_embd"]),
        bool(header.settings.get(f"{architecture}.final_logit_softcapping", traits.caps_scores)),
        sum(tensor.bytes for tensor in header.tensors),
        tuple(sorted({tensor.kind for tensor in header.tensors})),
    )


def _weights_by_layer(tensors: list[TensorInfo], layers: int) -> defaultdict[int | None, dict[str, Weights]]:
    """Return each layer's weights by role. Those outside the layers are under None."""
    names = Counter(tensor.name for tensor in tensors)
    found: defaultdict[int | None, dict[str, Weights]] = defaultdict(dict)
    for tensor in tensors:
        named = _NAME.fullmatch(tensor.name)
        place = int(named["layer"]) if named and named["layer"] else None
        known = _OUTSIDE_LAYERS if place is None else _IN_LAYERS if place < layers else ()
        if not named or named["role"] not in known:
            raise InputError(f"the tensor {tensor.name!r} is not understood")
        k, n, *rest = (*tensor.shape, 1)
        experts, role = math.prod(rest), named["role"]
        is_weight = named["part"] == "weight"
        if names[tensor.name] > 1 or not k * n * experts or (is_weight and (experts > 1) != (role in OF_EXPERTS)):
            raise InputError(f"the tensor {tensor.name!r} comes twice, or cannot have the shape {tensor.shape}")
        if is_weight:
            has_bias = f"{tensor.name.removesuffix('weight')}bias" in names
            found[place][role] = Weights(role, tensor.kind, k, n, experts, has_bias)
    return found


def _check_layer(place: int, weights: Mapping[str, Weights], width: int, queries: int, keys: int) -> None:
    """Refuse a layer that lacks a product, or whose products do not fit together."""
    expected = {"attn_output": (queries, width)}
    if "attn_qkv" in weights:
        expected["attn_qkv"] = (width, queries + 2 * keys)
    else:
        expected |= {"attn_q": (width, queries), "attn_k": (width, keys), "attn_v": (width, keys)}
    for group in [group for group in ("", "_exps", "_shexp") if f"ffn_down{group}" in weights] or [""]:
        inner = weights[f"ffn_down{group}"].k if f"ffn_down{group}" in weights else 0
        expected[f"ffn_down{group}"] = (inner, width)
        if f"ffn_gate{group}" in weights:
            expected |= {f"ffn_gate{group}": (width, inner), f"ffn_up{group}": (width, inner)}
        else:
            expected["ffn_gate_up_exps" if group == "_exps" else f"ffn_up{group}"] = (width, 2 * inner)
    for role, shape in expected.items():
        if role not in weights:
            raise InputError(f"it has no tensor blk.{place}.{role}.weight, so it is not a whole model")
        if (found := (weights[role].k, weights[role].n)) != shape:
            raise InputError(
                f"blk.{place}.{role}.weight has the shape {found}, and the rest of the model needs {shape}"
            )
