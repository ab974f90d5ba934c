"""What each architecture does that its tensors do not show. The facts are from llama.cpp's ``src/models``."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    #: The small op between the feed-forward products.
    gate: str = "swiglu"
    #: The last layer of every ``full_every`` sees all tokens, and the others only a sliding window. With 1, the file's
    #: window is ignored.
    full_every: int = 1
    #: The window, if the file gives none.
    window: int = 0
    #: Whether attention's scores go through a tanh.
    caps_scores: bool = False
    scales_queries: bool = False
    #: Every ``unrotated_every``th layer has no rotary embedding.
    unrotated_every: int = 0


ARCHITECTURES = {
    "llama": Architecture(),
    "mistral3": Architecture(),
    "smollm3": Architecture(unrotated_every=4),
    "granite": Architecture(),
    "granitemoe": Architecture(),
    "qwen2": Architecture(),
    "qwen2moe": Architecture(),
    "qwen3": Architecture(),
    "qwen3moe": Architecture(),
    "olmoe": Architecture(),
    "phi3": Architecture(scales_queries=True),
    "gemma": Architecture(gate="geglu", scales_queries=True),
    "gemma2": Architecture(gate="geglu", scales_queries=True, full_every=2, window=4096, caps_scores=True),
    "gemma3": Architecture(gate="geglu", scales_queries=True, full_every=6),
    "gpt-oss": Architecture(gate="swiglu_oai", full_every=2),
}
