"""Average marginal effects, and their derivatives in the parameters for the delta method."""

import numpy as np

from ..core.links import Link
from ..core.matrix import Matrix
from .information import Space
from .row_sums import add_chunks, design


def binary_effects(
    matrix: Matrix, space: Space, link: Link, coef: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of dP(y = 1) / dx under the rows' `shares`, as (1, n_features), and its Jacobian."""
    density, change = link.density(scores)
    mean = float(density @ shares)
    change *= shares
    jacobian = np.outer(coef[:-1], space.gradient(matrix.weighted_sums(change[None])))
    jacobian[np.diag_indices(len(jacobian))] += mean
    return mean * coef[:-1].T, jacobian


def softmax_effects(
    matrix: Matrix, space: Space, coef: np.ndarray, p: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of dP(y = k) / dx, shaped (n_classes, n_features), and its Jacobian.

    A row's effect is g[k] = p[k] * (w[k] - p @ w) for a feature with coefficients w. Its derivative in the
    score of class m is (k == m) * g[k] - p[m] * g[k] - p[k] * g[m].
    """
    w = coef[:-1]
    n_features, n_classes = w.shape
    first, second = np.triu_indices(n_classes)
    # The mean coefficient p @ w has an entry for each feature, but only n_classes degrees of freedom.
    inner, outer = (w, np.eye(n_features)) if n_features < n_classes else (np.eye(n_classes), w)
    inner, depth = np.vstack([inner, np.ones(n_classes)]), len(inner) + 1

    def job(rows: slice) -> np.ndarray:
        Z, few = design(matrix, rows, space), p[:, rows]
        factors = (inner @ (few * shares[rows])).T
        return (few[first] * few[second]) @ (factors[:, :, None] * Z[:, None, :]).reshape(len(Z), -1)

    moments = np.empty((n_classes, n_classes, depth, space.width))
    sums = add_chunks(len(shares), depth * space.width + len(first), job).reshape(len(first), depth, -1)
    moments[first, second] = moments[second, first] = sums
    # cross[k, m, j] is the mean of p[m] * g[k] * x for feature j.
    cross = w.T[:, None, :, None] * moments[:, :, -1:] - outer @ moments[:, :, :-1]
    jacobian = -cross - cross.swapaxes(0, 1)
    jacobian[np.diag_indices(n_classes)] += cross.sum(axis=1)
    bend = -(p * shares) @ p.T
    bend[np.diag_indices(n_classes)] += p @ shares
    features = np.arange(n_features)
    jacobian[:, :, features, features] += bend[:, :, None]
    return bend @ w.T, jacobian[:, space.outputs].swapaxes(1, 2).reshape(w.size, space.size)
