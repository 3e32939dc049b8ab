"""Reading and centring a few columns of sparse rows, at the cost of the rows' entries alone."""

import numpy as np

from .jit import helper, kernel
from .layouts import Csr
from .simd import item


@helper(forceinline=True)
def _position(columns: np.ndarray, column: int) -> int:
    """Return the position of `column` in the sorted `columns`, which are not empty, or -1."""
    low = 0
    length = len(columns)
    while length > 1:
        half = length // 2
        low += half * (item(columns, low + half) <= column)
        length -= half
    return low if item(columns, low) == column else -1


@kernel
def add_block(X: Csr, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Add X[rows][:, columns] to the dense `out`. `columns` is sorted and not empty."""
    for t in range(len(rows)):
        for at in range(item(X.starts, rows[t]), item(X.stops, rows[t])):
            position = _position(columns, item(X.indices, at))
            if position >= 0:
                out[t, position] += item(X.data, at)


@kernel
def subtract_centre(X: Csr, columns: np.ndarray, centre: np.ndarray, out: Csr) -> None:
    """Write X to `out` with `centre` subtracted from `columns`, which every row of `out` stores first."""
    end = 0
    for i in range(len(X.starts)):
        start = end
        end += len(columns)
        for position in range(len(columns)):
            out.data[start + position] = 0.0
            out.indices[start + position] = columns[position]
        for at in range(item(X.starts, i), item(X.stops, i)):
            position = _position(columns, item(X.indices, at))
            if position >= 0:
                out.data[start + position] += item(X.data, at)
            else:
                out.data[end] = item(X.data, at)
                out.indices[end] = item(X.indices, at)
                end += 1
        for position in range(len(columns)):
            out.data[start + position] -= centre[position]
        out.starts[i] = start
        out.stops[i] = end
