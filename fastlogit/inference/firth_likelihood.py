"""Firth's penalised likelihood of the binary logit, and the climb to a local maximum of it.

With scores s = Z theta + offset, probabilities p and weights w, the function to minimise is

    f(theta) = sum_i w_i loss(s_i, y_i) - log det(I) / 2,    I = Z' diag(w p (1 - p)) Z,

where I is the Fisher information (Firth 1993). Its gradient is Z' (w (p - y) + h (p - 1/2)), where h holds the rows'
leverages. That is the gradient of a plain logit in which row i has h_i / 2 more successes and as many more failures
(Heinze and Schemper 2002). The climb takes Newton steps with the Hessian of those augmented data, which is positive
definite even where f is not convex. BFGS updates supply the curvature that comes from the change in h.

Everything here works on a batch of points, because on few rows fifty evaluations cost little more than one.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..core import links
from .row_sums import add_chunks

FULL_PRECISION = 1e-20  # Newton decrement, in squared standard errors
MAX_STEPS = 500
_LONGEST_STEP = 5.0  # root mean square change of the scores; beyond it the curvature says little
_NEGLIGIBLE_AUGMENTATION = 0.01  # parameters per unit of sum(w p (1 - p)); below it I serves as the Hessian
_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
_MAX_HALVINGS = 40
_FORGIVEN = 4  # halvings, for each step: a point whose steps all need many more is wandering in rounding error
_ROUNDING = 1e-14  # the relative noise of a sum over the rows
_DAMPING = 1e-13  # share of its diagonal that keeps a Hessian invertible in spite of rounding
_SECANT_PAIRS = 5
_SECANT_DECREMENT = 1.0  # a step longer than a standard error says little about the curvature at its end
_CLOSE_DECREMENT = 1e-9  # below it rounding can hide the gain in f, so steps are judged by the slope
_MAX_IDLE_TRIALS = 8  # that close and fail to halve the decrement, which is then rounding error


class Point(NamedTuple):
    """What is known at theta. In a batch, each field has one more axis in front."""

    theta: np.ndarray
    value: Any  # f(theta); infinite where the information is singular
    gradient: np.ndarray
    hessian: np.ndarray  # of the augmented data
    score_variance: np.ndarray  # z_i' inverse(I) z_i, for each row

    def take(self, index: Any) -> "Point":
        """Index a batch as NumPy would. None makes a batch of a single point."""
        return Point(*(np.asarray(field)[index] for field in self))


class Climb(NamedTuple):
    """Where each climb of a batch ended."""

    points: Point
    n_steps: np.ndarray
    decrement: np.ndarray


class PenalisedLikelihood:
    """f on a design `Z` whose columns are orthonormal under the rows' shares of the weight.

    So the norm of a change in theta is the root mean square change of the scores.
    """

    def __init__(self, Z: np.ndarray, y: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> None:
        self.Z = Z
        self.y = y
        self.weight = weight
        self.offset = offset
        self.n_evaluations = 0

    def scores(self, theta: np.ndarray) -> np.ndarray:
        return theta @ self.Z.T + self.offset

    def at(self, theta: np.ndarray) -> Point:
        """Evaluate one point."""
        return self.at_each(theta[None]).take(0)

    def at_each(self, thetas: np.ndarray, weights: np.ndarray | None = None) -> Point:
        """Evaluate a batch. `weights` gives each point row weights of its own."""
        n_points, size = thetas.shape
        self.n_evaluations += n_points
        weight = self.weight if weights is None else weights
        scores = self.scores(thetas)
        terms = links.LOGIT.terms(scores.ravel(), np.tile(self.y, n_points))
        loss, slope, variance = (values.reshape(n_points, -1) for values in terms)
        curvature = weight * variance
        information = self.grams(curvature)
        roots, half_log_det = _inverse_roots(information)
        score_variance = np.empty_like(scores)

        def gradient_of(rows: slice) -> np.ndarray:
            whitened = self.Z[rows] @ roots
            score_variance[:, rows] = np.einsum("bij,bij->bi", whitened, whitened)
            leverage = curvature[:, rows] * score_variance[:, rows]
            excess = np.tanh(scores[:, rows] / 2) / 2  # p - 1/2
            return (weight[..., rows] * slope[:, rows] + leverage * excess) @ self.Z[rows]

        gradient = add_chunks(len(self.Z), size, gradient_of)
        hessian = information
        if size > _NEGLIGIBLE_AUGMENTATION * curvature.sum(axis=1).min():
            hessian = information + self.grams(curvature * score_variance * variance)
        value = (weight * loss).sum(axis=1) - half_log_det
        is_finite = np.isfinite(value + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))
        return Point(thetas, np.where(is_finite, value, np.inf), gradient, hessian, score_variance)

    def grams(self, weights: np.ndarray) -> np.ndarray:
        """Return Z' diag(w) Z for each row w of `weights`.

        `row_sums.gram` rebuilds the design from X for one vector of either sign. Here the design is stored, there
        is a batch, and no weight is negative, which allows a symmetric product at half the cost.
        """

        def gram_of(rows: slice) -> np.ndarray:
            scaled = self.Z[rows] * np.sqrt(weights[:, rows, None])
            return scaled.swapaxes(1, 2) @ scaled

        return add_chunks(len(self.Z), self.Z.shape[1], gram_of)


def _inverse_roots(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return R with R R' the inverse of each matrix, and half its log-determinant: -inf if it is singular."""
    roots = np.zeros_like(matrices)
    for root, matrix in zip(roots, matrices, strict=True):  # NumPy's batched Cholesky fails all for one
        lower, failed = lapack.dpotrf(matrix, lower=1)
        if not failed:
            root[:] = lapack.dtrtri(lower, lower=1)[0].T
    return roots, -np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)


def solve(hessian: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return inverse(hessian) @ right, for one positive semidefinite matrix or a batch."""
    identity = np.eye(hessian.shape[-1])
    return np.linalg.solve(hessian + identity * (_DAMPING * hessian + np.finfo(float).tiny), right)


def longest_step(theta: np.ndarray) -> Any:
    """Return the longest safe step from theta. It grows with theta, as an outlier's score can be of any size."""
    return np.maximum(_LONGEST_STEP, np.linalg.norm(theta, axis=-1))


def _bfgs_update(hessian: np.ndarray, move: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Return Hessians that map each move to its change of gradient. A pair of zeros has no effect."""

    def outer_over_slope(vector: np.ndarray) -> np.ndarray:
        slope = (vector * move).sum(axis=1, keepdims=True)
        return vector[:, :, None] * (vector / np.where(slope > 0, slope, np.inf))[:, None, :]

    predicted = np.einsum("bij,bj->bi", hessian, move)
    return hessian + outer_over_slope(change) - outer_over_slope(predicted)


def climb(
    likelihood: PenalisedLikelihood,
    starts: Point,
    free: np.ndarray,
    precision: float,
    max_steps: int = MAX_STEPS,
    weights: np.ndarray | None = None,
) -> Climb:
    """Move each start along the orthonormal columns of `free`, until its Newton decrement is within `precision`.

    This is not the solvers' Newton loop, which follows one point of a convex loss and stops on a gap relative to its
    value. f is not convex and has no natural zero, and each point of a batch backtracks on its own.
    """
    points = Point(*(field.copy() for field in starts))
    n_points = len(points.value)
    n_steps = np.zeros(n_points, int)
    decrement = np.full(n_points, np.inf)
    length = np.ones(n_points)  # of the next trial, as a share of the Newton step
    n_halvings = np.zeros(n_points, int)
    least_decrement = decrement.copy()
    n_idle = np.zeros(n_points, int)
    pairs: deque[np.ndarray] = deque(maxlen=_SECANT_PAIRS)  # each holds the moves, then the changes of gradient
    active = np.flatnonzero(np.isfinite(points.value))
    while len(active):
        gradient = points.gradient[active] @ free
        hessian = free.T @ points.hessian[active] @ free
        for pair in pairs:
            hessian = _bfgs_update(hessian, *pair[:, active])
        step = -solve(hessian, gradient[:, :, None])[:, :, 0]
        decrement[active] = np.abs((step * gradient).sum(axis=1))
        goes_on = (decrement[active] > precision) & (n_steps[active] < max_steps)
        active = active[goes_on]
        step = step[goes_on]
        gradient = gradient[goes_on]
        if not len(active):
            break

        # One trial for each point. A rejected point comes round again with half the length.
        theta = points.theta[active]
        length[active] = np.minimum(length[active], longest_step(theta) / np.linalg.norm(step, axis=1))
        step *= length[active, None]
        trial = likelihood.at_each(theta + step @ free.T, None if weights is None else weights[active])
        new_gradient = trial.gradient @ free
        slope = (step * gradient).sum(axis=1)
        new_slope = (step * new_gradient).sum(axis=1)
        noise = _ROUNDING * (np.abs(points.value[active]) + len(free))
        accepted = trial.value <= points.value[active] + _SUFFICIENT_DECREASE * slope + noise
        is_close = decrement[active] < _CLOSE_DECREMENT
        accepted |= is_close & np.isfinite(trial.value) & (np.abs(new_slope) < -slope)
        for field, new in zip(points, trial, strict=True):
            field[active[accepted]] = new[accepted]
        n_steps[active] += accepted
        n_halvings[active] = np.where(accepted, np.maximum(n_halvings[active] - _FORGIVEN, 0), n_halvings[active] + 1)
        length[active] = np.where(accepted, 1.0, length[active] / 2)

        # Keep the pairs that leave the Hessian positive definite, and forget those that led to a rejected step.
        is_secant = accepted & (decrement[active] < _SECANT_DECREMENT) & (new_slope > slope)
        pairs.append(np.zeros((2, n_points, free.shape[1])))
        pairs[-1][0, active[is_secant]] = step[is_secant]
        pairs[-1][1, active[is_secant]] = (new_gradient - gradient)[is_secant]
        if not accepted.all():
            for pair in pairs:
                pair[:, active[~accepted]] = 0.0

        # Give up on points that rounding error has stopped.
        n_idle[active] += is_close & (decrement[active] > least_decrement[active] / 2)
        least_decrement = np.minimum(least_decrement, decrement)
        active = active[(n_idle[active] < _MAX_IDLE_TRIALS) & (n_halvings[active] < _MAX_HALVINGS)]
    return Climb(points, n_steps, decrement)
