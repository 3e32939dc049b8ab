"""Wide rows, written in an orthonormal basis of their span.

With X X' = L L' by pivoted Cholesky, the rows of L have the same inner products as those of X. An L2 penalty is the
same in any orthonormal basis, and puts the optimum in the rows' span, so L gives the same fit with few columns.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..core import threads, tuning
from ..core.halves import widened

_STRIP_ENTRIES = 2**18  # of X, converted to float64 at a time


class Basis(NamedTuple):
    coordinates: np.ndarray  # L, shaped (n_rows, rank)
    pivots: np.ndarray  # the rows of X that span the others

    def row_multiples(self, coef: np.ndarray) -> np.ndarray:
        """Return A, shaped (n_outputs, n_rows), such that X' A' is `coef`, (rank, n_outputs), in the columns' basis."""
        multiples = np.zeros((coef.shape[1], len(self.coordinates)))
        multiples[:, self.pivots] = lapack.dtrtrs(self.coordinates[self.pivots], coef, lower=1, trans=1)[0].T
        return multiples


def _inner_products(X: np.ndarray) -> np.ndarray:
    n_rows, n_features = X.shape
    n_parts = threads.parts(2 * tuning.GRAM_PRODUCT_WORK * X.size * n_rows)
    width = max(min(-(-n_features // n_parts), _STRIP_ENTRIES // n_rows), 1)

    def add_strips(starts: np.ndarray) -> np.ndarray:
        total = np.zeros((n_rows, n_rows))
        for start in starts:
            strip = np.asarray(widened(X[:, start : start + width]), np.float64)
            total += strip @ strip.T
        return total

    return np.sum(threads.each(add_strips, np.array_split(np.arange(0, n_features, width), n_parts)), axis=0)


def find_basis(X: np.ndarray) -> Basis | None:
    """Return the rows' coordinates, or None if they are all zero or their products overflow."""
    inner = _inner_products(X)
    if not np.isfinite(inner).all():
        return None
    factor, order, rank, _ = lapack.dpstrf(inner.T, lower=1, overwrite_a=1)
    if not rank:
        return None
    order -= 1
    coordinates = np.empty((len(X), rank))
    coordinates[order] = np.tril(factor[:, :rank])
    return Basis(coordinates, order[:rank])
