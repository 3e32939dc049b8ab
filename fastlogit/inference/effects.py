"""Average marginal effects, and their derivatives in the parameters for the delta method."""

import numpy as np

from ..core.links import Link
from ..core.matrix import Matrix
from .information import Space
from .row_sums import add_chunks, design


def binary_effects(
    matrix: Matrix, space: Space, link: Link, coef: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of dP(y = 1) / dx under the rows' `shares`, as (1, n_features), and its Jacobian.

    With f the link's density, feature j's effect is mean(f) * w[j]. Its gradient is w[j] * mean(f' * z), for the
    design's rows z, plus mean(f) in w[j] itself.
    """
    density, density_slope = link.density(scores)
    mean_density = float(density @ shares)
    density_slope *= shares
    mean_density_gradient = space.gradient(matrix.weighted_sums(density_slope[None]))
    jacobian = np.outer(coef[:-1], mean_density_gradient)
    jacobian[np.diag_indices(len(jacobian))] += mean_density
    return mean_density * coef[:-1].T, jacobian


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
    # The mean coefficient p @ w has an entry for each feature, but only n_classes degrees of freedom. So write
    # w = outer @ inner with as few rows in `inner` as may be, and apply `outer` after the sum over the rows.
    if n_features < n_classes:
        outer = np.eye(n_features)
        inner = w
    else:
        outer = w
        inner = np.eye(n_classes)
    inner = np.vstack([inner, np.ones(n_classes)])  # the probabilities add to 1, so this row gives plain means
    depth = len(inner)

    def job(rows: slice) -> np.ndarray:
        Z = design(matrix, rows, space)
        chunk_p = p[:, rows]
        factors = (inner @ (chunk_p * shares[rows])).T
        return (chunk_p[first] * chunk_p[second]) @ (factors[:, :, None] * Z[:, None, :]).reshape(len(Z), -1)

    # moments[k, m, d] is the mean of p[k] * p[m] * (inner @ p)[d] * z, which is symmetric in k and m.
    moments = np.empty((n_classes, n_classes, depth, space.width))
    sums = add_chunks(len(shares), depth * space.width + len(first), job).reshape(len(first), depth, -1)
    moments[first, second] = moments[second, first] = sums
    # cross[k, m, j] is the mean of p[m] * g[k] * z for feature j.
    cross = w.T[:, None, :, None] * moments[:, :, -1:] - outer @ moments[:, :, :-1]
    jacobian = -cross - cross.swapaxes(0, 1)
    jacobian[np.diag_indices(n_classes)] += cross.sum(axis=1)
    # The mean of dp / dscores = diag(p) - p p' gives the effects, and their derivatives in w at fixed probabilities.
    sensitivity = -(p * shares) @ p.T
    sensitivity[np.diag_indices(n_classes)] += p @ shares
    features = np.arange(n_features)
    jacobian[:, :, features, features] += sensitivity[:, :, None]
    effects = sensitivity @ w.T
    return effects, jacobian[:, space.outputs].swapaxes(1, 2).reshape(w.size, space.size)
