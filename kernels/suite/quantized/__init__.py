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
    #: A block is ``words`` 32-bit words from byte ``words_at``. Its other bytes, if any, are its step.
    words_at: int
    words: int
    #: The weights that share an integer scale. A block of 32 has none but its step.
    sub_block: int = 32
    #: The kernels multiply by a weight's *code*, an unsigned byte. It is this much above the weight's integer value.
    offset: int = 0
    largest_code: int = 15
    #: The order of the words in a panel, if they are not used in the block's own order. A CPU's prefetcher needs that.
    order: tuple[int, ...] = ()

    def place_of(self, word: int) -> int:
        return self.order.index(word) if self.order else word

    @property
    def step_at(self) -> int:
        return 0 if self.words_at else 4 * self.words

    @property
    def step_bytes(self) -> int:
        return self.bytes - 4 * self.words


#: Q6_K's scales come first. Then each half has its first eight words of nibbles, each with its high bits, and the rest.
_Q6_K_HALF = (*(word + high for word in range(8) for high in (0, 32)), *range(8, 16))
_Q6_K_ORDER = (*range(48, 52), *_Q6_K_HALF, *(word + (8 if word >= 32 else 16) for word in _Q6_K_HALF))

Q4_K = Kind("Q4_K", 12, weights=256, bytes=144, words_at=0, words=36)
Q5_K = Kind("Q5_K", 13, weights=256, bytes=176, words_at=0, words=44, largest_code=31)
Q6_K = Kind(
    "Q6_K",
    14,
    weights=256,
    bytes=210,
    words_at=0,
    words=52,
    sub_block=16,
    offset=32,
    largest_code=63,
    order=_Q6_K_ORDER,
)
IQ4_XS = Kind("IQ4_XS", 23, weights=256, bytes=136, words_at=0, words=34, offset=128, largest_code=241)
Q4_0 = Kind("Q4_0", 2, weights=32, bytes=18, words_at=2, words=4, offset=8)
Q5_0 = Kind("Q5_0", 6, weights=32, bytes=22, words_at=2, words=5, offset=16, largest_code=31)
Q8_0 = Kind("Q8_0", 8, weights=32, bytes=34, words_at=2, words=8, offset=128, largest_code=255)
MXFP4 = Kind("MXFP4", 39, weights=32, bytes=17, words_at=1, words=4, offset=12, largest_code=24)
KINDS = {kind.name: kind for kind in (Q4_K, Q5_K, Q6_K, IQ4_XS, Q4_0, Q5_0, Q8_0, MXFP4)}
BY_NUMBER = {kind.number: kind for kind in KINDS.values()}
