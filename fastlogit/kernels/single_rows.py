"""Products with one sparse or coded row at a time, for methods that visit the rows in random order.

Coefficients are shaped (features, outputs). `near` and `following` are rows that will be visited soon.
"""

from typing import Any

import numpy as np

from . import codes
from .codes import Codes
from .jit import by_layout
from .layouts import Csr, add_outer, add_row, lookahead, row_dot, row_scores
from .simd import add_item, cast, item, prefetch

_FIRST_ENTRIES = 64  # of a row, that are prefetched


def _prefetch_csr(X: Csr, far: int, near: int) -> None:
    prefetch(X.starts, far)
    prefetch(X.stops, far)
    start = item(X.starts, near)
    for at in range(start, min(item(X.stops, near) + 7, start + _FIRST_ENTRIES), 8):
        prefetch(X.data, at)
        prefetch(X.indices, at)


def _dot_csr(X: Csr, i: int, near: int, coef: np.ndarray) -> Any:
    return row_dot(X, i, coef, 0, item(X.starts, near) - item(X.starts, i) + _FIRST_ENTRIES)


def _dot_short_csr(X: Csr, i: int, near: int, coef: np.ndarray) -> Any:
    """A loop that is not unrolled ends once, and so is mispredicted once."""
    sums = cast(coef, 0)
    for at in range(item(X.starts, i), item(X.stops, i)):
        sums += cast(coef, item(X.data, at)) * item(coef, item(X.indices, at))
    return sums


def _move_short_csr(X: Csr, i: int, following: int, multiple: Any, coef: np.ndarray) -> None:
    for at in range(item(X.starts, i), item(X.stops, i)):
        add_item(coef, item(X.indices, at), multiple * cast(coef, item(X.data, at)))


def _score_csr(X: Csr, i: int, coef: np.ndarray, row: np.ndarray) -> None:
    row_scores(X, i, coef, 0, row)


def _move_csr(X: Csr, i: int, following: int, multiple: Any, coef: np.ndarray) -> None:
    # While this row's coefficients are written, the following row's are fetched.
    ahead = item(X.starts, following) - item(X.starts, i) if lookahead(coef) else 0
    add_row(X, i, multiple, ahead, None, coef)


def _move_outer_csr(X: Csr, i: int, following: int, row: np.ndarray, coef: np.ndarray) -> None:
    ahead = item(X.starts, following) - item(X.starts, i) if lookahead(coef) else 0
    add_outer(X, i, row, ahead, None, coef)


# Start to fetch the bounds of the row `far`, and the entries of the row `near`.
prefetch_rows = by_layout({Csr: _prefetch_csr, Codes: codes.prefetch_rows}, forceinline=True)
# Return the product of row i with one column of coefficients.
dot_row = by_layout({Csr: _dot_csr, Codes: codes.dot_row}, forceinline=True)
# Set `row`, which is padded, to the products of row i with each output's coefficients.
score_row = by_layout({Csr: _score_csr, Codes: codes.score_row}, forceinline=True)
# Add a multiple of row i to one column of coefficients.
move_by_row = by_layout({Csr: _move_csr, Codes: codes.move_by_row}, forceinline=True)
# The same two, for rows of a few entries.
dot_short_row = by_layout({Csr: _dot_short_csr, Codes: codes.dot_row}, forceinline=True)
move_by_short_row = by_layout({Csr: _move_short_csr, Codes: codes.move_by_row}, forceinline=True)
# Add the outer product of row i with `row` to the coefficients.
move_by_outer = by_layout({Csr: _move_outer_csr, Codes: codes.move_by_outer}, forceinline=True)
