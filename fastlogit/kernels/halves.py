"""The two half-precision formats: the dtypes under which kernels receive them, and their exact widening to float32.

Numba has no arrays of either. Kernels read them only through `simd.load`, `simd.item` and tiles.py, and never write
them. The `emit_*` functions work on LLVM values, as in simd.py.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype

from .cpu import WIDENS_FLOAT16

FLOAT16_BITS = np.dtype(np.uint16)  # so no kernel can read true uint16 numbers
# NumPy has no bfloat16. A record holds the bits, because NumPy refuses to do arithmetic on one.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

_FLOAT16_TYPE = from_dtype(FLOAT16_BITS)
HALF_TYPES = (_FLOAT16_TYPE, from_dtype(BFLOAT16))
BITS = ir.IntType(16)
_FLOAT16_ELEMENT = ir.HalfType()
_BFLOAT16_ELEMENT = ir.ArrayType(ir.IntType(8), BFLOAT16.itemsize)  # as Numba stores a record


def emit_data(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit the pointer to an array's elements, with a type that tells float16 from int16."""
    data = context.make_array(kind)(context, builder, value).data
    return builder.bitcast(data, _FLOAT16_ELEMENT.as_pointer()) if kind.dtype == _FLOAT16_TYPE else data


def is_half(element: Any) -> bool:
    """Return whether `element`, the type that a pointer from `emit_data` points to, is either format."""
    return element in (_FLOAT16_ELEMENT, _BFLOAT16_ELEMENT)


def emit_widen(builder: Any, bits: Any, element: Any) -> Any:
    """Emit the float32 vector that a vector of `bits` stands for in the format `element`."""
    width = bits.type.count
    floats = ir.VectorType(ir.FloatType(), width)
    if element == _FLOAT16_ELEMENT and WIDENS_FLOAT16:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(element, width)), floats)
    words = builder.zext(bits, ir.VectorType(ir.IntType(32), width))
    if element == _FLOAT16_ELEMENT:
        return builder.bitcast(_emit_float32_bits(builder, words, floats), floats)
    return builder.bitcast(builder.shl(words, words.type(16)), floats)  # bfloat16 is the upper half of a float32


def _emit_float32_bits(builder: Any, words: Any, floats: Any) -> Any:
    """Widen float16 by arithmetic. LLVM would call a routine of the C compiler's, which a process may not have.

    The exponent grows from 5 bits with a bias of 15 to 8 with a bias of 127, and the mantissa from 10 bits to 23.
    """
    constant = words.type
    size = builder.and_(words, constant(0x7FFF))
    sign = builder.shl(builder.xor(words, size), constant(16))
    shifted = builder.shl(size, constant(23 - 10))
    normal = builder.add(shifted, constant((127 - 15) << 23))
    not_finite = builder.or_(shifted, constant(0xFF << 23))
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(size, floats), floats(2.0**-24)), words.type)
    wide = builder.select(builder.icmp_signed("<", size, constant(1 << 10)), subnormal, normal)
    wide = builder.select(builder.icmp_signed(">=", size, constant(0x1F << 10)), not_finite, wide)
    return builder.or_(wide, sign)
