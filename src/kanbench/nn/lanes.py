"""A SIMD value for Numba, which on its own will not keep a row of sums in registers.

`Lanes` is an LLVM vector of float32. LLVM maps it onto whatever registers the CPU has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

UNIT = 8


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), context.get_value_type(lanes).as_pointer())


def _call(builder: Any, name: str, result: Any, args: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


def _spread(builder: Any, value: Any, vector: Any) -> Any:
    if value.type == vector:
        return value
    first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """`UNIT * len(width)` floats from a flat offset. A tuple's length is known at compile time."""
    lanes = Lanes(UNIT * len(width))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, lanes)
        return builder.load(address, align=4, typ=context.get_value_type(lanes))

    return lanes(array, types.intp, width), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, lanes), align=4)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def times(_: Any, factor: Any, lanes: Any) -> Any:
    """`factor * lanes`, where the factor is a float32 or lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(_spread(builder, args[0], args[1].type), args[1], flags=["contract"])

    return lanes(factor, lanes), generate


@intrinsic
def plus(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["contract"])

    return left(left, right), generate


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{lanes.count}f32"
        return _call(builder, name, ir.FloatType(), [ir.FloatType()(-0.0), args[0]], fastmath=["reassoc"])

    return types.float32(lanes), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading a cache line. Harmless at any offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, flag = _address(context, builder, signature, args, Lanes(UNIT)), ir.IntType(32)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, flag(0), flag(3), flag(1)])

    return types.void(array, types.intp), generate


@intrinsic
def copy(_: Any, source: Any, start: Any, target: Any, to: Any, count: Any) -> Any:
    """Copy `count` floats between flat offsets. Slice assignment costs far more on short runs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        origin = context.make_array(signature.args[0])(context, builder, args[0]).data
        goal = context.make_array(signature.args[2])(context, builder, args[2]).data
        cgutils.raw_memcpy(builder, builder.gep(goal, [args[3]]), builder.gep(origin, [args[1]]), args[4], 4)

    return types.void(source, types.intp, target, types.intp, types.intp), generate
