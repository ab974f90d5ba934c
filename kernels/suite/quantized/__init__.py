"""These kernels compute ``out[t, n] = x[t, k] · wᵀ`` on GGUF's quantised weights, as inference does.

The weights are never dequantised. ``x`` is rounded to int8 in blocks as long as the weights' own. A block's *step* is
its scale factor, the real value of one integer unit. Integer dot products are summed within a block, and only then
scaled into float32.
"""

from typing import NamedTuple


class Kind(NamedTuple):
    """One of GGUF's block formats."""

    name: str
    #: ggml's number for it.
    number: int
    #: The number of weights in a block, and the block's size.
    weights: int
    bytes: int
    #: A block is ``words`` 32-bit words from byte ``words_at``, and perhaps a half-precision step at byte ``step_at``.
    #: Q4_K has None there, because its steps are in its first word.
    words_at: int
    words: int
    step_at: int | None


Q4_K = Kind("Q4_K", 12, weights=256, bytes=144, words_at=0, words=36, step_at=None)
Q6_K = Kind("Q6_K", 14, weights=256, bytes=210, words_at=0, words=52, step_at=208)
Q8_0 = Kind("Q8_0", 8, weights=32, bytes=34, words_at=2, words=8, step_at=0)
KINDS = {kind.name: kind for kind in (Q4_K, Q6_K, Q8_0)}
