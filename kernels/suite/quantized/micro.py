"""These micro-kernels multiply one block of GGUF's quantised weights by a few rows of int8 activations.

They are code generators: each function runs while numba compiles, and emits LLVM IR. `add_block` is the entry point.
There is one loop for the blocks of 32 weights and one for those of 256, and `formats` tells them about each kind.

`words` describes the weights' layout, and `activations` that of ``x``. A word of activations is broadcast to every
lane, and nothing is ever summed across lanes.

`HAS_QUADS` says that one instruction sums four products of bytes. Without it, products are summed in pairs into int16
for as long as they fit, which for nibbles is 8 words: 8 × 2 × 15 × 127 = 30,480. The multiplication that then widens
them applies the sub-block's scale as well. Codes too large for even one pair are multiplied a nibble at a time.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelfleet.kernels.suite.quantized import BY_NUMBER, Kind, activations
from kernelfleet.kernels.suite.quantized.formats import FORMATS
from kernelfleet.kernels.suite.quantized.words import COLUMNS, FLOATS, LANES, WORDS, Columns, moved
from kernelfleet.kernels.vector import FEATURES, dots
from kernelfleet.kernels.vector.dots import I16, emit_dot_pairs, emit_from_table, viewed
from kernelfleet.kernels.vector.lanes import emit_fma, emit_opaque
from kernelfleet.kernels.vector.memory import emit_load, emit_prefetch, emit_store
from kernelfleet.kernels.vector.values import I32, I64, Typed, broadcast, primitive

HAS_QUADS = bool(FEATURES & {"avx512_vnni", "avx_vnni", "dotprod"})
#: With one or two rows of activations, the weights can be prefetched from this many places at once.
STREAMS = 4
#: The index of each register across a panel.
_REGISTERS = range(COLUMNS // LANES)
_ON_ARM = "dotprod" in FEATURES
#: The instruction for small unsigned weights: ``(builder, activations, weights, sums)``.
MULTIPLY_ADD = dots.add_int8_quads if _ON_ARM else dots.add_mixed_quads if HAS_QUADS else dots.add_small_pairs
#: A value for each row and each register of columns.
Tile = dict[tuple[int, int], Any]


class _Block:
    """Its arguments are those of `add_block`. ``places`` lists every ``(row, register)`` of the output."""

    def __init__(
        self, builder: Any, kind: Kind, rows: int, weights: Any, x: Any, pitch: Any, sums: Any, ahead: Any
    ) -> None:
        self.builder, self.kind, self.format, self.rows = builder, kind, FORMATS[kind], rows
        self.weights, self._sums = weights, sums
        self._ahead, self._gap, self._pitch = cgutils.unpack_tuple(builder, ahead)
        self.x = [builder.gep(x, [builder.mul(pitch, I64(row))]) for row in range(rows)]
        self.places = list(itertools.product(range(rows), _REGISTERS))
        self.columns = [Columns(builder, kind, weights, register) for register in _REGISTERS]
        is_large = kind.largest_code > 127
        #: Arm multiplies signed bytes, so large codes get their offset taken off first.
        self.is_signed = is_large and _ON_ARM
        #: The shifts of the pieces in which codes are multiplied, or None for the whole.
        self._pieces: Sequence[int | None] = (0, 4) if is_large and not HAS_QUADS else (None,)
        pairs_that_fit = 32767 // (2 * 127 * (15 if is_large else kind.largest_code))
        self._run = min(kind.sub_block // 4, 8 if HAS_QUADS else 1 << pairs_that_fit.bit_length() - 1)

    def everywhere(self, start: Any, offset: int, element: Any = I32) -> Any:
        """Load one scalar, and broadcast it to every lane."""
        return broadcast(self.builder, self.builder.load(moved(self.builder, start, offset, element), align=1), LANES)

    def pairs(self, first: Any, second: Any) -> Any:
        """Multiply two vectors as int16, and sum each adjacent pair of products into an int32."""
        return emit_dot_pairs(self.builder, viewed(self.builder, first, I16), viewed(self.builder, second, I16))

    def _codes(self, columns: Columns, quad: int, piece: int | None) -> Any:
        codes, flip = self.format.quad(columns, quad), 0x80 * self.is_signed
        if self.format.table:
            table = [code ^ flip if piece is None else code >> piece & 15 for code in self.format.table]
            return emit_from_table(self.builder, table, codes)
        return self.builder.xor(codes, WORDS(flip * 0x01010101)) if piece is None else columns.field(codes, piece, 15)

    def runs(
        self, x: Sequence[Any], sub_block: int, part: Any = None, start: Tile | None = None
    ) -> Iterator[tuple[Tile, int]]:
        """Yield sums of codes times activations that add up to a sub-block's, each with the shift that it lacks."""
        quads, weights = self.kind.sub_block // 4, self.weights
        for first, piece in itertools.product(
            range(sub_block * quads, (sub_block + 1) * quads, self._run), self._pieces
        ):
            sums = dict(start or dict.fromkeys(self.places, WORDS(None)))
            for quad in range(first, first + self._run):
                if not piece:
                    self._prefetch(part, quad)
                # Hiding the address makes LLVM load the words here. Otherwise it would load them early, or keep them
                # from an earlier quad, and spill them to the stack.
                weights = emit_opaque(self.builder, weights)
                codes = [
                    self._codes(Columns(self.builder, self.kind, weights, r, part), quad, piece) for r in _REGISTERS
                ]
                for row in range(self.rows):
                    value = self.everywhere(x[row], 4 * quad)
                    for register in _REGISTERS:
                        sums[row, register] = MULTIPLY_ADD(self.builder, value, codes[register], sums[row, register])
            yield sums, piece or 0

    def on_stack(self, vectors: Sequence[Any], stays_there: bool = True) -> Any:
        """Put vectors in memory, which leaves the registers to the innermost sums, and return their address.

        Without ``stays_there``, LLVM is free to move them back into registers.
        """
        with self.builder.goto_entry_block():
            space = self.builder.alloca(WORDS, len(vectors))
        space.align = 64
        space = emit_opaque(self.builder, space) if stays_there else space
        for index, vector in enumerate(vectors):
            self.builder.store(vector, self.builder.gep(space, [I64(index)]))
        return space

    def offsets(self, row: int, register: int, fours: Sequence[Any], factor: int) -> Any:
        """Return the sum, over the sub-blocks, of ``factor`` times a byte of ``fours`` times the activations' sum.

        Those sums are negated, so this corrects for the weights' minimums or their offset.
        """
        columns, total = self.columns[register], WORDS(None)
        for pair, (four, at) in enumerate(itertools.product(fours, (0, 2))):
            if factor == 1:  # Minimums are never negative.
                factors = columns.bytes_of(four, (at, None, at + 1, None))
            else:
                factors = columns.halves_shifted(
                    columns.bytes_of(four, (None, at, None, at + 1)), 9 - factor.bit_length()
                )
            sums = self.everywhere(self.x[row], activations.LONG_SUMS + 4 * pair)
            total = self.builder.add(total, self.pairs(factors, sums))
        return total

    def accumulate(self, row: int, register: int, values: Any, factor: Any) -> None:
        """Add ``values·factor`` to the float32 output sums of one row and register."""
        place = self.builder.gep(self._sums, [I64(row * COLUMNS + register * LANES)])
        emit_store(self.builder, place, emit_fma(self.builder, values, factor, emit_load(self.builder, place, LANES)))

    def _prefetch(self, part: Any, quad: int) -> None:
        """Prefetch one quad's share of the cache lines at ``ahead``.

        Bursts of prefetches, or loads that LLVM has moved ahead of them, cost a third of the bandwidth on Zen 5.
        """
        builder, parts = self.builder, 1 if part is None else self.format.parts
        size, quads = self.kind.bytes * COLUMNS // parts, self.kind.weights // parts // 4
        streams, pitch = (STREAMS, self._pitch) if self.rows <= 2 else (1, I64(64))
        done = (
            I64(0)
            if part is None
            else builder.udiv(builder.mul(builder.mul(part, pitch), I64(size)), I64(64 * streams))
        )
        first, lines = moved(builder, self._ahead, done), -(-size // 64)
        for line in range(quad * lines // quads, (quad + 1) * lines // quads):
            offset = builder.add(builder.mul(self._gap, I64(line % streams)), builder.mul(pitch, I64(line // streams)))
            emit_prefetch(builder, moved(builder, first, offset))


def _short_block(block: _Block) -> None:
    builder = block.builder
    totals = {
        (row, register): WORDS(None) if block.is_signed else block.everywhere(block.x[row], activations.SHORT_SUM)
        for row, register in block.places
    }
    if HAS_QUADS:
        [(totals, _)] = block.runs(block.x, 0, start=totals)
    else:
        for sums, shift in block.runs(block.x, 0):
            factor = WORDS(0x00010001 << shift)
            totals = {place: builder.add(total, block.pairs(sums[place], factor)) for place, total in totals.items()}
    steps = [block.format.steps(columns)[0] for columns in block.columns]
    for (row, register), total in totals.items():
        factor = builder.fmul(steps[register], block.everywhere(block.x[row], activations.SHORT_STEP, ir.FloatType()))
        block.accumulate(row, register, builder.sitofp(total, FLOATS), factor)


def _widened_scale(block: _Block, columns: Columns, four: Any, byte: int) -> Any:
    """Return one scale as an int32, or without `HAS_QUADS` in both halves of a word."""
    if block.format.minimums:  # Such kinds' scales are never negative.
        return columns.bytes_of(four, (byte, None, None if HAS_QUADS else byte, None))
    if HAS_QUADS:
        return block.builder.ashr(block.builder.shl(four, WORDS(24 - 8 * byte)), WORDS(24))
    return columns.halves_shifted(columns.bytes_of(four, (None, byte, None, byte)), 8)


def _long_block(block: _Block) -> None:
    builder, kind, parts = block.builder, block.kind, block.format.parts
    assert block.format.scales
    fours, in_a_part = list(map(block.format.scales, block.columns)), kind.weights // kind.sub_block // parts
    scales = block.on_stack(
        [
            _widened_scale(block, block.columns[register], fours[register][j // 4], j % 4)
            for j in range(parts * in_a_part)
            for register in _REGISTERS
        ]
    )
    has_offset = kind.offset and not block.is_signed
    firsts = [block.offsets(row, r, fours[r], kind.offset) if has_offset else WORDS(None) for row, r in block.places]
    totals = block.on_stack(firsts, stays_there=block.rows > 2)
    with cgutils.for_range(builder, I64(parts)) as loop:
        x = [moved(builder, row, builder.mul(loop.index, I64(kind.weights // parts))) for row in block.x]
        own_scales = builder.gep(scales, [builder.mul(loop.index, I64(in_a_part * len(_REGISTERS)))])
        for j in range(in_a_part):
            for sums, shift in block.runs(x, j, loop.index):
                own = [builder.load(builder.gep(own_scales, [I64(j * len(_REGISTERS) + r)])) for r in _REGISTERS]
                for index, (row, register) in enumerate(block.places):
                    place, scale = builder.gep(totals, [I64(index)]), own[register]
                    if HAS_QUADS:
                        scaled = builder.mul(sums[row, register], scale)
                    else:
                        halves = viewed(builder, scale, I16)
                        scaled = block.pairs(sums[row, register], builder.shl(halves, halves.type(shift)))
                    builder.store(builder.add(builder.load(place), scaled), place)
    for register, columns in enumerate(block.columns):
        steps, minimums = block.format.steps(columns), block.format.minimums and block.format.minimums(columns)
        for row in range(block.rows):
            total = builder.load(builder.gep(totals, [I64(block.places.index((row, register)))]))
            values = builder.fmul(builder.sitofp(total, FLOATS), steps[0])
            if minimums:
                values = emit_fma(
                    builder, builder.sitofp(block.offsets(row, register, minimums, 1), FLOATS), steps[1], values
                )
            block.accumulate(
                row, register, values, block.everywhere(block.x[row], activations.LONG_STEP, ir.FloatType())
            )


@primitive
def add_block(_: Any, number: Any, rows: Any, weights: Any, x: Any, pitch: Any, sums: Any, ahead: Any) -> Typed:
    """Add one block's products to ``sums[row * COLUMNS + column]``, and prefetch as many bytes as the block has.

    ``ahead`` is the address to prefetch, a gap and a pitch. With one or two rows, cache lines are prefetched from each
    of `STREAMS` places in turn, which start that gap apart and move on by that pitch.

    The rows of ``x`` are ``pitch`` bytes apart. ``number`` is ggml's number for the block format. It and ``rows`` are
    compile-time constants.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = _Block(builder, BY_NUMBER[number.literal_value], rows.literal_value, *arguments[2:])
        (_long_block if block.format.scales else _short_block)(block)

    return types.void(number, rows, weights, x, types.int64, sums, ahead), emit
