"""What follows the steps: the exact fit of the outliers, and the guard against ending worse than the empty model.

An outlier's loss is nearly a hinge, with a slope so steep that no gradient step can settle on its kink. So it gets
a proximal step. With T the coefficients that the other rows want, and h a diagonal model of
those rows' Hessian, the step solves

    minimise over W    sum_j h_j |W_j - T_j|^2 / 2  +  sum over outliers of weight_i * loss(x_i W + b, y_i)

by Newton's method with an exact line search, in the span of the outliers. A fit still has the other rows, so it
repeats the step from their gradient: the proximal gradient method. A stream takes one step from its iterate, and
checks it on a few recent rows.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from ...core.matrix import Matrix, Sparse
from .rows import Rows, read_block, stored_entries
from .schedule import Schedule
from .state import Correction, Model, State, look_up

MIN_SHARE = 1e-9  # of a class with no weight, so that its intercept is finite
_MAX_CURVATURE = 0.25  # of a row's loss
_TYPICAL_CURVATURE = 0.125
_UNSEEN_CURVATURE = 0.01  # times x^2, for a column that only outliers have
_NEGLIGIBLE_LOSS = 1e-3  # of all outliers together, in nats
_MAX_NEWTON_STEPS = 200  # from zero, an outlier of size M needs about log(M)
_SCORE_TOLERANCE = 1e-3  # Newton's method stops when no score moves by this share of 1 + |score|
_MAX_PROXIMAL_STEPS = 30
_MIN_GAIN = 2e-5  # proximal gradient steps end when they change the objective by less than this share,
_PATIENCE = 2  # this many times in a row
_STEP_CUT = 4  # divides the length of one that fails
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


def null_intercepts(shares: np.ndarray) -> np.ndarray:
    """Return the intercepts of the empty model, given the classes' positive shares."""
    logs = np.log(shares)
    return logs[1:] - logs[0] if len(logs) == 2 else logs - logs.mean()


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


def _diagonal_hessian(
    state: State, features: np.ndarray, outliers: _Outliers, coef: np.ndarray, schedule: Schedule
) -> np.ndarray:
    """Return h for `features`, as a column. By the Cauchy-Schwarz inequality, sum x^2 <= sqrt(mass) * scale."""
    scales = state.scales[features].astype(np.float64)
    unseen = _UNSEEN_CURVATURE * look_up(outliers.columns, np.square(outliers.X).max(axis=0), features, 0.0)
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


def _best_length(
    rows: Rows | _Outliers, scores: np.ndarray, moves: np.ndarray, slope: float, curvature: float
) -> float:
    """Return the t in [0, 1] that minimises the rows' loss at scores + t * moves, plus a quadratic in t."""
    weight = rows.weight if len(rows.weight) else np.ones(len(rows.y))
    return _step_length(
        lambda t: slope + t * curvature + float(np.vdot(_slopes(scores + t * moves, rows.y, weight), moves))
    )


def _proximal_step(
    outliers: _Outliers, offsets: np.ndarray, h: np.ndarray, target: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Solve the problem at the top of this file, from `start` or from zero. `offsets` stands for b."""
    X = outliers.X
    y = outliers.y
    weight = outliers.weight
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
        length = _best_length(outliers, scores, moves, float(np.vdot(residual, step)), float(np.vdot(step, step)))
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


def _correct_iterate(state: State, rows: Rows, schedule: Schedule, eps: float) -> Correction | None:
    """Return the proximal step from the iterate, or None if that fits the outlying `rows` already.

    `eps` is the precision in which the model will be stored.
    """
    outliers = _outlier_block(state, rows)
    target, intercept = state.iterate(outliers.columns)
    offsets = intercept + outliers.centre @ target
    if _loss(outliers.X @ target + offsets, outliers.y, outliers.weight) < _NEGLIGIBLE_LOSS:
        return None
    h = _diagonal_hessian(state, outliers.columns, outliers, target, schedule)
    start = state.model(outliers.columns).coef
    if state.correction and state.correction.shrinkage:
        start /= state.correction.shrinkage
    coef = _proximal_step(outliers, offsets, h, target, start)
    coef = _clear_of_rounding(outliers, Model(coef, offsets), h, eps)
    return Correction(outliers.columns, coef, offsets - outliers.centre @ coef)


def correct_stream(state: State, outlying: Rows, schedule: Schedule, eps: float) -> Correction | None:
    """Return what makes a stream's iterate fit the outliers too, or None if it does already.

    A diagonal h misses how columns correlate, so the step can cost more than the coefficients are worth. It is
    therefore shrunk towards the empty model, as far as that brings its probabilities on the state's sample of ordinary
    rows nearer to the iterate's. Shrinking leaves every outlier on its side of its kink.
    """
    step = _correct_iterate(state, outlying, schedule, eps)
    if step is None or state.sample is None:
        return step
    corrected = dataclasses.replace(state, correction=step)
    weight = state.sample.full_weight() * (state.mass / state.sample.mass)
    wanted = _probabilities(_few_scores(state.sample.matrix, state.iterate))
    empty = np.zeros(state.n_outputs)
    if schedule.fit_intercept:
        empty = null_intercepts(weight @ wanted / weight.sum() + MIN_SHARE)
    moves = _few_scores(state.sample.matrix, corrected.model) - empty
    outlier_moves = _few_scores(outlying.matrix, corrected.model) - empty

    def derivative(t: float) -> float:
        slopes = weight[:, None] * (_probabilities(empty + t * moves) - wanted)[:, -state.n_outputs :]
        outlier_slopes = _slopes(empty + t * outlier_moves, outlying.y, outlying.full_weight())
        return float(np.vdot(slopes, moves) + np.vdot(outlier_slopes, outlier_moves))

    share = _step_length(derivative)
    return Correction(step.columns, share * step.coef, empty + share * (step.intercept - empty), share)


def _few_scores(matrix: Matrix, model_of: Callable[[np.ndarray | None], Model]) -> np.ndarray:
    """Return the scores of a few rows, from only the coefficients that they read."""
    if isinstance(matrix, Sparse):
        narrow, used = matrix.renumbered()
        return _scores(narrow, model_of(used))
    return _scores(matrix, model_of(None))


def correct_fit(state: State, outlying: Rows, ordinary: Rows, schedule: Schedule, eps: float) -> Correction | None:
    """Return what makes the iterate fit the outliers too, by proximal gradient steps, or None if it does already.

    Step lengths are Barzilai and Borwein's, cut on failure. Points hold the intercepts of centred rows.
    """
    first = _correct_iterate(state, outlying, schedule, eps)
    if first is None:
        return None
    outliers = _outlier_block(state, outlying)
    used = outliers.columns
    features = np.arange(len(state.table))
    centre = state.centre_of(features)
    weight = ordinary.full_weight()
    coef = state.iterate().coef
    h = _diagonal_hessian(state, features, outliers, coef, schedule)
    intercept_h = _MAX_CURVATURE * weight.sum() if schedule.fit_intercept else math.inf

    def evaluate(point: Model) -> tuple[float, Model]:
        """Return the summed objective and its gradient, which in the coefficients leaves out the outliers."""
        scores = _scores(ordinary.matrix, Model(point.coef, point.intercept - centre @ point.coef))
        outlier_scores = outliers.X @ point.coef[used] + point.intercept
        value = _loss(scores, ordinary.y, weight) + _loss(outlier_scores, outliers.y, outliers.weight)
        sums = ordinary.matrix.weighted_sums(np.ascontiguousarray(_slopes(scores, ordinary.y, weight).T))
        gradient = sums[:-1] - np.outer(centre, sums[-1])
        gradient += state.mass * (schedule.l2 * point.coef + schedule.l1 * np.sign(point.coef))
        intercept_gradient = sums[-1] + _slopes(outlier_scores, outliers.y, outliers.weight).sum(axis=0)
        return value + state.mass * _penalty(point.coef, schedule), Model(gradient, intercept_gradient)

    coef[used] = first.coef
    point = Model(coef, first.intercept + centre @ coef)
    value, gradient = evaluate(point)
    length = 1.0
    n_small_gains = 0
    for _ in range(_MAX_PROXIMAL_STEPS):
        intercept = point.intercept - min(length, 1.0) * gradient.intercept / intercept_h
        coef = point.coef - length * gradient.coef / h
        coef[used] = _proximal_step(outliers, intercept, h[used] / length, coef[used], point.coef[used])
        trial_value, trial_gradient = evaluate(Model(coef, intercept))
        n_small_gains = n_small_gains + 1 if abs(value - trial_value) < _MIN_GAIN * value else 0
        if trial_value < value:
            move = coef - point.coef
            curvature = np.vdot(move, trial_gradient.coef - gradient.coef)
            if curvature > 0:
                length = float(np.vdot(move, np.where(move, h * move, 0.0)) / curvature)
            point = Model(coef, intercept)
            value = trial_value
            gradient = trial_gradient
        else:
            length /= _STEP_CUT
        if n_small_gains == _PATIENCE:
            break
    point.coef[used] = _clear_of_rounding(outliers, Model(point.coef[used], point.intercept), h[used], eps)
    return Correction(features, point.coef, point.intercept - centre @ point.coef)


def objective(model: Model, rows: Rows, schedule: Schedule) -> float:
    """Return the mean loss plus the penalty."""
    return _loss(_scores(rows.matrix, model), rows.y, rows.full_weight()) / rows.mass + _penalty(model.coef, schedule)


def best_between(empty: Model, model: Model, rows: Rows, schedule: Schedule) -> Model:
    """Return the model of least objective on the segment from `empty`, whose coefficients are zero, to `model`."""
    moves = _scores(rows.matrix, model) - empty.intercept
    l1_slope = rows.mass * schedule.l1 * float(np.abs(model.coef).sum())
    l2_curvature = rows.mass * schedule.l2 * float(np.vdot(model.coef, model.coef))
    share = _best_length(rows, empty.intercept, moves, l1_slope, l2_curvature)
    return Model(share * model.coef, empty.intercept + share * (model.intercept - empty.intercept))


def constant_loss(intercept: np.ndarray, totals: np.ndarray) -> float:
    """Return the summed loss of a model with intercepts alone, given the classes' total weights."""
    return _loss(np.tile(intercept, (len(totals), 1)), np.arange(len(totals)), totals)
