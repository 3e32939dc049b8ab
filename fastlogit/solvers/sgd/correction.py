"""What follows the steps: the exact fit of the outliers, and the guard against ending worse than the empty model.

An outlier's loss is nearly a hinge, with a slope so steep that no gradient step can settle on its kink. So it gets
a proximal step (Parikh and Boyd 2014). With T the coefficients that the other rows want, and h a diagonal model of
those rows' Hessian, the step solves

    minimise over W    sum_j h_j |W_j - T_j|^2 / 2  +  sum over outliers of weight_i * loss(x_i W + b, y_i)

by Newton's method with an exact line search, in the span of the outliers. A stream takes one such step from its
iterate. A fit still has the other rows, so it repeats the step from their gradient: the proximal gradient method.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from ...core.matrix import Matrix, Sparse
from .rows import Rows, read_block, stored_entries
from .schedule import Schedule
from .state import Correction, Model, State

_TYPICAL_CURVATURE = 0.125  # of a row's loss; 0.25 is the most
_UNSEEN_CURVATURE = 0.01  # times x^2, for a column that only outliers have
_NEGLIGIBLE_LOSS = 1e-3  # of all outliers together, in nats
_MAX_NEWTON_STEPS = 200  # from zero, an outlier of size M needs about log(M)
_SCORE_TOLERANCE = 1e-3  # Newton's method stops when no score moves by this share of 1 + |score|
_MAX_PROXIMAL_STEPS = 30
_MIN_GAIN = 2e-5  # the share of the objective that a proximal gradient step must gain for another to follow
_LINE_SEARCH_STEPS = 100
_SHORTEST_STEP = 1e-30  # of a line search that starts from a model with outliers
_ROUNDING_UNITS = 2  # a score's rounding error is taken as this many times eps * sum |x_j w_j|


class _Outliers(NamedTuple):
    """The outliers as a dense block of the columns that they use, less those columns' centre."""

    columns: np.ndarray
    centre: np.ndarray
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray


def _all_classes(scores: np.ndarray) -> np.ndarray:
    """Return a column of scores for each class: a binary model is a softmax whose first score is zero."""
    return scores if scores.shape[1] > 1 else np.hstack([np.zeros_like(scores), scores])


def _loss(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    if scores.shape[1] == 1:
        return float(weight @ np.logaddexp(0, np.where(y, -scores[:, 0], scores[:, 0])))
    return float(-weight @ special.log_softmax(scores, axis=1)[np.arange(len(y)), y])


def _probabilities(scores: np.ndarray) -> np.ndarray:
    scores = _all_classes(scores)
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _slopes(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the weighted derivatives of the rows' losses in their scores, exact for confident rows too."""
    slopes = _probabilities(scores)
    own = (np.arange(len(y)), y)
    slopes[own] = 0.0
    slopes[own] = -slopes.sum(axis=1)
    return weight[:, None] * slopes[:, -scores.shape[1] :]


def _scores(matrix: Matrix, model: Model) -> np.ndarray:
    return matrix.scores(np.vstack(model)).T


def _penalty(coef: np.ndarray, schedule: Schedule) -> float:
    return float(schedule.l1 * np.abs(coef).sum() + 0.5 * schedule.l2 * np.vdot(coef, coef))


def _outlier_block(state: State, rows: Rows) -> _Outliers:
    is_densely_centred = len(state.centre) > len(state.centred_columns)
    if isinstance(rows.matrix, Sparse) and not is_densely_centred:
        columns = np.union1d(stored_entries(rows.matrix)[1].astype(np.int64), state.centred_columns)
    else:
        columns = np.arange(rows.matrix.shape[1])
    centre = state.centre_of(columns)
    X = read_block(rows.matrix, np.arange(len(rows.y)), columns) - centre
    return _Outliers(columns, centre, X, rows.y, rows.full_weight())


def _diagonal_hessian(state: State, outliers: _Outliers, coef: np.ndarray, schedule: Schedule) -> np.ndarray:
    """Return h as a column. By the Cauchy-Schwarz inequality, sum x^2 <= sqrt(mass) * scale."""
    scales = state.scales[outliers.columns].astype(np.float64)
    unseen = _UNSEEN_CURVATURE * np.square(outliers.X).max(axis=0)
    h = np.where(scales > 0, _TYPICAL_CURVATURE * math.sqrt(state.mass) * scales, unseen) + state.mass * schedule.l2
    h = np.where(h > 0, h, 1.0)
    if schedule.l1:
        # |w| <= (w^2 / |w0| + |w0|) / 2, so the L1 penalty is curvature too. It keeps a zero feature at zero.
        h += state.mass * schedule.l1 / np.abs(coef).max(axis=1)
    return h[:, None]


def _newton_direction(outliers: _Outliers, scores: np.ndarray, spanned: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Solve (I + B.T @ B) @ direction = -gradient, where B.T @ B is the Hessian of the outliers' losses.

    `spanned` holds the outliers in an orthonormal basis of their span. Forming B.T @ B would round the identity away,
    so its factor comes from the QR decomposition of B stacked on I.
    """
    p = _probabilities(scores)
    roots = np.sqrt(p * outliers.weight[:, None])
    # Row i's Hessian, weight * (diag(p) - p p'), is F.T @ F with F[a, k] = roots[a] * (delta_ak - p[k]).
    factors = (roots[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :]))[:, :, -scores.shape[1] :]
    B = np.einsum("iak,ir->iark", factors, spanned).reshape(-1, gradient.size)
    B = B[np.abs(B).max(axis=1) > np.finfo(np.float32).eps]
    upper = np.linalg.qr(np.vstack([B, np.eye(gradient.size)]), mode="r")
    return -linalg.cho_solve((upper, False), gradient.ravel(), check_finite=False).reshape(gradient.shape)


def _step_length(derivative: Callable[[float], float]) -> float:
    """Return the minimiser in [0, 1] of a convex function, given its derivative."""
    if derivative(1.0) <= 0:
        return 1.0
    if not (derivative(0.0) < 0 < derivative(1.0)):
        return 0.0
    return optimize.brentq(derivative, 0.0, 1.0, xtol=_SHORTEST_STEP, maxiter=_LINE_SEARCH_STEPS, disp=False)


def _proximal_step(
    outliers: _Outliers, offsets: np.ndarray, h: np.ndarray, target: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Solve the problem at the top of this file, from `start` or from zero. `offsets` stands for b."""
    X, y, weight = outliers.X, outliers.y, outliers.weight
    is_free = np.isfinite(h)
    root = np.sqrt(np.where(is_free, h, 1.0))  # in units of 1 / root, the quadratic's Hessian is the identity
    basis, triangle = np.linalg.qr(X.T * is_free / root)

    def value(coef: np.ndarray) -> float:
        return 0.5 * np.square(root * (coef - target)).sum() + _loss(X @ coef + offsets, y, weight)

    coef = min(start * is_free, np.zeros_like(start), key=value)
    for _ in range(_MAX_NEWTON_STEPS):
        scores = X @ coef + offsets
        residual = root * (coef - target) * is_free
        inside = basis.T @ residual
        gradient = inside + triangle @ _slopes(scores, y, weight)
        step = basis @ _newton_direction(outliers, scores, triangle.T, gradient)
        if len(inside) < len(residual):
            step -= residual - basis @ inside  # outside the span only the quadratic counts
        step *= is_free
        moves = X @ (step / root)

        def derivative(t: float, at: tuple[np.ndarray, ...] = (scores, moves, residual, step)) -> float:
            scores, moves, residual, step = at
            return float(np.vdot(residual + t * step, step) + np.vdot(_slopes(scores + t * moves, y, weight), moves))

        length = _step_length(derivative)
        if not length:
            break
        coef = coef + length * step / root
        if length > 0.5 and (np.abs(moves) <= _SCORE_TOLERANCE * (1 + np.abs(scores))).all():
            break
    return coef


def _clear_of_rounding(outliers: _Outliers, current: Model, h: np.ndarray, eps: float) -> np.ndarray:
    """Return the coefficients moved so that rounding cannot put an outlier on the wrong side of its kink.

    `current.intercept` is that of centred rows.
    """
    coef = current.coef
    errors = _ROUNDING_UNITS * eps * (np.abs(outliers.X) @ np.abs(coef)).max(axis=1, keepdims=True)
    if errors.max() < 1:
        return coef
    is_own = outliers.y[:, None] == np.arange(coef.shape[1])
    signs = 2.0 * outliers.y[:, None] - 1 if coef.shape[1] == 1 else is_own
    moved = _proximal_step(outliers, current.intercept - errors * signs, h, coef, coef)
    before, after = (_loss(outliers.X @ w + current.intercept, outliers.y, outliers.weight) for w in (coef, moved))
    return moved if after <= before + _NEGLIGIBLE_LOSS else coef


def correct_stream(state: State, rows: Rows, schedule: Schedule, eps: float) -> Correction | None:
    """Return what makes the iterate fit the outlying `rows`, or None if it does already.

    `eps` is the precision in which the model will be stored.
    """
    outliers = _outlier_block(state, rows)
    target, intercept = state.iterate(outliers.columns)
    offsets = intercept + outliers.centre @ target
    if _loss(outliers.X @ target + offsets, outliers.y, outliers.weight) < _NEGLIGIBLE_LOSS:
        return None
    h = _diagonal_hessian(state, outliers, target, schedule)
    coef = _proximal_step(outliers, offsets, h, target, state.model(outliers.columns).coef)
    coef = _clear_of_rounding(outliers, Model(coef, offsets), h, eps)
    return Correction(outliers.columns, coef, offsets - outliers.centre @ coef)


def correct_fit(state: State, outlying: Rows, ordinary: Rows, schedule: Schedule, eps: float) -> Correction | None:
    """Improve on `correct_stream` by proximal gradient steps, which see how the ordinary rows' columns correlate.

    The intercepts and the outliers' columns move. Step lengths are Barzilai and Borwein's (1988), cut on failure.
    """
    first = correct_stream(state, outlying, schedule, eps)
    if first is None:
        return None
    outliers = _outlier_block(state, outlying)
    columns = outliers.columns
    weight = ordinary.full_weight()
    full_coef = state.iterate().coef
    h = _diagonal_hessian(state, outliers, full_coef[columns], schedule)
    intercept_h = 2 * _TYPICAL_CURVATURE * weight.sum() if schedule.fit_intercept else math.inf

    def evaluate(point: Model) -> tuple[float, Model]:
        """Return the objective, and the gradient of all of it but the outliers' losses in the coefficients."""
        full_coef[columns] = point.coef
        scores = _scores(ordinary.matrix, Model(full_coef, point.intercept - outliers.centre @ point.coef))
        outlier_scores = outliers.X @ point.coef + point.intercept
        value = _loss(scores, ordinary.y, weight) + _loss(outlier_scores, outliers.y, outliers.weight)
        sums = ordinary.matrix.weighted_sums(np.ascontiguousarray(_slopes(scores, ordinary.y, weight).T))
        gradient = sums[columns] - np.outer(outliers.centre, sums[-1])
        gradient += state.mass * (schedule.l2 * point.coef + schedule.l1 * np.sign(point.coef))
        intercept_gradient = sums[-1] + _slopes(outlier_scores, outliers.y, outliers.weight).sum(axis=0)
        return value + state.mass * _penalty(point.coef, schedule), Model(gradient, intercept_gradient)

    point = Model(first.coef, first.intercept + outliers.centre @ first.coef)
    value, gradient = evaluate(point)
    length = 1.0
    n_small_gains = 0
    for _ in range(_MAX_PROXIMAL_STEPS):
        intercept = point.intercept - min(length, 1.0) * gradient.intercept / intercept_h
        target = point.coef - length * gradient.coef / h
        trial = Model(_proximal_step(outliers, intercept, h / length, target, point.coef), intercept)
        trial_value, trial_gradient = evaluate(trial)
        n_small_gains = n_small_gains + 1 if abs(value - trial_value) < _MIN_GAIN * value else 0
        if trial_value < value:
            move = trial.coef - point.coef
            curvature = np.vdot(move, trial_gradient.coef - gradient.coef)
            if curvature > 0:
                length = float(np.vdot(move, np.where(move, h * move, 0.0)) / curvature)
            point, value, gradient = trial, trial_value, trial_gradient
        else:
            length /= 4
        if n_small_gains == 2:
            break
    coef = _clear_of_rounding(outliers, point, h, eps)
    return Correction(columns, coef, point.intercept - outliers.centre @ coef)


def objective(model: Model, rows: Rows, schedule: Schedule) -> float:
    """Return the mean loss plus the penalty."""
    return _loss(_scores(rows.matrix, model), rows.y, rows.full_weight()) / rows.mass + _penalty(model.coef, schedule)


def best_between(empty: Model, model: Model, rows: Rows, schedule: Schedule) -> Model:
    """Return the model of least objective on the segment from `empty`, whose coefficients are zero, to `model`."""
    weight = rows.full_weight() / rows.mass
    moves = _scores(rows.matrix, model) - empty.intercept
    l1_slope = schedule.l1 * np.abs(model.coef).sum()
    l2_curvature = schedule.l2 * np.vdot(model.coef, model.coef)

    def derivative(t: float) -> float:
        loss_slope = np.vdot(_slopes(empty.intercept + t * moves, rows.y, weight), moves)
        return float(loss_slope + l1_slope + t * l2_curvature)

    share = _step_length(derivative)
    return Model(share * model.coef, empty.intercept + share * (model.intercept - empty.intercept))


def constant_loss(intercept: np.ndarray, totals: np.ndarray) -> float:
    """Return the summed loss of a model with intercepts alone, given the classes' total weights."""
    return _loss(np.tile(intercept, (len(totals), 1)), np.arange(len(totals)), totals)
