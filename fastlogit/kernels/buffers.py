"""Memory for the kernels that run a whole solve. The other kernels allocate nothing."""

from typing import Any

import numpy as np

from .cpu import LINE_BYTES
from .jit import helper
from .simd import MAX_LANES


@helper(forceinline=True)
def padded(size: int) -> int:
    """Round up to whole vectors."""
    return -(-size // MAX_LANES) * MAX_LANES


@helper(_nrt=True)
def table(height: int, width: int, dtype: Any) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line."""
    raw = np.empty(height * width + MAX_LANES, dtype)
    first = -np.int64(raw.ctypes.data) % LINE_BYTES // raw.itemsize
    return raw[first : first + height * width].reshape((height, width))
