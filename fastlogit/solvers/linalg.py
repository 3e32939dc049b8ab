"""Cholesky factors of Hessians that may be singular."""

import numpy as np
from scipy.linalg import blas, lapack

# Shares of the diagonal that are added until the factor exists. The first is about the rounding of a Gram matrix.
_JITTERS = (1e-14, 1e-12, 1e-9, 1e-6, 1e-3, 1.0)
_TRUSTED_PIVOT = 30  # times the jitter


class Cholesky:
    """The factor of a matrix given by its upper triangle. A zero on the diagonal counts as 1."""

    def __init__(self, matrix: np.ndarray) -> None:
        diagonal = matrix.diagonal()
        is_positive = diagonal > 0
        for jitter in _JITTERS:
            work = np.array(matrix, order="C")
            work.ravel()[:: len(work) + 1] = np.where(is_positive, diagonal * (1 + jitter), 1.0)
            self.factor, failed = lapack.dpotrf(work.T, lower=1, clean=0, overwrite_a=1)
            if not failed:
                break
        pivots = self.factor.diagonal() ** 2  # each diagonal entry, less what earlier columns explain
        shares = pivots[is_positive] / diagonal[is_positive]
        self.least_share = float(shares.min(initial=1.0)) if jitter == _JITTERS[0] else 0.0
        # If not, the jitter supplies much of the curvature in some direction, and the factor is too stiff there.
        self.is_resolved = self.least_share > _TRUSTED_PIVOT * _JITTERS[0]

    def conditional_diagonal(self) -> np.ndarray:
        """Return each diagonal entry less what all the other columns explain: 1 / diag(inverse)."""
        inverse_factor = np.tril(lapack.dtrtri(self.factor, lower=1)[0])
        return 1 / np.einsum("ij,ij->j", inverse_factor, inverse_factor)

    def inverse(self) -> np.ndarray:
        lower = np.tril(lapack.dpotri(self.factor, lower=1)[0])
        return lower + np.tril(lower, -1).T

    def solve(self, vector: np.ndarray) -> np.ndarray:
        half = blas.dtrsv(self.factor, vector, lower=1)
        return blas.dtrsv(self.factor, half, lower=1, trans=1, overwrite_x=1)
