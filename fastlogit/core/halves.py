"""Half-precision arrays in Python: float16 as NumPy has it, and bfloat16 as the record `BFLOAT16`."""

import numpy as np

from ..kernels.halves import BFLOAT16, FLOAT16_BITS

_EXPONENT_MASKS = {np.dtype(np.float16): 0x7C00, BFLOAT16: 0x7F80}
_SCANNED_ENTRIES = 2**17  # at a time, so that the scratch stays in the second-level cache


def is_bfloat16(dtype: np.dtype) -> bool:
    """Return whether `dtype` is our record, or the bfloat16 of ml_dtypes, which JAX and TensorFlow use."""
    return dtype.itemsize == 2 and (dtype == BFLOAT16 or dtype.type.__name__ == "bfloat16")


def is_half(dtype: np.dtype) -> bool:
    return dtype.type is np.float16 or is_bfloat16(dtype)


def widened(values: np.ndarray) -> np.ndarray:
    """Return half-precision values as float32, which is exact, and any others as they are."""
    if values.dtype == BFLOAT16:
        return np.asarray(np.left_shift(values.view(np.uint16), 16, dtype=np.uint32)).view(np.float32)
    return values.astype(np.float32) if is_half(values.dtype) else values


def for_kernels(values: np.ndarray) -> np.ndarray:
    """Return a view of `values` that Numba accepts."""
    return values.view(FLOAT16_BITS) if values.dtype == np.float16 else values


def all_finite(values: np.ndarray) -> bool:
    """Return whether no exponent of a flat half-precision array is all ones, as those of NaN and infinity are."""
    bits = values.view(np.uint16)
    mask = _EXPONENT_MASKS[values.dtype]
    return all((bits[at : at + _SCANNED_ENTRIES] & mask).max() < mask for at in range(0, len(bits), _SCANNED_ENTRIES))
