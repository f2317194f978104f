"""A SIMD value for Numba: a `Block` is a few rows of LANES floats that stay in registers.

Each lane belongs to another sequence of the batch. A kernel then reads like scalar code for one sequence and keeps
every lane busy, however narrow the attention heads are. Blocks take `+ - * /` with floats, with blocks of as many
rows, and with one-row blocks, which are repeated as NumPy would.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
FLOAT, INT = ir.FloatType(), ir.IntType(32)
FUSE = ("contract",)  # a multiplication and an addition may become one instruction


class Block(types.Type):
    def __init__(self, rows: int) -> None:
        self.rows = rows
        super().__init__(f"Block({rows})")


@register_model(Block)
class BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, ir.VectorType(FLOAT, block.rows * LANES))


def _pick(builder: Any, first: Any, indices: Any, second: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(INT, len(indices)), list(indices))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _widen(context: Any, builder: Any, value: Any, kind: Any, rows: int) -> Any:
    if not isinstance(kind, Block):
        number = context.cast(builder, value, kind, types.float32)
        value = builder.insert_element(ir.Constant(ir.VectorType(FLOAT, 1), None), number, INT(0))
    return _pick(builder, value, [index % value.type.count for index in range(rows * LANES)])


def _address(context: Any, builder: Any, kind: Any, array: Any, indices: list[Any], count: int) -> Any:
    """A pointer to `count` floats, from the start of `array[indices]`."""
    indices = indices + [context.get_constant(types.intp, 0)] * (kind.ndim - len(indices))
    pointer = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, array), indices
    )
    return builder.bitcast(pointer, ir.VectorType(FLOAT, count).as_pointer())


def _lane_addresses(context: Any, builder: Any, kind: Any, array: Any, where: Any, count: int) -> list[Any]:
    """Lanes past the end of the batch repeat its last sequence."""
    first, head, position = cgutils.unpack_tuple(builder, where)
    size = builder.extract_value(context.make_array(kind)(context, builder, array).shape, 0)
    last = builder.sub(size, size.type(1))
    sequences = [builder.add(first, first.type(lane)) for lane in range(LANES)]
    sequences = [builder.select(builder.icmp_signed("<", sequence, last), sequence, last) for sequence in sequences]
    return [_address(context, builder, kind, array, [sequence, head, position], count) for sequence in sequences]


@intrinsic(prefer_literal=True)
def full(_: Any, rows: Any, value: Any) -> Any:
    """A block of `rows` rows that holds `value` everywhere."""
    return Block(rows.literal_value)(rows, value), lambda context, builder, _, args: _widen(
        context, builder, args[1], value, rows.literal_value
    )


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, rows: Any) -> Any:
    """The block `array[index]` of an array shaped (any, rows, LANES)."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], [args[1]], rows.literal_value * LANES), align=4)

    return Block(rows.literal_value)(array, types.intp, rows), emit


@intrinsic
def store(_: Any, array: Any, index: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], [args[1]], block.rows * LANES), align=4)

    return types.none(array, types.intp, block), emit


@intrinsic(prefer_literal=True)
def gather(_: Any, array: Any, where: Any, rows: Any) -> Any:
    """`array[first : first + LANES, head, position].T`, for `where = (first, head, position)`."""
    count = rows.literal_value

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        parts = [builder.load(at, align=4) for at in _lane_addresses(context, builder, array, args[0], args[1], count)]
        while len(parts) > 1:  # interleaving, repeated, transposes
            size, middle = parts[0].type.count, len(parts) // 2
            zipped = [index // 2 + index % 2 * size for index in range(2 * size)]
            parts = [_pick(builder, parts[index], zipped, parts[middle + index]) for index in range(middle)]
        return parts[0]

    return Block(count)(array, types.UniTuple(types.intp, 3), rows), emit


@intrinsic
def scatter(_: Any, array: Any, where: Any, block: Any) -> Any:
    """The reverse of `gather`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        parts = [args[2]]
        while len(parts) < LANES:
            parts = [_pick(builder, part, range(odd, part.type.count, 2)) for odd in (0, 1) for part in parts]
        for part, at in zip(parts, _lane_addresses(context, builder, array, args[0], args[1], block.rows), strict=True):
            builder.store(part, at, align=4)

    return types.none(array, types.UniTuple(types.intp, 3), block), emit


@intrinsic
def matmul(_: Any, left: Any, row: Any, right: Any, first: Any, column: Any, depth: Any) -> Any:
    """`left[row : row + LANES, :depth] @ right[first : first + depth, column : column + LANES]`, in registers."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(FLOAT, LANES)
        sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in range(LANES)]
        with cgutils.for_range(builder, args[5]) as loop:
            at = _address(context, builder, right, args[2], [builder.add(args[3], loop.index), args[4]], LANES)
            factors = builder.load(at, align=4)
            for offset, total in enumerate(sums):
                at = _address(
                    context, builder, left, args[0], [builder.add(args[1], args[1].type(offset)), loop.index], 1
                )
                product = builder.fmul(_pick(builder, builder.load(at, align=4), [0] * LANES), factors, flags=FUSE)
                builder.store(builder.fadd(builder.load(total), product, flags=FUSE), total)
        parts = [builder.load(total) for total in sums]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_pick(builder, upper, range(2 * upper.type.count), lower) for upper, lower in pairs]
        return parts[0]

    return Block(LANES)(left, types.intp, right, types.intp, types.intp, types.intp), emit


@intrinsic
def sum_rows(_: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        rows = [_pick(builder, args[0], range(row * LANES, (row + 1) * LANES)) for row in range(block.rows)]
        for row in rows[1:]:
            rows[0] = builder.fadd(rows[0], row, flags=FUSE)
        return rows[0]

    return Block(1)(block), emit


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """exp of a block or a float32, to float32's precision. Unlike a library call, it lets a loop be vectorised.

    Below -40 it gives 0, which keeps slow subnormal numbers out of the gradients; above 80 it gives exp(80).
    """

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        (value,) = args
        real, whole = value.type, ir.VectorType(INT, value.type.count) if isinstance(x, Block) else INT
        value = builder.select(builder.fcmp_ordered(">", value, real(80.0)), real(80.0), value)
        # exp(x) = 2**n exp(r) for n = round(x / log 2). Adding 1.5 * 2**23 rounds, and leaves n in the lowest bits.
        shifted = builder.fadd(builder.fmul(value, real(1 / math.log(2)), flags=FUSE), real(1.5 * 2**23), flags=FUSE)
        rounded = builder.sitofp(builder.sub(builder.bitcast(shifted, whole), whole(0x4B400000)), real)
        rest = builder.fadd(value, builder.fmul(rounded, real(-math.log(2)), flags=FUSE), flags=FUSE)
        series = real(1 / math.factorial(6))
        for power in reversed(range(6)):
            series = builder.fadd(builder.fmul(series, rest, flags=FUSE), real(1 / math.factorial(power)), flags=FUSE)
        scale = builder.add(builder.shl(builder.bitcast(shifted, whole), whole(23)), whole(127 << 23))
        result = builder.fmul(series, builder.bitcast(scale, real))
        return builder.select(builder.fcmp_ordered("<", value, real(-40.0)), real(0.0), result)

    return (x if isinstance(x, Block) else types.float32)(x if isinstance(x, Block) else types.float32), emit


def _define(function: Callable[..., Any], instruction: Callable[[Any, Any, Any], Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        rows = max(getattr(left, "rows", 1), getattr(right, "rows", 1))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (_widen(context, builder, *pair, rows) for pair in zip(args, signature.args, strict=True))
            return instruction(builder, *operands)

        return Block(rows)(left, right), emit

    @overload(function)
    def for_blocks(left, right):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        if isinstance(left, Block) or isinstance(right, Block):
            return lambda left, right: apply(left, right)


def maximum(left: Any, right: Any) -> Any:
    raise NotImplementedError("maximum exists only inside Numba kernels")


_define(operator.add, lambda builder, left, right: builder.fadd(left, right, flags=FUSE))
_define(operator.sub, lambda builder, left, right: builder.fsub(left, right, flags=FUSE))
_define(operator.mul, lambda builder, left, right: builder.fmul(left, right, flags=FUSE))
_define(operator.truediv, lambda builder, left, right: builder.fdiv(left, right))
_define(maximum, lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
