"""Pick the best vector instruction for bf16 and for int8 products, on the CPU that numba compiles for.

Each choice is an `Engine`: a micro-kernel and its operand format, for the loops in `gemm.frame`. In their names,
``WIDENED`` converts the operands to a wider type first. ``PAIRS`` and ``QUADS`` sum two or four adjacent products in
each 32-bit lane. ``BLOCKS`` uses Arm's 2 × 2 matrix instruction. `BF16` and `INT8` are the ones picked.
"""

import numpy as np

from kernelfleet.kernels.gemm.engine import COLUMNS, F32, Engine, vector_tile
from kernelfleet.kernels.suite.matmul import i8mm
from kernelfleet.kernels.vector import FEATURES, Vec, bitcast, convert, dots
from kernelfleet.kernels.vector.jit import inline


@inline
def _bf16_to_float(bits: Vec) -> Vec:
    return bitcast(convert(bits, np.uint32) << 16, np.float32)


@inline
def _to_int16(values: Vec) -> Vec:
    return convert(values, np.int16)


@inline
def _plus_128(values: Vec) -> Vec:
    """Add 128 to each signed byte, which makes it an unsigned one."""
    return values ^ -128


BF16_WIDENED = Engine(F32.tile, np.float32, np.float32, _bf16_to_float, _bf16_to_float)
BF16_PAIRS = Engine(vector_tile(dots.add_bf16_pairs, np.float32), np.float32, np.uint16)

# pmaddubsw would be twice as fast, but it saturates on full-range values.
INT8_WIDENED = Engine(vector_tile(dots.add_int16_pairs, np.int32), np.int32, np.int16, _to_int16, _to_int16)
INT8_QUADS = Engine(vector_tile(dots.add_int8_quads, np.int32), np.int32, np.int8)
#: VNNI takes one operand unsigned, so this computes ``A·(B + 128)ᵀ``, and its caller takes ``128·ΣA`` away again.
INT8_OFFSET = Engine(
    vector_tile(dots.add_mixed_quads, np.int32),
    np.int32,
    np.int8,
    widen_b=_plus_128,
    half_tile=vector_tile(dots.add_mixed_quads, np.int32, COLUMNS // 2),
)
INT8_BLOCKS = Engine(i8mm.tile, np.int32, np.int8, arrange_b=i8mm.arrange)

HAS_BF16_DOT = bool(FEATURES & {"avx512_bf16", "bf16"})
BF16 = BF16_PAIRS if HAS_BF16_DOT else BF16_WIDENED
#: The best int8 engine that is built on a dot-product instruction, and the function that emits that instruction.
INT8_DOT, INT8_INSTRUCTION = (
    (INT8_OFFSET, dots.add_mixed_quads)
    if FEATURES & {"avx512_vnni", "avx_vnni"}
    else (INT8_QUADS, dots.add_int8_quads)
    if "dotprod" in FEATURES
    else (INT8_WIDENED, dots.add_int16_pairs)
)
INT8 = INT8_BLOCKS if "i8mm" in FEATURES else INT8_DOT
