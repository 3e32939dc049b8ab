"""The free parameters of a model, and the information matrix on them."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..backends.base import Curvature, GramRequest
from ..core.column_stats import ColumnStats, make_frame
from ..core.families import Family
from ..solvers.problem import centre_gradient

# A column is dependent if the others leave under 1e-6 of its spread unexplained. The square of that is a
# hundred times the rounding error of a Gram matrix.
_LEAST_PIVOT = 1e-12
_NEGLIGIBLE = 1e-7  # the share below which an entry of a null vector is rounding error
_ROUNDING = 1e-14  # of a column's values: one that varies by less is constant


class Space:
    """The model's free parameters as one flat vector, of length `size`.

    It has a run of `width` for each of `outputs`: the coefficients of the centred columns, then any intercept.
    A softmax's reference class is left out of `outputs`, which identifies the model.
    """

    def __init__(self, stats: ColumnStats, family: Family, intercept: bool, reference: int = 0) -> None:
        n_features = len(stats.centre)
        self.stats = stats
        self.family = family
        self.intercept = intercept
        # Without an intercept the columns cannot be shifted, and shifting back would turn zeros into noise.
        self.centre = stats.centre * intercept
        self.shape = (n_features + 1, family.n_outputs)
        self.width = n_features + intercept
        self.outputs = np.arange(family.n_outputs)
        if family.is_shift_invariant:
            self.outputs = np.delete(self.outputs, reference)
        self.size = self.width * len(self.outputs)

    def hessian(self, curvature: Curvature) -> np.ndarray:
        """Return the Hessian of the loss, from all the rows."""
        frame = make_frame(self.centre, self.stats.scale)
        grams = curvature.grams(GramRequest(self.family.hessian_shape().pairs, np.inf, np.float64, frame))
        # A column whose spread is only the rounding of its centre is constant. Zero it, so that `Factor` drops it.
        squares = np.abs(grams.diagonal(axis1=1, axis2=2))
        pair, constant = np.nonzero(squares[:, :-1] < squares[:, -1:] * (_ROUNDING * self.centre) ** 2)
        grams[pair, constant] = 0.0
        grams[pair, :, constant] = 0.0
        full = self.family.assemble(grams)
        if self.size == len(full):
            return full
        free = (self.shape[0] * self.outputs[:, None] + np.arange(self.width)).ravel()
        return full[np.ix_(free, free)]

    def gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Return a back end's gradient in this space."""
        return centre_gradient(gradient, self.centre)[: self.width, self.outputs].T.ravel()

    def expand(self, vectors: np.ndarray, snap: bool = False) -> np.ndarray:
        """Turn (size, ...) into coefficients of the uncentred columns, shaped (n_features + 1, n_outputs, ...).

        With `snap`, an intercept that cancels to rounding error becomes exactly zero.
        """
        rest = vectors.shape[1:]
        coef = np.zeros(self.shape + rest)
        coef[: self.width, self.outputs] = vectors.reshape(len(self.outputs), self.width, *rest).swapaxes(0, 1)
        if self.intercept:
            uncentring = np.append(-self.centre, 1.0)
            flat = coef.reshape(len(coef), -1)
            flat[-1] = combine(uncentring, flat) if snap else uncentring @ flat
        return coef


def combine(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return vectors @ weights, with exact zeros where the terms cancel."""
    sums = vectors @ weights
    return np.where(np.abs(sums) > _NEGLIGIBLE * (np.abs(vectors) @ np.abs(weights)), sums, 0.0)


class Factor:
    """A pivoted Cholesky factor of a symmetric matrix, on a largest set of independent columns.

    Columns with a higher `preference`, from 0 to 1, tend to be kept.
    """

    def __init__(self, matrix: np.ndarray, preference: Any = 1.0) -> None:
        # Scale the diagonal to 1, or down to 1/4 for the least preferred columns, since pivoting takes the largest.
        self.spread = np.sqrt(np.maximum(matrix.diagonal(), 0.0))
        self.scale = np.where(self.spread > 0, self.spread, 1.0) * (2 - preference)
        scaled = matrix / self.scale
        scaled /= self.scale[:, None]
        self._lower, order, self.rank, _ = lapack.dpstrf(scaled.T, tol=_LEAST_PIVOT, lower=1, overwrite_a=1)
        self.kept = order[: self.rank] - 1  # LAPACK counts from 1
        self.dropped = order[self.rank :] - 1
        self._kept_factor = np.asfortranarray(self._lower[: self.rank, : self.rank])

    @property
    def least_pivot(self) -> float:
        return 0.0 if len(self.dropped) else float(self._kept_factor[-1, -1] ** 2)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Return a solution whose dependent entries are zero."""
        out = np.zeros(len(vector))
        if self.rank:
            out[self.kept] = lapack.dpotrs(self._kept_factor, (vector / self.scale)[self.kept], lower=1)[0]
        return out / self.scale

    def inverse(self) -> np.ndarray:
        """Return the generalised inverse whose dependent rows and columns are zero."""
        out = np.zeros((len(self.scale), len(self.scale)))
        if self.rank:
            triangle = lapack.dpotri(self._kept_factor, lower=1)[0]
            out[self.kept[:, None], self.kept] = np.where(np.tri(self.rank, dtype=np.bool_), triangle, triangle.T)
        out /= self.scale
        out /= self.scale[:, None]
        return out

    def root(self) -> np.ndarray:
        """Return R, shaped (size, rank), such that R @ R.T is a generalised inverse."""
        out = np.zeros((len(self.scale), self.rank))
        if self.rank:
            out[self.kept] = np.tril(lapack.dtrtri(self._kept_factor, lower=1)[0]).T
        out /= self.scale[:, None]
        return out

    def null_space(self) -> np.ndarray:
        """Return a null vector for each dropped column. Columns with no part in that dependence get exact zeros."""
        basis = np.zeros((len(self.scale), len(self.dropped)))
        basis[self.dropped, np.arange(len(self.dropped))] = 1.0
        if self.rank and len(self.dropped):
            dropped_rows = self._lower[self.rank :, : self.rank]
            # Each dropped column's regression on the kept ones.
            shares: Any = lapack.dtrtrs(self._kept_factor, dropped_rows.T, lower=1, trans=1)[0]
            basis[self.kept] = np.where(np.abs(shares) > _NEGLIGIBLE, -shares, 0.0)
        return basis / self.scale[:, None]
