"""Describe each kind of block to the loops in `micro`: where its weights, its scales and its steps are.

A *quad* is four weights that follow each other along k, as the four bytes of a word. To add a kind, give it a `Kind`
and a `BlockFormat`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelfleet.kernels.suite.quantized import IQ4_XS, MXFP4, Q4_0, Q4_K, Q5_0, Q5_K, Q6_K, Q8_0, Kind
from kernelfleet.kernels.suite.quantized.words import FLOATS, WORDS, Columns
from kernelfleet.kernels.vector.dots import I8, I16
from kernelfleet.kernels.vector.lanes import emit_from_half


@dataclass(frozen=True)
class BlockFormat:
    """A weight is ``step · scale · (code − offset) − second step · minimum``."""

    #: The codes of one quad of a block, or of the present part of a long block. With a ``table``, indices into it.
    quad: Callable[[Columns, int], Any]
    #: The step, and the second step if there are minimums.
    steps: Callable[[Columns], list[Any]]
    table: tuple[int, ...] = ()
    #: A long block's scales and minimums, as words that each hold four signed bytes.
    scales: Callable[[Columns], list[Any]] | None = None
    minimums: Callable[[Columns], list[Any]] | None = None
    parts: int = 4
    #: Reorders the bits of a word, given its number, when it is put in a panel.
    repack: Callable[[Any, int, Any], Any] = lambda builder, index, words: words


def _step_after_words(kind: Kind) -> Callable[[Columns], list[Any]]:
    return lambda columns: [emit_from_half(columns.builder, columns.after_words(kind.words, I16))]


def _nibbles(columns: Columns, quad: int, first: int = 0, for_each_part: int = 0) -> Any:
    """Of 32 weights, the first 16 are the low nibbles of four words, and the others their high nibbles."""
    return columns.field(columns.word(first + quad % 4 + quad // 8 * 4, for_each_part), 4 * (quad // 4 % 2), 15)


def _k_nibbles(columns: Columns, quad: int, first: int) -> Any:
    return columns.field(columns.word(first + quad % 8, 8), 4 * (quad // 8), 15)


def _six_bit_fields(word: int) -> Callable[[Columns], list[Any]]:
    def fields(columns: Columns) -> list[Any]:
        first, rest = columns.word(word), columns.field(columns.word(3), 4 * (word - 1), 15)
        return [columns.field(first, 0, 63), columns.builder.or_(rest, columns.field(first, 2, 48))]

    return fields


def _two_steps(columns: Columns) -> list[Any]:
    return [columns.half(columns.word(0), which) for which in (0, 1)]


def _q5_k_quad(columns: Columns, quad: int) -> Any:
    fifth_bits = columns.field(columns.shifted_by_part(columns.word(4 + quad % 8), 2), quad // 8 - 4, 16)
    return columns.builder.or_(_k_nibbles(columns, quad, 12), fifth_bits)


def _q6_k_quad(columns: Columns, quad: int) -> Any:
    low = columns.field(columns.word(quad % 16, 16), 4 * (quad // 16), 15)
    return columns.builder.or_(low, columns.field(columns.word(32 + quad % 8, 8), 2 * (quad // 8) - 4, 48))


def _iq4_xs_scales(columns: Columns) -> list[Any]:
    """Each is a nibble of word 1 and two bits of word 0's upper half, less 32."""
    builder, low, high = columns.builder, columns.word(1), columns.word(0)
    tops = columns.bytes_of(high, (2, 6, 3, 7), builder.lshr(high, WORDS(4)))
    even = builder.or_(columns.field(low, 0, 15), columns.field(tops, -4, 48))
    odd = builder.or_(columns.field(low, 4, 15), columns.field(tops, -2, 48))
    return [columns.bytes_plus(columns.bytes_of(even, (at, at + 4, at + 1, at + 5), odd), -32) for at in (0, 2)]


def _q5_0_quad(columns: Columns, quad: int) -> Any:
    return columns.builder.or_(_nibbles(columns, quad, 1), columns.field(columns.word(0), quad - 4, 16))


def _fifth_bits_by_byte(builder: Any, index: int, words: Any) -> Any:
    """Move bit ``4·quad + byte`` of Q5_0's first word to ``8·byte + quad``, so that one shift finds a quad's bits.

    That rotates the five bits of a bit's position, which is done by swapping two of them at a time.
    """
    for low, high in () if index else ((0, 3), (1, 4), (0, 2), (1, 2)):
        distance = WORDS(2**high - 2**low)
        mask = sum(1 << bit for bit in range(32) if bit >> low & 1 and not bit >> high & 1)
        differing = builder.and_(builder.xor(words, builder.lshr(words, distance)), WORDS(mask))
        words = builder.xor(words, builder.or_(differing, builder.shl(differing, distance)))
    return words


def _power_of_two(columns: Columns) -> list[Any]:
    """MXFP4's step is ``2^(e − 128)`` for its table of doubled values. The two smallest are subnormal."""
    builder = columns.builder
    e = builder.zext(columns.after_words(MXFP4.words, I8), WORDS)
    normal, subnormal = (
        builder.shl(builder.sub(e, WORDS(1)), WORDS(23)),
        builder.shl(builder.add(e, WORDS(1)), WORDS(21)),
    )
    return [builder.bitcast(builder.select(builder.icmp_signed("<", e, WORDS(2)), subnormal, normal), FLOATS)]


def _with_offset(kind: Kind, *values: int) -> tuple[int, ...]:
    return tuple(value + kind.offset for value in values)


FORMATS = {
    Q4_K: BlockFormat(
        lambda columns, quad: _k_nibbles(columns, quad, 4),
        _two_steps,
        scales=_six_bit_fields(1),
        minimums=_six_bit_fields(2),
    ),
    Q5_K: BlockFormat(_q5_k_quad, _two_steps, scales=_six_bit_fields(1), minimums=_six_bit_fields(2)),
    Q6_K: BlockFormat(
        _q6_k_quad, _step_after_words(Q6_K), scales=lambda columns: [columns.word(48 + j) for j in range(4)], parts=2
    ),
    IQ4_XS: BlockFormat(
        lambda columns, quad: _nibbles(columns, quad, 2, 8),
        lambda columns: [columns.half(columns.word(0), 0)],
        _with_offset(IQ4_XS, -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113),
        _iq4_xs_scales,
    ),
    Q4_0: BlockFormat(_nibbles, _step_after_words(Q4_0)),
    Q5_0: BlockFormat(_q5_0_quad, _step_after_words(Q5_0), repack=_fifth_bits_by_byte),
    Q8_0: BlockFormat(
        lambda columns, quad: columns.word(quad),
        _step_after_words(Q8_0),
        repack=lambda builder, index, words: builder.xor(words, WORDS(-0x7F7F7F80)),
    ),
    MXFP4: BlockFormat(
        _nibbles, _power_of_two, _with_offset(MXFP4, 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
    ),
}
