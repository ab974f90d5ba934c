"""These dot products multiply narrow numbers, and sum adjacent products into wider lanes.

Most use the CPU's instruction if it has one, and portable code if not. `add_int8_quads`, `add_int8_blocks` and
`add_bf16_pairs` have no portable form.

Jitted code calls `dot_pairs` and `dot_bytes`. The functions that take a ``builder`` emit LLVM IR, for other code
generators to use. A *word* is one 32-bit lane, which holds a *pair* of 16-bit numbers or a *quad* of bytes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types

from kernelfleet.kernels.vector.lanes import emit_opaque
from kernelfleet.kernels.vector.target import FEATURES, LANES
from kernelfleet.kernels.vector.values import I32, Typed, Vector, call, join, pick, primitive, split

I8, I16 = ir.IntType(8), ir.IntType(16)
# The width of the integer vector instructions, which is 128 bits until AVX2.
INTEGER_BITS = 32 * LANES if "avx2" in FEATURES else 128


class _BFloat(ir.Type):
    """LLVM's ``bfloat`` type."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


_BF16 = _BFloat()


def _bits(vector: Any) -> int:
    return vector.type.count * getattr(vector.type.element, "width", 32)


def viewed(builder: Any, vector: Any, element: Any) -> Any:
    """Return the same bits as a vector of another element type."""
    return builder.bitcast(vector, ir.VectorType(element, _bits(vector) // getattr(element, "width", 16)))


def _by_register(builder: Any, instruction: Callable[..., Any], *vectors: Any) -> Any:
    """Apply an instruction to vectors one register at a time, since LLVM will not split a CPU's own intrinsic."""
    pieces = max(1, _bits(vectors[0]) // INTEGER_BITS)
    parts = zip(*(split(builder, vector, vector.type.count // pieces) for vector in vectors), strict=True)
    return join(builder, [instruction(*part) for part in parts])


def _portable(builder: Any, first: Any, second: Any, result: Any, first_signed: bool = True) -> Any:
    """Multiply lanes, and sum the products in groups of adjacent lanes: as many as fit in one lane of ``result``."""
    lanes, group = first.type.count, result.width // first.type.element.width
    wide = ir.VectorType(result, lanes)
    products = builder.mul((builder.sext if first_signed else builder.zext)(first, wide), builder.sext(second, wide))
    sums, *rest = (pick(builder, products, products, range(start, lanes, group)) for start in range(group))
    for part in rest:
        sums = builder.add(sums, part)
    return sums


def _x86(builder: Any, names: dict[int, str], result: Any, first: Any, second: Any) -> Any:
    """Emit an x86 intrinsic. ``names`` gives its name for each register width in bits."""

    def instruction(a: Any, b: Any) -> Any:
        return call(builder, f"llvm.x86.{names[_bits(a)]}", ir.VectorType(result, _bits(a) // result.width), a, b)

    return _by_register(builder, instruction, first, second)


def emit_dot_pairs(builder: Any, first: Any, second: Any) -> Any:
    if "sse2" not in FEATURES:
        return _portable(builder, first, second, I32)
    return _x86(builder, {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}, I32, first, second)


@primitive
def dot_pairs(_: Any, first: Any, second: Any) -> Typed:
    """int16 × int16, with adjacent products summed into int32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_dot_pairs(builder, *arguments)

    return Vector(types.int32, first.lanes // 2)(first, first), emit


def emit_dot_bytes(builder: Any, unsigned: Any, signed: Any) -> Any:
    if "ssse3" not in FEATURES:
        return _portable(builder, unsigned, signed, I16, first_signed=False)
    names = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}
    return _x86(builder, names, I16, unsigned, signed)


@primitive
def dot_bytes(_: Any, unsigned: Any, signed: Any) -> Typed:
    """uint8 × int8, with adjacent products summed into int16. The sums must fit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_dot_bytes(builder, *arguments)

    return Vector(types.int16, unsigned.lanes // 2)(unsigned, signed), emit


def emit_from_table(builder: Any, table: Sequence[int], indices: Any) -> Any:
    """Replace each byte of one register, which is below 16, by that entry of a table."""
    octets = viewed(builder, indices, I8)
    if FEATURES & {"ssse3", "neon"}:
        names = {128: "x86.ssse3.pshuf.b.128", 256: "x86.avx2.pshuf.b", 512: "x86.avx512.pshuf.b.512"}
        name = "aarch64.neon.tbl1.v16i8" if "neon" in FEATURES else names[_bits(octets)]
        entries = octets.type([table[lane % 16] for lane in range(octets.type.count)])
        return builder.bitcast(call(builder, f"llvm.{name}", octets.type, entries, octets), indices.type)
    found = octets
    for index, entry in enumerate(table):
        found = builder.select(builder.icmp_unsigned("==", octets, octets.type(index)), octets.type(entry), found)
    return builder.bitcast(found, indices.type)


# The add_ functions are the instructions of matrix multiplies' micro-kernels. Each takes vectors of words of the
# matrices A and B, and returns sums plus their dot products.


def add_int16_pairs(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    def instruction(old: Any, first: Any, second: Any) -> Any:
        products = emit_dot_pairs(builder, viewed(builder, first, I16), viewed(builder, second, I16))
        # Left alone, LLVM regroups the additions of an unrolled loop and runs out of registers.
        return emit_opaque(builder, builder.add(old, products))

    return _by_register(builder, instruction, sums, a, b)


def add_small_pairs(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """Multiply signed bytes of A by unsigned bytes of B, and add each adjacent pair of products to ``sums``.

    Each word of ``sums`` is two int16, so B's values must be small enough that those do not overflow.
    """

    def instruction(old: Any, signed: Any, unsigned: Any) -> Any:
        products = emit_dot_bytes(builder, viewed(builder, unsigned, I8), viewed(builder, signed, I8))
        return emit_opaque(builder, builder.bitcast(builder.add(viewed(builder, old, I16), products), old.type))

    return _by_register(builder, instruction, sums, a, b)


def _arm(builder: Any, extension: str, mnemonic: str, operands: str, a: Any, b: Any, sums: Any) -> Any:
    """Emit an instruction as assembly, because LLVM may not know that the host has it: see `target`."""
    binding.initialize_native_asmparser()  # numba does not, and without it LLVM aborts on any assembly text.
    text = f".arch_extension {extension}\n{mnemonic} $0.4s, $2.{operands}, $3.{operands}"

    def instruction(*registers: Any) -> Any:
        kind = ir.FunctionType(registers[0].type, [register.type for register in registers])
        return builder.asm(kind, text, "=w,0,w,w", registers, False)

    return _by_register(builder, instruction, sums, a, b)


def add_int8_quads(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """Arm's ``sdot``."""
    return _arm(builder, "dotprod", "sdot", "16b", a, b, sums)


def add_int8_blocks(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """Arm's ``smmla``: two rows of eight bytes from each of A and B give a 2 × 2 block of sums."""
    return _arm(builder, "i8mm", "smmla", "16b", a, b, sums)


def add_mixed_quads(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """VNNI's ``vpdpbusd``, for signed bytes of A and unsigned bytes of B."""
    if not FEATURES & {"avx_vnni", "avx512_vnni"}:
        return builder.add(sums, _portable(builder, viewed(builder, b, I8), viewed(builder, a, I8), I32, False))

    def instruction(old: Any, unsigned: Any, signed: Any) -> Any:
        operands = (viewed(builder, unsigned, I8), viewed(builder, signed, I8))
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{_bits(old)}", old.type, old, *operands)

    return _by_register(builder, instruction, sums, b, a)


def add_bf16_pairs(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """AVX-512's ``vdpbf16ps`` or Arm's ``bfdot``."""
    if "bf16" in FEATURES:
        return _arm(builder, "bf16", "bfdot", "8h", a, b, sums)

    def instruction(old: Any, first: Any, second: Any) -> Any:
        operands = (viewed(builder, first, _BF16), viewed(builder, second, _BF16))
        return call(builder, f"llvm.x86.avx512bf16.dpbf16ps.{_bits(old)}", old.type, old, *operands)

    return _by_register(builder, instruction, sums, a, b)
