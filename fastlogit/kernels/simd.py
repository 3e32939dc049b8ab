"""A portable SIMD vector for kernels: loads, stores, arithmetic, exp and log1p.

Only target-independent LLVM operations are used, so the same code gives AVX-512, AVX2 or NEON.
Arrays are C-contiguous and addressed by flat position. A `count` below the vector's width masks the
lanes past it, which load as zero and are never touched in memory; None means the whole vector.
An argument named `like` is any array or vector, and only supplies the dtype. Vectors have + - * /, the comparisons
> < ==, and no unary minus, so kernels write `0.0 - x`.

An `@intrinsic` runs at compile time. It gets the types of its arguments after `typingctx`, and returns a signature and
a function that emits the LLVM code; its docstring says what that code does. The `emit_*` functions work on LLVM
values, and tiles.py shares them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from .cpu import HAS_MASKS
from .halves import BITS, HALF_TYPES, emit_data, emit_widen, is_half

VECTOR_BYTES = 64 if HAS_MASKS else 32
MAX_LANES = 16  # scratch rows are padded to this, so that whole vectors can be loaded from them

I32 = ir.IntType(32)
I64 = ir.IntType(64)
_ANY_ALIGNMENT = I32(1)  # in bytes, for masked loads and stores
intrinsic: Callable[..., Any] = _intrinsic


class Vector(types.Type):
    """The Numba type of `width` lanes of `dtype`."""

    def __init__(self, dtype: Any, width: int | None = None) -> None:
        self.dtype = dtype
        self.width = width or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width))


def _suffix(kind: Any) -> str:
    """Return a vector type's part of an LLVM intrinsic's name, such as v8f64."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _llvm(builder: Any, name: str, result: Any, args: list[Any], **flags: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, whose return type is `result`."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args, **flags)


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def emit_splat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, width), None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, width), None))


def emit_convert(builder: Any, value: Any, kind: Any) -> Any:
    if value.type == kind:
        return value
    if isinstance(value.type.element, ir.IntType):
        return (builder.uitofp if value.type.element.width == 8 else builder.sitofp)(value, kind)  # bytes are unsigned
    return (builder.fpext if kind.element == ir.DoubleType() else builder.fptrunc)(value, kind)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _llvm(builder, f"fmuladd.{_suffix(a.type)}", a.type, [a, b, c])


def emit_total(builder: Any, value: Any) -> Any:
    element = value.type.element
    name = f"vector.reduce.fadd.{_suffix(value.type)}"
    return _llvm(builder, name, element, [element(-0.0), value], fastmath=("reassoc",))


def _mask(builder: Any, count: Any, width: int) -> Any:
    """Emit the mask of the first `count` of `width` lanes."""
    is_partial = builder.icmp_signed("<", count, I64(width))
    limit = builder.trunc(builder.select(is_partial, count, I64(width)), I32)
    lanes = ir.Constant(ir.VectorType(I32, width), list(range(width)))
    return builder.icmp_signed("<", lanes, emit_splat(builder, limit, width))


def _access(builder: Any, count: Any, width: int, whole: Any, masked: Any) -> None:
    """Emit `whole()` for a full vector and `masked(mask)` for a partial one. Without cheap masks, it branches."""
    if count is None:
        whole()
    elif HAS_MASKS:
        masked(_mask(builder, count, width))
    else:
        with builder.if_else(builder.icmp_signed(">=", count, I64(width)), likely=True) as (full, partial):
            with full:
                whole()
            with partial:
                masked(_mask(builder, count, width))


def emit_load(builder: Any, pointer: Any, count: Any, kind: Any) -> Any:
    element = pointer.type.pointee
    stored = ir.VectorType(BITS if is_half(element) else element, kind.count)
    address = builder.bitcast(pointer, stored.as_pointer())
    slot = cgutils.alloca_once(builder, stored)

    def masked(mask: Any) -> None:
        args = [address, _ANY_ALIGNMENT, mask, ir.Constant(stored, None)]
        builder.store(_llvm(builder, f"masked.load.{_suffix(stored)}.p0", stored, args), slot)

    _access(builder, count, kind.count, lambda: builder.store(builder.load(address, align=1), slot), masked)
    value = builder.load(slot)
    return emit_convert(builder, emit_widen(builder, value, element) if is_half(element) else value, kind)


def emit_store(builder: Any, pointer: Any, count: Any, value: Any) -> None:
    stored = ir.VectorType(pointer.type.pointee, value.type.count)
    address = builder.bitcast(pointer, stored.as_pointer())
    value = emit_convert(builder, value, stored)

    def masked(mask: Any) -> None:
        _llvm(builder, f"masked.store.{_suffix(stored)}.p0", ir.VoidType(), [value, address, _ANY_ALIGNMENT, mask])

    _access(builder, count, stored.count, lambda: builder.store(value, address, align=1), masked)


def emit_prefetch(builder: Any, pointer: Any, locality: int = 3) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    for_reading = I32(0)
    data_cache = I32(1)
    _llvm(builder, "prefetch.p0", ir.VoidType(), [address, for_reading, I32(locality), data_cache])


def _place(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, Any]:
    """Turn (array, position[, count]) into a pointer and a lane count."""
    data = emit_data(context, builder, kinds[0], values[0])
    pointer = builder.gep(data, [context.cast(builder, values[1], kinds[1], types.int64)])
    whole = len(kinds) < 3 or kinds[2] == types.none
    return pointer, None if whole else context.cast(builder, values[2], kinds[2], types.int64)


def _lift(context: Any, builder: Any, value: Any, kind: Any, target: Vector) -> Any:
    """Return `value` as a vector: a scalar is cast, and spread over the lanes."""
    if isinstance(kind, Vector):
        return value
    return emit_splat(builder, context.cast(builder, value, kind, target.dtype), target.width)


@intrinsic
def lanes(typingctx: Any, like: Any) -> Any:
    """Return the width of a vector of `like`'s dtype."""
    return types.int64(like), lambda *_: I64(Vector(like.dtype).width)


@intrinsic
def splat(typingctx: Any, like: Any, value: Any) -> Any:
    """Return a vector of `like`'s dtype with `value` in every lane."""
    result = Vector(like.dtype)
    return result(like, value), lambda context, builder, _, args: _lift(context, builder, args[1], value, result)


@intrinsic
def load(typingctx: Any, array: Any, at: Any, count: Any, like: Any) -> Any:
    """Load a vector from `array`, converted to `like`'s dtype."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return emit_load(builder, *_place(context, builder, signature.args, args), kind)

    return Vector(like.dtype)(array, at, count, like), generate


@intrinsic
def store(typingctx: Any, array: Any, at: Any, count: Any, value: Any) -> Any:
    """Store a vector in `array`, converted to the array's dtype."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_store(builder, *_place(context, builder, signature.args, args), args[3])

    return types.none(array, at, count, value), generate


@intrinsic
def item(typingctx: Any, array: Any, at: Any) -> Any:
    """Return one element by flat position, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _place(context, builder, signature.args, args)[0]
        if is_half(pointer.type.pointee):
            return builder.extract_element(emit_load(builder, pointer, None, ir.VectorType(ir.FloatType(), 1)), I32(0))
        return context.cast(builder, builder.load(pointer), array.dtype, signature.return_type)

    if array.dtype in HALF_TYPES:
        return types.float32(array, at), generate
    return (types.int64 if isinstance(array.dtype, types.Integer) else array.dtype)(array, at), generate


@intrinsic
def add_item(typingctx: Any, array: Any, at: Any, value: Any) -> Any:
    """Add to one element by flat position."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _place(context, builder, signature.args[:2], args)[0]
        addend = context.cast(builder, args[2], value, array.dtype)
        builder.store(builder.fadd(builder.load(pointer), addend), pointer)

    return types.none(array, at, value), generate


@intrinsic
def cast(typingctx: Any, like: Any, value: Any) -> Any:
    """Return the scalar `value` in `like`'s dtype."""
    return like.dtype(like, value), lambda context, builder, _, args: context.cast(builder, args[1], value, like.dtype)


@intrinsic
def prefetch(typingctx: Any, array: Any, at: Any) -> Any:
    """Start to fetch an element. The position may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, _place(context, builder, signature.args, args)[0])

    return types.none(array, at), generate


@intrinsic
def total(typingctx: Any, value: Any) -> Any:
    """Return the sum of the lanes, added in any order."""
    return value.dtype(value), lambda context, builder, _, args: emit_total(builder, args[0])


@intrinsic
def absolute(typingctx: Any, value: Any) -> Any:
    """Return the absolute value of each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _llvm(builder, f"fabs.{_suffix(args[0].type)}", args[0].type, [args[0]])

    return value(value), generate


@intrinsic
def largest(typingctx: Any, value: Any) -> Any:
    """Return the largest lane. None may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"vector.reduce.fmax.{_suffix(args[0].type)}"
        return _llvm(builder, name, args[0].type.element, [args[0]], fastmath=("nnan",))

    return value.dtype(value), generate


@intrinsic
def sqrt(typingctx: Any, value: Any) -> Any:
    """Return the square root of each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _llvm(builder, f"sqrt.{_suffix(args[0].type)}", args[0].type, [args[0]])

    return value(value), generate


@intrinsic
def where(typingctx: Any, mask: Any, yes: Any, no: Any) -> Any:
    """Return `yes` in the lanes of `mask` and `no` in the others. Either may be a scalar."""
    result = Vector(types.float64 if mask.width * 8 == VECTOR_BYTES else types.float32)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *[_lift(context, builder, args[i], signature.args[i], result) for i in (1, 2)])

    return result(mask, yes, no), generate


@intrinsic
def first_lanes(typingctx: Any, like: Any, count: Any) -> Any:
    """Return the mask of the first `count` lanes."""
    width = Vector(like.dtype).width
    return Vector(types.boolean, width)(like, types.int64), lambda _, builder, __, args: _mask(builder, args[1], width)


def _define(function: Any, emit: Any, compares: bool = False) -> None:
    """Give a binary function a meaning for vectors; a scalar operand is spread over the lanes."""

    @type_callable(function)
    def choose(context: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            vector = a if isinstance(a, Vector) else b
            if isinstance(vector, Vector) and all(x == vector or isinstance(x, types.Number) for x in (a, b)):
                return Vector(types.boolean, vector.width) if compares else vector
            return None

        return result

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = next(kind for kind in signature.args if isinstance(kind, Vector))
        return emit(builder, *[_lift(context, builder, args[i], signature.args[i], vector) for i in (0, 1)])

    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *pair)(generate)


def maximum(a: Any, b: Any) -> Any:
    """Return the larger in each lane; a NaN in `b` is kept. It has no Python body: `_define` gives it one below."""


for _name, _op in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _prefix in ("", "i"):
        _define(
            getattr(operator, _prefix + _name),
            lambda b, x, y, op=_op: getattr(b, op)(x, y, flags=("contract",)),
        )
for _function, _op in ((operator.gt, ">"), (operator.lt, "<"), (operator.eq, "==")):
    _define(_function, lambda b, x, y, op=_op: b.fcmp_ordered(op, x, y), compares=True)
_define(maximum, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Emit a polynomial, given lowest power first. Estrin's scheme joins terms in pairs, so that few steps wait."""
    terms = [_constant(x.type, coefficient) for coefficient in coefficients[1:]]
    power = x
    while len(terms) > 1:
        pairs = [emit_fma(builder, high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        power = builder.fmul(power, power)
    return emit_fma(builder, terms[0], x, _constant(x.type, coefficients[0]))  # last, so that it is rounded once


def _format(value: Vector) -> tuple[Any, int, int]:
    """Return the integer vector of the same size, the mantissa's bits and the exponent's bias."""
    info = np.finfo(str(value.dtype))
    return ir.VectorType(ir.IntType(info.bits), value.width), int(info.nmant), int(info.maxexp) - 1


# log(2) in two parts (Cody and Waite's range reduction). The first is so short that any exponent times it is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.121944400546905827679e-4
# Terms of the series that reach rounding error, by the bits of a float.
_EXP_TERMS = {32: 8, 64: 14}
_ATANH_TERMS = {32: 5, 64: 11}


@intrinsic
def exp(typingctx: Any, value: Any) -> Any:
    """Return exp of lanes that are at most zero, to rounding. Results below the normal range are zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[0]
        kind = args[0].type
        integers, mantissa, bias = _format(value)
        # exp(x) = 2^power * exp(rest), with power = round(x / log(2)) and rest = x - power * log(2).
        # Adding `rounder` rounds to an integer, and leaves power + bias in the low bits.
        rounder = _constant(kind, 1.5 * 2.0**mantissa + bias)
        shifted = emit_fma(builder, x, _constant(kind, 1 / math.log(2)), rounder)
        power = builder.fsub(shifted, rounder)
        rest = emit_fma(builder, power, _constant(kind, -_LN2_HIGH), x)
        rest = emit_fma(builder, power, _constant(kind, -_LN2_LOW), rest)
        taylor = [1 / math.factorial(k) for k in range(_EXP_TERMS[value.dtype.bitwidth])]
        series = _polynomial(builder, rest, taylor)
        scale = builder.bitcast(builder.shl(builder.bitcast(shifted, integers), _constant(integers, mantissa)), kind)
        underflows = builder.fcmp_ordered("<", x, _constant(kind, (2 - bias) * math.log(2)))
        return builder.select(underflows, _constant(kind, 0.0), builder.fmul(series, scale))

    return value(value), generate


@intrinsic
def log1p(typingctx: Any, value: Any) -> Any:
    """Return log(1 + x) of finite lanes that are at least zero, to rounding."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[0]
        kind = args[0].type
        integers, mantissa, bias = _format(value)
        one = _constant(kind, 1.0)
        shift = _constant(integers, mantissa)
        # 1 + x = 2^k (1 + f) with 1 + f between sqrt(1/2) and sqrt(2); then log(1 + f) = 2 atanh(f / (2 + f)).
        bits = builder.bitcast(builder.fmul(builder.fadd(x, one), _constant(kind, math.sqrt(2))), integers)
        biased = builder.lshr(bits, shift)  # k + bias
        inverse = builder.bitcast(builder.shl(builder.sub(_constant(integers, 2 * bias), biased), shift), kind)  # 2^-k
        f = emit_fma(builder, x, inverse, builder.fsub(inverse, one))
        t = builder.fdiv(f, builder.fadd(f, _constant(kind, 2.0)))
        taylor = [2 / (2 * k + 1) for k in range(_ATANH_TERMS[value.dtype.bitwidth])]  # of 2 atanh(t) / t, in t^2
        series = _polynomial(builder, builder.fmul(t, t), taylor)
        power = builder.sitofp(builder.sub(biased, _constant(integers, bias)), kind)
        return emit_fma(builder, power, _constant(kind, math.log(2)), builder.fmul(t, series))

    return value(value), generate
