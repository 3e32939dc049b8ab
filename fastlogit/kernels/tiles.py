"""Register-tiled products of small dense blocks.

BLAS packs its operands, which costs more than the product itself when one side has a few rows, and it
cannot mix precisions. These read `B` in place and compute in `A`'s precision.

A tile is a corner of the output, 4, 2 or 1 rows high and TILE sums wide, whose sums stay in vector registers for a
whole inner loop. The functions that take a `builder` run at compile time: they emit LLVM code, and their Python loops
are unrolled in it. Kernels call only the three `add_*` functions at the end.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from .cpu import HAS_MASKS, LINE_BYTES
from .halves import emit_data
from .jit import helper
from .simd import (
    I64,
    Vector,
    emit_convert,
    emit_fma,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_store,
    emit_total,
    intrinsic,
    ir,
    lanes,
)

# A tile's accumulators must fit the registers: 32 with AVX-512, else 16.
TILE = 4 if HAS_MASKS else 3
_TO_SECOND_LEVEL = 2  # the locality by which LLVM prefetches into the second-level cache


class _Matrix:
    """A 2-D array inside generated code."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder = builder
        self.data = emit_data(context, builder, kind, value)
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)
        self.per_line = LINE_BYTES // context.get_abi_sizeof(context.get_data_type(kind.dtype))  # entries

    def move(self, pointer: Any, n_bytes: Any) -> Any:
        raw = self.builder.bitcast(pointer, cgutils.voidptr_t)
        return self.builder.bitcast(self.builder.gep(raw, [n_bytes]), pointer.type)

    def row(self, i: Any) -> Any:
        return self.move(self.data, self.builder.mul(i, self.strides[0]))

    def at(self, i: Any, j: Any) -> Any:
        return self.move(self.row(i), self.builder.mul(j, self.strides[1]))


def _tile(emit: Any) -> Any:
    """Turn `emit` into an intrinsic f(height, A, B, out, r, c, ahead) for the tile of `out` that starts at (r, c).

    `height` must be a literal, and `ahead` may be None, for no prefetching of B.
    `emit` gets the vector type `kind`, and `sums`, a height x TILE grid of zeroed vectors.
    """

    def typer(typingctx: Any, height: Any, A: Any, B: Any, out: Any, r: Any, c: Any, ahead: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            matrices = [_Matrix(context, builder, signature.args[i], args[i]) for i in (1, 2, 3)]
            kind = context.get_value_type(Vector(A.dtype))
            zero = ir.Constant(kind, None)
            sums = [
                [cgutils.alloca_once_value(builder, zero) for _ in range(TILE)] for _ in range(height.literal_value)
            ]
            first_row, first_column, bytes_ahead = args[4:]
            rows = [builder.add(first_row, I64(i)) for i in range(len(sums))]
            emit(builder, kind, sums, *matrices, rows, first_column, None if ahead == types.none else bytes_ahead)

        if not isinstance(height, types.IntegerLiteral):
            return None
        return types.none(height, A, B, out, types.int64, types.int64, types.unliteral(ahead)), generate

    return intrinsic(prefer_literal=True)(typer)


def _accumulate(builder: Any, sums: Any, left: list[Any], right: list[Any]) -> None:
    """Emit sums[i][j] += left[i] * right[j]."""
    for slots, a in zip(sums, left, strict=True):
        for slot, b in zip(slots, right, strict=True):
            builder.store(emit_fma(builder, a, b, builder.load(slot)), slot)


@_tile
def _dots_tile(builder: Any, kind: Any, sums: Any, A: Any, B: Any, out: Any, rows: Any, c: Any, ahead: Any) -> None:
    """Emit out[i, j] += A[i] @ B[j] for the `rows` i and for TILE values of j from c."""
    columns = [builder.add(c, I64(j)) for j in range(TILE)]
    inside = [builder.icmp_signed("<", column, B.shape[0]) for column in columns]
    left = [A.row(row) for row in rows]
    # Past the last row of B, read row c again. Those sums are never stored.
    right = [B.row(builder.select(ok, column, c)) for ok, column in zip(inside, columns, strict=True)]

    def step(at: Any, count: Any) -> None:
        is_due = builder.icmp_signed("==", builder.and_(at, I64(B.per_line - 1)), I64(0))
        with builder.if_then(builder.and_(is_due, builder.icmp_signed("!=", ahead, I64(0)))):
            for start in right:
                emit_prefetch(builder, B.move(builder.gep(start, [at]), ahead), _TO_SECOND_LEVEL)
        loaded = [[emit_load(builder, builder.gep(p, [at]), count, kind) for p in side] for side in (left, right)]
        _accumulate(builder, sums, *loaded)

    whole = builder.and_(B.shape[1], I64(-kind.count))  # rounded down to whole vectors
    with cgutils.for_range_slice(builder, I64(0), whole, I64(kind.count)) as (at, _):
        step(at, None)
    with builder.if_then(builder.icmp_signed("<", whole, B.shape[1])):
        step(whole, builder.sub(B.shape[1], whole))
    for j, column in enumerate(columns):
        with builder.if_then(inside[j], likely=True):
            for row, slots in zip(rows, sums, strict=True):
                target = out.at(row, column)
                before = builder.load(target)
                dot = emit_total(builder, builder.load(slots[j]))
                dot = dot if dot.type == before.type else builder.fpext(dot, before.type)
                builder.store(builder.fadd(before, dot), target)


@_tile
def _product_tile(builder: Any, kind: Any, sums: Any, A: Any, B: Any, out: Any, rows: Any, c: Any, ahead: Any) -> None:
    """Emit out[i] += A[i] @ B for the `rows` i and for TILE vectors of columns from c."""
    columns = [builder.add(c, I64(j * kind.count)) for j in range(TILE)]
    out_kind = ir.VectorType(out.data.type.pointee, kind.count)

    def sweep(counts: list[Any]) -> None:
        if ahead is None:  # B is in cache, and `out` is the large one
            for row in rows:
                for column in columns:
                    emit_prefetch(builder, builder.gep(out.row(row), [column]))
        with cgutils.for_range(builder, B.shape[0]) as loop:
            sources = [builder.gep(B.row(loop.index), [column]) for column in columns]
            if ahead is not None:
                with builder.if_then(builder.icmp_signed("!=", ahead, I64(0))):
                    for source in sources[:: max(B.per_line // kind.count, 1)]:
                        emit_prefetch(builder, B.move(source, ahead), _TO_SECOND_LEVEL)
            right = [emit_load(builder, p, count, kind) for p, count in zip(sources, counts, strict=True)]
            left = [emit_splat(builder, builder.load(A.at(row, loop.index)), kind.count) for row in rows]
            _accumulate(builder, sums, left, right)
        for row, slots in zip(rows, sums, strict=True):
            for column, count, slot in zip(columns, counts, slots, strict=True):
                target = builder.gep(out.row(row), [column])
                addend = emit_convert(builder, builder.load(slot), out_kind)
                emit_store(builder, target, count, builder.fadd(emit_load(builder, target, count, out_kind), addend))

    remaining = [builder.sub(B.shape[1], column) for column in columns]
    with builder.if_else(builder.icmp_signed(">=", remaining[-1], I64(kind.count))) as (whole, edge):
        with whole:
            sweep([None] * TILE)
        with edge:
            sweep(remaining)


@helper
def add_dots(A: np.ndarray, B: np.ndarray, ahead: int, out: np.ndarray) -> None:
    """Add A @ B.T to `out`, prefetching `ahead` bytes past B. The rows of A and B are contiguous."""
    # Tiles of 4 rows, then of 2 and 1 for the rest. Only the first to read a part of B needs to prefetch.
    whole = len(A) & -4  # rounded down to a multiple of 4
    for r in range(0, whole, 4):
        for c in range(0, len(B), TILE):
            _dots_tile(4, A, B, out, r, c, ahead if r == 0 else 0)
    if len(A) & 2:
        for c in range(0, len(B), TILE):
            _dots_tile(2, A, B, out, whole, c, ahead if whole == 0 else 0)
    if len(A) & 1:
        for c in range(0, len(B), TILE):
            _dots_tile(1, A, B, out, len(A) - 1, c, ahead)


@helper
def add_product(A: np.ndarray, B: np.ndarray, ahead: int, out: np.ndarray) -> None:
    """Add A @ B to `out`, prefetching `ahead` bytes past B. The rows of B and `out` are contiguous."""
    whole = len(A) & -4  # the tiles are as in `add_dots`
    for c in range(0, B.shape[1], TILE * lanes(A)):
        for r in range(0, whole, 4):
            _product_tile(4, A, B, out, r, c, ahead if r == 0 else 0)
        if len(A) & 2:
            _product_tile(2, A, B, out, whole, c, ahead if whole == 0 else 0)
        if len(A) & 1:
            _product_tile(1, A, B, out, len(A) - 1, c, ahead)


@helper
def add_gram(Z: np.ndarray, out: np.ndarray) -> None:
    """Add Z.T @ Z to the upper triangle of `out`, and to some entries below. Z has a multiple of 4 columns."""
    width = TILE * lanes(Z)
    for c in range(0, Z.shape[1], width):
        for r in range(0, min(c + width, Z.shape[1]), 4):
            _product_tile(4, Z.T, Z, out, r, c, None)
