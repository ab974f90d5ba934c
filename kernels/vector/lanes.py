"""Operations on the lanes of one vector. ``+ - * & | ^ << >>`` work too."""

from typing import Any

from llvmlite import ir
from numba import types

from kernelfleet.kernels.vector.target import ARM, X86
from kernelfleet.kernels.vector.values import I32, Typed, Vector, broadcast, call, pick, primitive, split, suffix


def emit_fma(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{suffix(addend.type)}", addend.type, first, second, addend)


def emit_total(builder: Any, vector: Any) -> Any:
    add = builder.add if isinstance(vector.type.element, ir.IntType) else builder.fadd
    while vector.type.count > 1:
        vector = add(*split(builder, vector, vector.type.count // 2))
    return builder.extract_element(vector, I32(0))


@primitive
def splat(_: Any, scalar: Any, lanes: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, arguments[0], lanes.literal_value)

    return Vector(scalar, lanes.literal_value)(scalar, lanes), emit


@primitive
def fma(_: Any, first: Any, second: Any, addend: Any) -> Typed:
    """``first * second + addend``, fused where the target can."""
    return addend(addend, addend, addend), lambda context, builder, signature, arguments: emit_fma(builder, *arguments)


@primitive
def total(_: Any, vector: Any) -> Typed:
    """The sum of the lanes, whose number must be a power of two."""
    return vector.dtype(vector), lambda context, builder, signature, arguments: emit_total(builder, arguments[0])


@primitive
def shuffle(_: Any, first: Any, second: Any, lanes: Any) -> Typed:
    """The lanes named by a tuple written at the call, counting through ``first`` and on into ``second``."""
    order = [lane.literal_value for lane in lanes]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return pick(builder, arguments[0], arguments[1], order)

    return Vector(first.dtype, len(order))(first, first, lanes), emit


@primitive
def bitcast(_: Any, vector: Any, dtype: Any) -> Typed:
    """The same bits as lanes of another type."""
    result = Vector(dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(vector, dtype), emit


@primitive
def convert(_: Any, vector: Any, dtype: Any) -> Typed:
    """Each lane's value in another type: between integers, or between signed integers and floats."""
    old, new = vector.dtype, dtype.instance_type
    if isinstance(old, types.Float) or isinstance(new, types.Float):
        instruction = "fptosi" if isinstance(old, types.Float) else "sitofp"
    else:
        instruction = "trunc" if new.bitwidth < old.bitwidth else "sext" if old.signed else "zext"

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(arguments[0], context.get_value_type(signature.return_type))

    return Vector(new, vector.lanes)(vector, dtype), emit


def emit_opaque(builder: Any, value: Any) -> Any:
    in_vector_register = isinstance(value.type, ir.VectorType | ir.FloatType)
    register = ("v" if X86 else "w" if ARM else "X") if in_vector_register else "r"
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", f"={register},0", [value], True)


@primitive
def opaque(_: Any, value: Any) -> Typed:
    """A scalar or one register's worth of vector, unchanged, but hidden from the optimiser. It costs nothing."""
    value = types.unliteral(value)
    return value(value), lambda context, builder, signature, arguments: emit_opaque(builder, arguments[0])


@primitive
def scalar_only(_: Any) -> Typed:
    """Forbid LLVM to vectorise the calling function. Leaving out fastmath is not enough."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("noimplicitfloat")

    return types.void(), emit
