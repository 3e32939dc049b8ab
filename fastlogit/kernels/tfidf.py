"""Counting, renumbering and weighting the columns of a CSR matrix."""

import math

import numpy as np

from .byte_access import get, mask, put
from .hashing import normalise
from .jit import kernel
from .parts import share


@kernel
def tally(indices: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(indices)):
        table[np.uint64(indices[i])] += 1


@kernel
def renumber(table: np.ndarray, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray) -> int:
    """Move column j to table[j] - 1 in place, or drop it if that is negative; return the entries left."""
    for i in range(len(indices)):  # a loop of its own, so that the cache misses overlap
        indices[i] = get(table, indices[i]) - 1
    size = start = 0
    for row in range(1, len(indptr)):
        for i in range(start, indptr[row]):
            column = get(indices, i)
            put(indices, size, column)
            put(data, size, data[np.uint64(i)])
            size -= mask(column >= 0)
        start = indptr[row]
        indptr[row] = size
    return size


@kernel
def weigh_rows(
    part: int, n_parts: int, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, idf: np.ndarray
) -> None:
    """Turn counts into (1 + log(count)) * idf, in rows of length 1."""
    first, last = share(part, n_parts, len(indptr) - 1)
    for row in range(first, last):
        values = data[indptr[row] : indptr[row + 1]]
        columns = indices[indptr[row] : indptr[row + 1]]
        for i in range(len(values)):
            frequency = 1.0 if values[i] == 1.0 else 1.0 + math.log(values[i])
            values[i] = frequency * idf[np.uint64(columns[i])]
        normalise(values, 2)
