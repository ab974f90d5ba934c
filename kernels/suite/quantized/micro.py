"""These micro-kernels multiply one block of GGUF's quantised weights by a few rows of int8 activations.

They are code generators: each function runs while numba compiles, and emits LLVM IR. `add_block` is the entry point.

A *word* is 32 bits. A *panel* holds the blocks of `COLUMNS` rows of weights, interleaved word by word. Each lane of a
vector is therefore one output column, and one word holds four weights (or, as nibbles, two fours). A word of
activations is broadcast to every lane, and nothing is ever summed across lanes. A *step* is a block's floating-point
scale factor, and a *sub-block* is a run of weights with an integer scale of its own. `activations` describes the layout
of ``x``.

`HAS_QUADS` says that one instruction sums four products of bytes. Without it, products are summed in pairs into int16
for as long as they fit:

    Q4_K   8 words × 2 × 15 × 127 = 30,480     a whole sub-block
    Q6_K   2 words × 2 × 63 × 127 = 32,004     half of one

The multiplication that then widens them applies the sub-block's scale as well.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelfleet.kernels.suite.quantized import KINDS, Q4_K, Q6_K, Q8_0, activations
from kernelfleet.kernels.suite.quantized.activations import HAS_QUADS
from kernelfleet.kernels.vector import FEATURES, dots
from kernelfleet.kernels.vector.dots import I8, I16, emit_dot_pairs, viewed
from kernelfleet.kernels.vector.lanes import emit_fma, emit_from_half, emit_opaque
from kernelfleet.kernels.vector.memory import emit_load, emit_prefetch, emit_store
from kernelfleet.kernels.vector.values import I32, I64, Typed, broadcast, pick, primitive

#: Output columns in a register, and in a panel.
LANES = dots.INTEGER_BITS // 32
COLUMNS = 2 * LANES
#: With one or two rows of activations, the weights are prefetched from this many places at once, which gives more
#: memory bandwidth than one place does.
STREAMS = 4
#: The index of each register across a panel.
_REGISTERS = range(COLUMNS // LANES)
_WORDS, _FLOATS = ir.VectorType(I32, LANES), ir.VectorType(ir.FloatType(), LANES)
_ON_ARM = "dotprod" in FEATURES
#: The instruction for small unsigned weights: ``(builder, activations, weights, sums)``.
MULTIPLY_ADD = dots.add_int8_quads if _ON_ARM else dots.add_mixed_quads if HAS_QUADS else dots.add_small_pairs
#: A value for each row and each register of columns.
Tile = dict[tuple[int, int], Any]


class _Block:
    """Emits the code that the three formats share. Offsets are in bytes, and may be IR values or integers.

    Its arguments are those of `add_block`. ``places`` lists every ``(row, register)`` of the output.
    """

    def __init__(self, builder: Any, rows: int, weights: Any, x: Any, pitch: Any, sums: Any, ahead: Any) -> None:
        self.builder, self.rows, self.weights, self._sums = builder, rows, weights, sums
        self._ahead, self._gap = cgutils.unpack_tuple(builder, ahead)
        self.x = [builder.gep(x, [builder.mul(pitch, I64(row))]) for row in range(rows)]
        self.places = list(itertools.product(range(rows), _REGISTERS))

    def at(self, start: Any, offset: Any, element: Any = I8) -> Any:
        moved = self.builder.gep(start, [I64(offset) if isinstance(offset, int) else offset])
        return self.builder.bitcast(moved, element.as_pointer())

    def word(self, index: int, register: int, start: Any = None) -> Any:
        """Load word number ``index`` of the block, for each of one register's columns."""
        return emit_load(
            self.builder, self.at(start or self.weights, 4 * (index * COLUMNS + register * LANES), I32), LANES
        )

    def steps(self, words: int) -> list[Any]:
        """Return the half-precision steps that follow a block's words."""
        starts = (self.at(self.weights, 4 * words * COLUMNS + 2 * register * LANES, I16) for register in _REGISTERS)
        return [emit_from_half(self.builder, emit_load(self.builder, start, LANES)) for start in starts]

    def everywhere(self, start: Any, offset: int, element: Any = I32) -> Any:
        """Load one scalar, and broadcast it to every lane."""
        return broadcast(self.builder, self.builder.load(self.at(start, offset, element), align=1), LANES)

    def field(self, words: Any, shift: int, mask: int) -> Any:
        """Shift right, or left if negative, and keep ``mask`` of each byte."""
        moved = self.builder.lshr(words, _WORDS(shift)) if shift >= 0 else self.builder.shl(words, _WORDS(-shift))
        return self.builder.and_(moved, _WORDS(mask * 0x01010101))

    def bytes_of(self, words: Any, order: Sequence[int | None]) -> Any:
        """Rearrange the four bytes of each word. None gives a zero."""
        lanes = [4 * LANES if byte is None else 4 * lane + byte for lane in range(LANES) for byte in order]
        octets = viewed(self.builder, words, I8)
        return self.builder.bitcast(pick(self.builder, octets, octets.type(None), lanes), _WORDS)

    def halves_shifted(self, words: Any, shift: int) -> Any:
        """Shift each int16 right, keeping its sign."""
        halves = viewed(self.builder, words, I16)
        return self.builder.bitcast(self.builder.ashr(halves, halves.type(shift)), _WORDS)

    def pairs(self, first: Any, second: Any) -> Any:
        """Multiply two vectors as int16, and sum each adjacent pair of products into an int32."""
        return emit_dot_pairs(self.builder, viewed(self.builder, first, I16), viewed(self.builder, second, I16))

    def products(self, x: Sequence[Any], words: Sequence[tuple[int, Callable[[int], Any]]], instruction: Any) -> Tile:
        """Return the sums of weights times activations over some words.

        Each of ``words`` is an offset in the activations, and a function that unpacks the matching weights for a
        register.
        """
        sums = dict.fromkeys(self.places, _WORDS(None))
        for offset, unpack in words:
            weights = [unpack(register) for register in _REGISTERS]
            for row in range(self.rows):
                value = self.everywhere(x[row], offset)
                for register in _REGISTERS:
                    sums[row, register] = instruction(self.builder, value, weights[register], sums[row, register])
        return sums

    def on_stack(self, vectors: Sequence[Any], stays_there: bool = True) -> Any:
        """Put vectors in memory, which leaves the registers to the innermost sums, and return their address.

        Without ``stays_there``, LLVM is free to move them back into registers.
        """
        with self.builder.goto_entry_block():
            space = self.builder.alloca(_WORDS, len(vectors))
        space.align = 64
        space = emit_opaque(self.builder, space) if stays_there else space
        for index, vector in enumerate(vectors):
            self.builder.store(vector, self.builder.gep(space, [I64(index)]))
        return space

    def add_scaled(self, totals: Any, sums: Tile, scales: Any, sub_block: int) -> None:
        """Add a sub-block's sums, times its scales, to the totals on the stack."""
        builder = self.builder
        own = [builder.load(builder.gep(scales, [I64(sub_block * len(_REGISTERS) + r)])) for r in _REGISTERS]
        for index, (row, register) in enumerate(self.places):
            place, scale = builder.gep(totals, [I64(index)]), own[register]
            scaled = builder.mul(sums[row, register], scale) if HAS_QUADS else self.pairs(sums[row, register], scale)
            builder.store(builder.add(builder.load(place), scaled), place)

    def offsets(self, row: int, factors: Sequence[Any]) -> Any:
        """Return the term that corrects for the weights' offset: Q4_K's minimums, or the 32 that Q6_K subtracts.

        It is the sum, over the sub-blocks, of a factor times the negated sum of that sub-block's activations. Each word
        of ``factors`` holds the int16 factors of two sub-blocks.
        """
        sums = (self.everywhere(self.x[row], activations.LONG_SUMS + 4 * pair) for pair in range(len(factors)))
        first, *rest = map(self.pairs, factors, sums)
        for part in rest:
            first = self.builder.add(first, part)
        return first

    def accumulate(self, row: int, register: int, values: Any, factor: Any) -> None:
        """Add ``values·factor`` to the float32 output sums of one row and register."""
        place = self.builder.gep(self._sums, [I64(row * COLUMNS + register * LANES)])
        emit_store(self.builder, place, emit_fma(self.builder, values, factor, emit_load(self.builder, place, LANES)))

    def part(self, index: Any, weight_words: int, x_bytes: int) -> tuple[Any, list[Any]]:
        """Return where one of a block's equal parts starts, in the weights and in each row of activations."""
        weights = self.at(self.weights, self.builder.mul(index, I64(4 * weight_words * COLUMNS)))
        return weights, [self.at(row, self.builder.mul(index, I64(x_bytes))) for row in self.x]

    def prefetch(self, index: Any, size: int, share: int, shares: int) -> None:
        """Prefetch a few cache lines of the weights at ``ahead``, which are taken in parts of ``size`` bytes.

        Part number ``index`` is cut into ``shares`` pieces, and this call prefetches piece number ``share``. Spreading
        the prefetches through the block's arithmetic in this way keeps them from queueing up.
        """
        builder, streams = self.builder, STREAMS if self.rows <= 2 else 1
        first = self.at(self._ahead, builder.mul(index, I64(size // streams)))
        starts = [self.at(first, builder.mul(self._gap, I64(stream))) for stream in range(streams)]
        lines = [(start, offset) for offset in range(0, size // streams, 64) for start in starts]
        for start, offset in lines[share * len(lines) // shares : (share + 1) * len(lines) // shares]:
            emit_prefetch(builder, self.at(start, offset))

    def step_of(self, row: int, offset: int) -> Any:
        """Return the step of one row's activations, in every lane."""
        return self.everywhere(self.x[row], offset, ir.FloatType())


def _q4_k(block: _Block) -> None:
    """Emit Q4_K. A weight is ``d·scale·q − dmin·minimum``, with a 6-bit scale and minimum for each 32 weights."""
    builder = block.builder

    def six_bit_fields(register: int, word: int) -> list[Any]:
        first, rest = block.word(word, register), block.word(3, register)
        return [
            block.field(first, 0, 63),
            builder.or_(block.field(rest, 4 * (word - 1), 15), block.field(first, 2, 48)),
        ]

    fields = [six_bit_fields(register, 1) for register in _REGISTERS]
    orders = [(j, None, None if HAS_QUADS else j, None) for j in range(4)]
    scales = block.on_stack([block.bytes_of(own[j // 4], orders[j % 4]) for j in range(8) for own in fields])
    totals = block.on_stack([_WORDS(None)] * len(block.places), stays_there=block.rows > 2)
    with cgutils.for_range(builder, I64(4)) as loop:
        weights, x = block.part(loop.index, 8, 64)
        own_scales = builder.gep(scales, [builder.mul(loop.index, I64(2 * len(_REGISTERS)))])
        for nibble in range(2):
            # Hiding the address from LLVM makes it load the words again for the high nibbles. Otherwise it would keep
            # them from the pass over the low nibbles, and spill them to the stack.
            start = emit_opaque(builder, weights)

            def unpack(index: int, start: Any = start, shift: int = 4 * nibble) -> Callable[[int], Any]:
                return lambda register: block.field(block.word(4 + index, register, start), shift, 15)

            block.prefetch(loop.index, Q4_K.bytes * COLUMNS // 4, nibble, 2)
            sums = block.products(x, [(32 * nibble + 4 * index, unpack(index)) for index in range(8)], MULTIPLY_ADD)
            block.add_scaled(totals, sums, own_scales, nibble)
    for register in _REGISTERS:
        halves = viewed(builder, block.word(0, register), I16)
        d, dmin = (emit_from_half(builder, pick(builder, halves, halves, range(at, 2 * LANES, 2))) for at in (0, 1))
        minimums = [
            block.bytes_of(four, (j, None, j + 1, None)) for four in six_bit_fields(register, 2) for j in (0, 2)
        ]
        for row in range(block.rows):
            total = builder.load(builder.gep(totals, [I64(block.places.index((row, register)))]))
            scaled = builder.fmul(builder.sitofp(total, _FLOATS), d)
            both = emit_fma(builder, builder.sitofp(block.offsets(row, minimums), _FLOATS), dmin, scaled)
            block.accumulate(row, register, both, block.step_of(row, activations.LONG_STEP))


def _q6_k(block: _Block) -> None:
    """Emit Q6_K. A weight is ``d·scale·(q − 32)``, with a signed 8-bit scale for each 16 weights.

    ``q`` has six bits, which are stored as a nibble and two more bits.
    """
    builder = block.builder

    def scale_of(j: int, register: int) -> Any:
        four = block.word(48 + j // 4, register)
        if HAS_QUADS:
            return builder.ashr(builder.shl(four, _WORDS(24 - 8 * (j % 4))), _WORDS(24))
        return block.halves_shifted(block.bytes_of(four, (None, j % 4, None, j % 4)), 8)

    def two_scales_times_32(j: int, register: int) -> Any:
        return block.halves_shifted(
            block.bytes_of(block.word(48 + j // 4, register), (None, j % 4, None, j % 4 + 1)), 3
        )

    scales = block.on_stack([scale_of(j, register) for j in range(16) for register in _REGISTERS])
    factors = [[two_scales_times_32(j, register) for j in range(0, 16, 2)] for register in _REGISTERS]
    totals = block.on_stack([block.offsets(row, factors[register]) for row, register in block.places], block.rows > 2)
    run = 4 if HAS_QUADS else 2
    with cgutils.for_range(builder, I64(2)) as loop:
        (low, x), (high, _) = block.part(loop.index, 16, 128), block.part(loop.index, 8, 0)
        own_scales = builder.gep(scales, [builder.mul(loop.index, I64(8 * len(_REGISTERS)))])
        for first in range(0, 32, run):
            if first % 8 == 0:
                low, high = emit_opaque(builder, low), emit_opaque(builder, high)
            block.prefetch(loop.index, Q6_K.bytes * COLUMNS // 2, first // run, 32 // run)

            def unpack(index: int, low: Any = low, high: Any = high) -> Callable[[int], Any]:
                return lambda register: builder.or_(
                    block.field(block.word(index % 16, register, low), 4 * (index // 16), 15),
                    block.field(block.word(32 + index % 8, register, high), 2 * (index // 8) - 4, 48),
                )

            sums = block.products(x, [(4 * i, unpack(i)) for i in range(first, first + run)], MULTIPLY_ADD)
            block.add_scaled(totals, sums, own_scales, first // 4)
    steps = block.steps(Q6_K.words)
    for index, (row, register) in enumerate(block.places):
        total = builder.sitofp(builder.load(builder.gep(totals, [I64(index)])), _FLOATS)
        block.accumulate(row, register, total, builder.fmul(steps[register], block.step_of(row, activations.LONG_STEP)))


def _q8_0(block: _Block) -> None:
    """Emit Q8_0. A weight is ``d·q``, where ``q`` is a signed byte.

    Full-range bytes would saturate a sum of pairs, so without `HAS_QUADS` they are widened to int16.
    """
    builder = block.builder

    def whole(index: int) -> Callable[[int], Any]:
        to_unsigned = _WORDS(0 if _ON_ARM else -0x7F7F7F80)  # VNNI takes q + 128.
        return lambda register: builder.xor(block.word(index, register), to_unsigned)

    def widened(index: int, odd: int) -> Callable[[int], Any]:
        order = (None, odd, None, 2 + odd)
        return lambda register: block.halves_shifted(block.bytes_of(block.word(index, register), order), 8)

    block.prefetch(I64(0), Q8_0.bytes * COLUMNS, 0, 1)
    if HAS_QUADS:
        sums = block.products(block.x, [(4 * index, whole(index)) for index in range(8)], MULTIPLY_ADD)
    else:
        words = [(activations.SHORT_ODD * odd + 4 * i, widened(i, odd)) for i in range(8) for odd in (0, 1)]
        sums = block.products(block.x, words, dots.add_int16_pairs)
    steps = block.steps(Q8_0.words)
    for (row, register), total in sums.items():
        if HAS_QUADS and not _ON_ARM:
            total = builder.add(total, block.everywhere(block.x[row], activations.SHORT_SUM))
        factor = builder.fmul(steps[register], block.step_of(row, activations.SHORT_STEP))
        block.accumulate(row, register, builder.sitofp(total, _FLOATS), factor)


_EMITTERS = {Q4_K: _q4_k, Q6_K: _q6_k, Q8_0: _q8_0}
BY_NUMBER = {kind.number: kind for kind in KINDS.values()}


@primitive
def add_block(_: Any, number: Any, rows: Any, weights: Any, x: Any, pitch: Any, sums: Any, ahead: Any) -> Typed:
    """Add one block's products to ``sums[row * COLUMNS + column]``, and prefetch as many bytes as the block has.

    ``ahead`` is the address to prefetch, and a gap in bytes. With one or two rows, the bytes are prefetched in
    `STREAMS` equal pieces, which start that gap apart.

    The rows of ``x`` are ``pitch`` bytes apart. ``number`` is ggml's number for the block format. It and ``rows`` are
    compile-time constants.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _EMITTERS[BY_NUMBER[number.literal_value]](_Block(builder, rows.literal_value, *arguments[2:]))

    return types.void(number, rows, weights, x, types.int64, sums, ahead), emit
