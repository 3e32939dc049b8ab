"""Products with one or a few sparse or coded rows, for methods that visit the rows in random order.

Coefficients are shaped (features, outputs). `near` and `following` are rows that will be visited soon.
"""

from typing import Any, NamedTuple

import numpy as np

from . import codes
from .codes import Codes
from .jit import by_layout
from .layouts import Csr, add_outer, add_row, entry_product, lookahead, row_dot, row_scores
from .simd import add_item, cast, item, prefetch, splat, store
from .thresholds import soft_threshold

_FIRST_ENTRIES = 64  # of a row, that are prefetched


class Thresholded(NamedTuple):
    """Sparse rows under an L1 penalty. Scores read the table through a soft threshold; moves add to it as it is."""

    data: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    thresholds: np.ndarray  # of each column
    stride: int  # between them: 0 if they are all equal, so that only the first is fetched

    def coefficient(self, j: int, stored: Any) -> Any:
        return soft_threshold(stored, item(self.thresholds, np.int64(j) * self.stride))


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
            score += entry_product(X, at, coef)
        scores[r] = score


def _move_csr_strip(X: Csr, rows: np.ndarray, count: int, multiples: np.ndarray, coef: np.ndarray) -> None:
    for r in range(count):
        multiple = item(multiples, r)
        for at in range(item(X.starts, item(rows, r)), item(X.stops, item(rows, r))):
            add_item(coef, item(X.indices, at), multiple * cast(coef, item(X.data, at)))


def _by_layout(for_sparse: Any, for_codes: Any) -> Any:
    return by_layout({Csr: for_sparse, Thresholded: for_sparse, Codes: for_codes}, forceinline=True)


# Start to fetch the bounds of the row `far`, and the entries of the row `near`.
prefetch_rows = _by_layout(_prefetch_csr, codes.prefetch_rows)
# Set `row`, which is padded, to the products of row i with each output's coefficients.
score_row = _by_layout(_score_csr, codes.score_row)
# Add the outer product of row i with `row` to the coefficients.
move_by_row = _by_layout(_move_csr, codes.move_by_row)
# Set `scores`, which is padded, to the products of the first `count` of `rows` with one output's coefficients.
score_strip = _by_layout(_score_csr_strip, codes.score_strip)
# Add multiples of those rows to the coefficients.
move_by_strip = _by_layout(_move_csr_strip, codes.move_by_strip)
