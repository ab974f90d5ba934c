"""Emit LLVM IR that takes the words of a panel apart.

A *word* is 32 bits. A *panel* holds the blocks of `COLUMNS` rows of weights, interleaved word by word. Each lane of a
vector is therefore one output column, and one word holds four weights (or, as nibbles, two fours).
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from kernelfleet.kernels.suite.quantized import Kind
from kernelfleet.kernels.vector import dots
from kernelfleet.kernels.vector.dots import I8, I16, viewed
from kernelfleet.kernels.vector.lanes import emit_from_half
from kernelfleet.kernels.vector.memory import emit_load
from kernelfleet.kernels.vector.values import I32, I64, broadcast, pick

#: Output columns in a register, and in a panel.
LANES = dots.INTEGER_BITS // 32
COLUMNS = 2 * LANES
WORDS, FLOATS = ir.VectorType(I32, LANES), ir.VectorType(ir.FloatType(), LANES)


def moved(builder: Any, start: Any, offset: Any, element: Any = I8) -> Any:
    """Return a pointer to some type, at an offset in bytes that is an integer or an IR value."""
    return builder.bitcast(
        builder.gep(start, [I64(offset) if isinstance(offset, int) else offset]), element.as_pointer()
    )


class Columns:
    """One register's columns of one block.

    A long block is read in a loop over its equal parts. ``part`` is then that loop's index, an IR value.
    """

    def __init__(self, builder: Any, kind: Kind, block: Any, register: int, part: Any = None) -> None:
        self.builder, self._kind, self._block, self._register, self._part = builder, kind, block, register, part

    def word(self, index: int, for_each_part: int = 0) -> Any:
        """Load word number ``index + part · for_each_part``."""
        start, place = self._block, self._kind.place_of(index)
        if for_each_part:
            apart = self._kind.place_of(index + for_each_part) - place
            start = moved(self.builder, start, self.builder.mul(self._part, I64(4 * apart * COLUMNS)))
        offset = 4 * (place * COLUMNS + self._register * LANES)
        return emit_load(self.builder, moved(self.builder, start, offset, I32), LANES)

    def after_words(self, words: int, element: Any) -> Any:
        """Load the values that follow a block's words."""
        offset = 4 * words * COLUMNS + element.width // 8 * self._register * LANES
        return emit_load(self.builder, moved(self.builder, self._block, offset, element), LANES)

    def half(self, words: Any, which: int) -> Any:
        """Return the first or the second half-precision number of each word, as float32."""
        halves = viewed(self.builder, words, I16)
        return emit_from_half(self.builder, pick(self.builder, halves, halves, range(which, 2 * LANES, 2)))

    def field(self, words: Any, shift: int, mask: int) -> Any:
        """Shift right, or left if negative, and keep ``mask`` of each byte."""
        shifted = self.builder.lshr(words, WORDS(shift)) if shift >= 0 else self.builder.shl(words, WORDS(-shift))
        return self.builder.and_(shifted, WORDS(mask * 0x01010101))

    def shifted_by_part(self, words: Any, bits: int) -> Any:
        """Shift right by ``part · bits``."""
        count = self.builder.trunc(self.builder.mul(self._part, I64(bits)), I32)
        return self.builder.lshr(words, broadcast(self.builder, count, LANES))

    def bytes_of(self, words: Any, order: Sequence[int | None], second: Any = None) -> Any:
        """Rearrange the four bytes of each word. None gives a zero, and 4 to 7 are the bytes of ``second``."""
        places = ((lane, 4 if byte is None else byte) for lane in range(LANES) for byte in order)
        lanes = [4 * lane + byte % 4 + byte // 4 * 4 * LANES for lane, byte in places]
        octets = viewed(self.builder, words, I8)
        others = octets.type(None) if second is None else viewed(self.builder, second, I8)
        return self.builder.bitcast(pick(self.builder, octets, others, lanes), WORDS)

    def bytes_plus(self, words: Any, addend: int) -> Any:
        octets = viewed(self.builder, words, I8)
        return self.builder.bitcast(self.builder.add(octets, octets.type(addend)), WORDS)

    def halves_shifted(self, words: Any, shift: int) -> Any:
        """Shift each int16 right, keeping its sign."""
        halves = viewed(self.builder, words, I16)
        return self.builder.bitcast(self.builder.ashr(halves, halves.type(shift)), WORDS)
