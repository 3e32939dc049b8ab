"""The free parameters of a model, and the information matrix on them."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..backends.memory import Memory
from ..core.column_stats import Sketch
from ..core.links import make_backend
from ..core.matrix import Matrix
from ..solvers.hessian import assemble, class_pairs
from ..solvers.problem import centre_gradient

# A column is dependent if the others leave under 1e-6 of its spread unexplained. The square of that is a
# hundred times the rounding error of a Gram matrix.
_LEAST_PIVOT = 1e-12
_NEGLIGIBLE = 1e-7  # the share below which an entry of a null vector is rounding error


class _Uncentred(Sketch):
    """Without an intercept the columns cannot be shifted, and shifting back would turn zeros into noise."""

    @cached_property
    def centre(self) -> np.ndarray:
        return np.zeros(self._matrix.shape[1])


class Space:
    """A flat vector: for each class but the reference, the centred columns and then any intercept.

    Back ends used with a space must have its `sketch`; see `adopt`.
    """

    def __init__(
        self,
        matrix: Matrix,
        n_outputs: int,
        intercept: bool,
        reference: int = 0,
        sketch: Sketch | None = None,
    ) -> None:
        self.sketch = (sketch or Sketch(matrix)) if intercept else _Uncentred(matrix)
        self.centre, self.intercept, self.reference = self.sketch.centre, intercept, reference
        self.shape, self.width = (matrix.shape[1] + 1, n_outputs), matrix.shape[1] + intercept
        self.outputs = np.flatnonzero((np.arange(n_outputs) != reference) | (n_outputs == 1))
        self.size = self.width * len(self.outputs)

    def adopt(self, data: Memory, link: Any) -> Memory:
        """Return the same rows in a back end whose Gram matrices are about this space's centres."""
        if data.sketch is self.sketch:
            return data
        return make_backend(link, data.matrix, data.targets, max(data.n_outputs, 2), self.sketch)

    def hessian(self, data: Memory, coef: np.ndarray) -> np.ndarray:
        """Return the Hessian of the loss, as the back end's link defines its curvature."""
        size, n_outputs = self.shape
        grams = data.grams(coef, class_pairs(n_outputs, False), data.n_rows, np.float64)
        # A column that varies by less than the rounding of its values is constant, not informative.
        squares = grams.diagonal(axis1=1, axis2=2)
        pair, flat = np.nonzero(squares[:, :-1] < squares[:, -1:] * (1e-14 * self.centre) ** 2)
        grams[pair, flat] = grams[pair, :, flat] = 0.0
        full = assemble(grams, n_outputs)
        if self.size == len(full):
            return full
        free = (size * self.outputs[:, None] + np.arange(self.width)).ravel()
        return full[np.ix_(free, free)]

    def gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Return a back end's gradient in this space."""
        return centre_gradient(gradient, self.centre)[: self.width, self.outputs].T.ravel()

    def expand(self, vectors: np.ndarray, snap: bool = False) -> np.ndarray:
        """Turn (size, ...) into coefficients (n_features + 1, n_outputs, ...). `snap` is as in `combine`."""
        rest = vectors.shape[1:]
        coef = np.zeros(self.shape + rest)
        coef[: self.width, self.outputs] = vectors.reshape(len(self.outputs), self.width, *rest).swapaxes(0, 1)
        if self.intercept:
            row, flat = np.append(-self.centre, 1.0), coef.reshape(len(coef), -1)
            flat[-1] = combine(row, flat) if snap else row @ flat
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
        self.spread = np.sqrt(np.maximum(matrix.diagonal(), 0.0))
        self.scale = np.where(self.spread > 0, self.spread, 1.0) * (2 - preference)
        scaled = matrix / self.scale
        scaled /= self.scale[:, None]
        self._lower, order, self.rank, _ = lapack.dpstrf(scaled.T, tol=_LEAST_PIVOT, lower=1, overwrite_a=1)
        self.kept, self.dropped = order[: self.rank] - 1, order[self.rank :] - 1
        self._head = np.asfortranarray(self._lower[: self.rank, : self.rank])

    @property
    def least_pivot(self) -> float:
        return 0.0 if len(self.dropped) else float(self._head[-1, -1] ** 2)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Return a solution whose dependent entries are zero."""
        out = np.zeros(len(vector))
        if self.rank:
            out[self.kept] = lapack.dpotrs(self._head, (vector / self.scale)[self.kept], lower=1)[0]
        return out / self.scale

    def root(self) -> np.ndarray:
        """Return R, shaped (size, rank), such that R @ R.T is a generalised inverse."""
        out = np.zeros((len(self.scale), self.rank))
        if self.rank:
            out[self.kept] = np.tril(lapack.dtrtri(self._head, lower=1)[0]).T
        out /= self.scale[:, None]
        return out

    def null_space(self) -> np.ndarray:
        """Return a basis with one column for each dependent column, and exact zeros for the bystanders."""
        basis = np.zeros((len(self.scale), len(self.dropped)))
        basis[self.dropped, np.arange(len(self.dropped))] = 1.0
        if self.rank and len(self.dropped):
            shares: Any = lapack.dtrtrs(self._head, self._lower[self.rank :, : self.rank].T, lower=1, trans=1)[0]
            basis[self.kept] = np.where(np.abs(shares) > _NEGLIGIBLE, -shares, 0.0)
        return basis / self.scale[:, None]
