"""Vector access to scattered rows of a table with two columns. Plain loads beat a gather instruction."""

from typing import Any

from llvmlite import ir
from numba import types

from .simd import I32, I64, Vector, intrinsic


def _addresses(context: Any, builder: Any, kinds: Any, args: Any) -> list[Any]:
    """Turn (table, indices, at) into a pointer to a row for each lane."""
    rows = context.make_array(kinds[0])(context, builder, args[0]).data
    numbers = context.make_array(kinds[1])(context, builder, args[1]).data
    rows = builder.bitcast(rows, ir.VectorType(rows.type.pointee, 2).as_pointer())
    places = (builder.add(args[2], I64(lane)) for lane in range(Vector(kinds[0].dtype).width))
    return [builder.gep(rows, [builder.zext(builder.load(builder.gep(numbers, [at])), I64)]) for at in places]


def _pick(builder: Any, low: Any, high: Any, places: Any) -> Any:
    return builder.shuffle_vector(low, high, ir.Constant(ir.VectorType(I32, len(places)), list(places)))


@intrinsic
def load_pairs(typingctx: Any, table: Any, indices: Any, at: Any) -> Any:
    """Return both columns of `table`, as vectors, at the rows indices[at:]."""
    vector = Vector(table.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pieces = [builder.load(row, align=1) for row in _addresses(context, builder, signature.args, args)]
        while len(pieces) > 2:
            places = range(2 * pieces[0].type.count)
            pieces = [_pick(builder, pieces[i], pieces[i + 1], places) for i in range(0, len(pieces), 2)]
        columns = [_pick(builder, pieces[0], pieces[1], range(side, 2 * vector.width, 2)) for side in (0, 1)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(vector, 2)(table, indices, types.int64), generate


@intrinsic
def add_pairs(typingctx: Any, table: Any, indices: Any, at: Any, left: Any, right: Any) -> Any:
    """Add two vectors to the columns of `table` at the rows indices[at:], which may repeat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for lane, row in enumerate(_addresses(context, builder, signature.args, args)):
            pair = _pick(builder, args[3], args[4], (lane, left.width + lane))
            builder.store(builder.fadd(builder.load(row, align=1), pair), row, align=1)

    return types.none(table, indices, types.int64, left, right), generate
