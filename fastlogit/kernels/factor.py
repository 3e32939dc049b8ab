"""A Cholesky factor L L' = H whose rows come and go, for an active-set method."""

import math
from typing import NamedTuple

import numpy as np

from .jit import helper
from .simd import item, lanes, load, store
from .tiles import add_dots

PANEL = 8  # columns that are eliminated together
_LEAST_PIVOT = 1e-10  # of the diagonal entry; a column that the others explain gets this much


class Factor(NamedTuple):
    """The row after the last one in use holds a right-hand side."""

    lower: np.ndarray  # (capacity + 1, padded capacity)
    inverse_diagonal: np.ndarray
    scratch: np.ndarray  # (capacity + 1, PANEL)


@helper
def eliminate(factor: Factor, first: int, last: int, size: int) -> None:
    """Turn the rows first..last-1 from those of H into those of L, in the columns before `size`."""
    lower = factor.lower
    for left in range(0, size, PANEL):
        right = min(left + PANEL, size)
        top = max(first, left)
        dots = factor.scratch[: last - top]
        for r in range(len(dots)):
            for c in range(PANEL):
                dots[r, c] = 0.0
        add_dots(lower[top:last, :left], lower[left:right, :left], 0, dots)
        for r in range(top, last):
            row = lower[r]
            for c in range(left, min(right, r + 1)):
                entry = item(row, c)
                rest = entry - item(dots, (r - top) * PANEL + c - left)
                for earlier in range(left, c):
                    rest -= item(row, earlier) * item(lower, c * lower.shape[1] + earlier)
                if c < r:
                    row[np.uint64(c)] = rest * item(factor.inverse_diagonal, c)
                else:
                    row[c] = math.sqrt(max(rest, _LEAST_PIVOT * entry))
                    factor.inverse_diagonal[c] = 1 / row[c]


@helper
def solve(factor: Factor, size: int) -> float:
    """Replace the right-hand side b by H^-1 b, and return b' H^-1 b."""
    lower = factor.lower
    eliminate(factor, size, size + 1, size)
    vector = lower[size]
    square = 0.0
    for c in range(size):
        square += item(vector, c) ** 2
    for left in range((size - 1) // PANEL * PANEL, -1, -PANEL):
        right = min(left + PANEL, size)
        for c in range(right - 1, left - 1, -1):
            rest = item(vector, c)
            for later in range(right - 1, c, -1):
                rest -= item(vector, later) * item(lower, later * lower.shape[1] + c)
            vector[np.uint64(c)] = rest * item(factor.inverse_diagonal, c)
        for at in range(0, left, lanes(vector)):
            rests = load(vector, at, None, vector)
            for c in range(left, right):
                rests -= load(lower, c * lower.shape[1] + at, None, vector) * item(vector, c)
            store(vector, at, None, rests)
    return square


@helper
def remove(factor: Factor, size: int, gone: int) -> None:
    """Take a row and its column out of H. Each later row moves up, and Givens rotations clear its last entry."""
    lower = factor.lower
    rotations = factor.scratch
    for r in range(gone, size - 1):
        source = lower[r + 1]
        row = lower[r]
        for c in range(gone):
            row[c] = source[c]
        carried = source[gone]
        for c in range(gone, r):
            cosine, sine = rotations[c, 0], rotations[c, 1]
            row[c] = cosine * carried + sine * source[c + 1]
            carried = cosine * source[c + 1] - sine * carried
        row[r] = math.sqrt(carried**2 + source[r + 1] ** 2)
        factor.inverse_diagonal[r] = 1 / row[r]
        rotations[r, 0] = carried / row[r]
        rotations[r, 1] = source[r + 1] / row[r]
