"""Products with one or a few sparse or coded rows, for methods that visit the rows in random order.

Coefficients are shaped (features, outputs). `near` and `following` are rows that will be visited soon.
"""

import numpy as np

from . import codes
from .codes import Codes
from .jit import by_layout
from .layouts import Csr, add_outer, add_row, lookahead, row_dot, row_scores
from .simd import add_item, cast, item, prefetch, splat, store

_FIRST_ENTRIES = 64  # of a row, that are prefetched


def _prefetch_csr(X: Csr, far: int, near: int) -> None:
    prefetch(X.starts, far)
    prefetch(X.stops, far)
    start = item(X.starts, near)
    for at in range(start, min(item(X.stops, near) + 7, start + _FIRST_ENTRIES), 8):
        prefetch(X.data, at)
        prefetch(X.indices, at)


def _score_csr(X: Csr, i: int, near: int, coef: np.ndarray, row: np.ndarray) -> None:
    if coef.shape[1] == 1:
        entries_ahead = item(X.starts, near) - item(X.starts, i) + _FIRST_ENTRIES
        store(row, 0, None, splat(row, row_dot(X, i, coef, 0, entries_ahead)))
    else:
        row_scores(X, i, coef, 0, row)


def _move_csr(X: Csr, i: int, following: int, row: np.ndarray, coef: np.ndarray) -> None:
    # While this row's coefficients are written, the following row's are fetched.
    ahead = item(X.starts, following) - item(X.starts, i) if lookahead(coef) else 0
    if coef.shape[1] == 1:
        add_row(X, i, item(row, 0), ahead, None, coef)
    else:
        add_outer(X, i, row, ahead, None, coef)


def _score_csr_strip(X: Csr, rows: np.ndarray, count: int, coef: np.ndarray, scores: np.ndarray) -> None:
    """Short rows are not unrolled: the end of each loop is mispredicted, so one loop beats two."""
    for r in range(count):
        score = cast(coef, 0)
        for at in range(item(X.starts, item(rows, r)), item(X.stops, item(rows, r))):
            score += cast(coef, item(X.data, at)) * item(coef, item(X.indices, at))
        scores[r] = score


def _move_csr_strip(X: Csr, rows: np.ndarray, count: int, multiples: np.ndarray, coef: np.ndarray) -> None:
    for r in range(count):
        multiple = item(multiples, r)
        for at in range(item(X.starts, item(rows, r)), item(X.stops, item(rows, r))):
            add_item(coef, item(X.indices, at), multiple * cast(coef, item(X.data, at)))


# Start to fetch the bounds of the row `far`, and the entries of the row `near`.
prefetch_rows = by_layout({Csr: _prefetch_csr, Codes: codes.prefetch_rows}, forceinline=True)
# Set `row`, which is padded, to the products of row i with each output's coefficients.
score_row = by_layout({Csr: _score_csr, Codes: codes.score_row}, forceinline=True)
# Add the outer product of row i with `row` to the coefficients.
move_by_row = by_layout({Csr: _move_csr, Codes: codes.move_by_row}, forceinline=True)
# Set `scores`, which is padded, to the products of the first `count` of `rows` with one output's coefficients.
score_strip = by_layout({Csr: _score_csr_strip, Codes: codes.score_strip}, forceinline=True)
# Add multiples of those rows to the coefficients.
move_by_strip = by_layout({Csr: _move_csr_strip, Codes: codes.move_by_strip}, forceinline=True)
