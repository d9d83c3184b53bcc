"""A SIMD value for Numba, which on its own will not keep a row of sums in registers.

`Lanes` is an LLVM vector of float32. LLVM maps it onto whatever registers the CPU has.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

UNIT = 8
ONE = (0,)  # a width of one unit
_INDEX = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


def _address(context: Any, builder: Any, signature: Any, args: Any, at: int = 0, offset: Any = None) -> Any:
    """Of the array that is argument `at`, at the flat offset that follows it unless another is given."""
    kind = signature.args[at]
    if kind.dtype != types.float32:
        raise TypeError(f"the kernels take float32, not {kind.dtype}")
    data = context.make_array(kind)(context, builder, args[at]).data
    return builder.gep(data, [args[at + 1] if offset is None else offset])


def _vector(builder: Any, address: Any, size: int) -> Any:
    return builder.bitcast(address, ir.VectorType(ir.FloatType(), size).as_pointer())


def _call(builder: Any, name: str, result: Any, args: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


def _spread(builder: Any, value: Any, vector: Any) -> Any:
    if value.type == vector:
        return value
    first = builder.insert_element(vector(None), value, _INDEX(0))
    return _pick(builder, first, first, [0] * vector.count)


def _pick(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _mask(builder: Any, count: Any, size: int) -> Any:
    """True in the first `count` of `size` lanes."""
    vector = ir.VectorType(_INDEX, size)
    return builder.icmp_signed("<", vector(list(range(size))), _spread(builder, builder.trunc(count, _INDEX), vector))


def _load(builder: Any, address: Any, size: int) -> Any:
    return builder.load(_vector(builder, address, size), align=4, typ=ir.VectorType(ir.FloatType(), size))


def _load_first(builder: Any, address: Any, count: Any, size: int) -> Any:
    vector = ir.VectorType(ir.FloatType(), size)
    arguments = [_vector(builder, address, size), _INDEX(4), _mask(builder, count, size), vector(None)]
    return _call(builder, f"llvm.masked.load.v{size}f32.p0", vector, arguments)


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """`UNIT * len(width)` floats from a flat offset. A tuple's length is known at compile time."""
    lanes = Lanes(UNIT * len(width))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, _address(context, builder, signature, args), lanes.count)

    return lanes(array, types.intp, width), generate


@intrinsic
def load_first(_: Any, array: Any, offset: Any, width: Any, count: Any) -> Any:
    """Like `load`, but it reads at most `count` floats and fills up with zeros."""
    lanes = Lanes(UNIT * len(width))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_first(builder, _address(context, builder, signature, args), args[3], lanes.count)

    return lanes(array, types.intp, width, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _vector(builder, _address(context, builder, signature, args), lanes.count), align=4)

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
def load_each(_: Any, array: Any, offset: Any, width: Any, like: Any) -> Any:
    """A tuple of as many `load`s, one after another in memory, as the tuple `like` has items."""
    lanes = Lanes(UNIT * len(width))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = (builder.add(args[1], args[1].type(lanes.count * place)) for place in range(len(like)))
        each = [_load(builder, _address(context, builder, signature, args, 0, start), lanes.count) for start in starts]
        return context.make_tuple(builder, signature.return_type, each)

    return types.UniTuple(lanes, len(like))(array, types.intp, width, like), generate


@intrinsic
def replaced(_: Any, items: Any, place: Any, item: Any) -> Any:
    """The tuple with one new item. In a loop over a whole tuple, this costs nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old = enumerate(cgutils.unpack_tuple(builder, args[0]))
        each = [builder.select(builder.icmp_signed("==", args[1], args[1].type(k)), args[2], own) for k, own in old]
        return context.make_tuple(builder, items, each)

    return items(items, types.intp, item), generate


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{lanes.count}f32"
        return _call(builder, name, ir.FloatType(), [ir.FloatType()(-0.0), args[0]], fastmath=["reassoc"])

    return types.float32(lanes), generate


@intrinsic
def fold(_: Any, lanes: Any) -> Any:
    """The sum of the units."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) >= UNIT:
            value = builder.fadd(*(_pick(builder, value, value, range(at, at + half)) for at in (0, half)))
        return value

    return Lanes(UNIT)(lanes), generate


# Lanes to pick from two units. Each is one instruction on x86.
_EVEN, _ODD = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
_LOW, _HIGH = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)
_ROUNDS = (_EVEN, _ODD), (_EVEN, _ODD), (_LOW, _HIGH)


@intrinsic
def unit_totals(_: Any, array: Any, offset: Any) -> Any:
    """The totals of `UNIT` units in a row, for a third of the cost of taking each one's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = (builder.add(args[1], args[1].type(UNIT * unit)) for unit in range(UNIT))
        units = [_load(builder, _address(context, builder, signature, args, 0, start), UNIT) for start in starts]
        for picks in _ROUNDS:
            pairs = zip(units[::2], units[1::2])
            units = [builder.fadd(*(_pick(builder, *pair, lanes) for lanes in picks)) for pair in pairs]
        return units[0]

    return Lanes(UNIT)(array, types.intp), generate


@intrinsic
def transpose_square(_: Any, source: Any, at: Any, step: Any, target: Any, to: Any, to_step: Any, shape: Any) -> Any:
    """The first `UNIT` by `UNIT` floats of `common.transpose`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        height, length, room = cgutils.unpack_tuple(builder, args[6])
        number = height.type

        def address(array: int, row: int) -> Any:
            offset = builder.add(args[array + 1], builder.mul(args[array + 2], number(row)))
            return _vector(builder, _address(context, builder, signature, args, array, offset), UNIT)

        def within(row: int, limit: Any) -> Any:
            return builder.icmp_signed("<", number(row), limit)

        counts = (builder.select(within(row, height), length, number(0)) for row in range(UNIT))
        units = [_load_first(builder, address(0, row), count, UNIT) for row, count in enumerate(counts)]
        for picks in _ROUNDS:
            units = [_pick(builder, *pair, lanes) for lanes in picks for pair in zip(units[::2], units[1::2])]
        for row, value in enumerate(units):
            # A masked store is slow on some CPUs.
            with builder.if_then(within(row, length)), builder.if_else(within(UNIT - 1, room)) as (whole, part):
                with whole:
                    builder.store(value, address(3, row), align=4)
                with part:
                    arguments = [value, address(3, row), _INDEX(4), _mask(builder, room, UNIT)]
                    _call(builder, f"llvm.masked.store.v{UNIT}f32.p0", ir.VoidType(), arguments)

    index = types.intp
    return types.void(source, index, index, target, index, index, types.UniTuple(index, 3)), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading a cache line. Harmless at any offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.void(array, types.intp), generate


@intrinsic
def copy(_: Any, source: Any, start: Any, target: Any, to: Any, count: Any) -> Any:
    """Copy `count` floats between flat offsets. Slice assignment costs far more on short runs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        origin, goal = (_address(context, builder, signature, args, at) for at in (0, 2))
        cgutils.raw_memcpy(builder, goal, origin, args[4], 4)

    return types.void(source, types.intp, target, types.intp, types.intp), generate
