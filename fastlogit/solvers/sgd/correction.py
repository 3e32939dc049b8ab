"""What follows the steps: the exact fit of the outliers, and the guard against ending worse than the empty model.

An outlier's loss is nearly a hinge, with a slope so steep that no gradient step can settle on its kink. So it gets
a proximal step. With T the coefficients that the other rows want, and h a diagonal model of
those rows' Hessian, the step solves

    minimise over W    sum_j h_j |W_j - T_j|^2 / 2  +  sum over outliers of weight_i * loss(x_i W + b, y_i)

by Newton's method with an exact line search, in the span of the outliers. A fit still has the other rows, so it
repeats the step from their gradient: the proximal gradient method. A stream takes one step from its iterate, and
checks it on the rows of the call.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from ...core.families import Family, RowTerms
from ...core.matrix import NO_OFFSET, Matrix, Sparse
from ...kernels.families import Targets
from ..linesearch import ROUNDING
from .rows import Rows, read_block
from .schedule import Schedule
from .state import Correction, Model, Outliers, Shrinking, State, look_up

_MAX_CURVATURE = 0.25  # of a row's loss
_TYPICAL_CURVATURE = 0.125
_UNSEEN_CURVATURE = 0.01  # times x^2, for a column that only outliers have
_NEGLIGIBLE_LOSS = 1e-3  # of all outliers together, in nats
_MAX_NEWTON_STEPS = 200  # from zero, an outlier of size M needs about log(M)
_SCORE_TOLERANCE = 1e-3  # Newton's method stops when no score moves by this share of 1 + |score|
_SHORT_STEP = 0.5  # of the line search
_MOST_IDLE_STEPS = 3  # short ones in a row that gain nothing
_MAX_PROXIMAL_STEPS = 30
_MIN_GAIN = 2e-5  # proximal gradient steps end when they change the objective by less than this share,
_PATIENCE = 2  # this many times in a row
_STEP_CUT = 4  # divides the length of one that fails
_LINE_SEARCH_STEPS = 100
_SHORTEST_STEP = 1e-30  # of a line search that starts from a model with outliers
_ROUNDING_UNITS = 2  # a score's rounding error is taken as this many times eps * sum |x_j w_j|
_NARROWEST_KINK = 1e-12  # of that sum: Newton's method cannot settle on a narrower one
_SHARES = np.linspace(0, 1, 9)  # of a stream's corrected model, at which its loss is compared
_SHRINKING_ROWS = 256  # about this many of the latest rows choose among them


class _Block(NamedTuple):
    """The outliers as a dense block of the columns that they use, less those columns' centre."""

    columns: np.ndarray
    centre: np.ndarray
    X: np.ndarray
    family: Family
    y: np.ndarray
    weight: np.ndarray


def _terms(rows: Rows | _Block, scores: np.ndarray) -> RowTerms:
    """Return the rows' loss and its slopes at `scores`. Here both are shaped (n_rows, n_outputs)."""
    terms = rows.family.row_terms(scores.T, Targets(rows.y, rows.weight, NO_OFFSET))
    return terms._replace(slopes=terms.slopes.T)


def _scores(matrix: Matrix, model: Model) -> np.ndarray:
    return matrix.scores(np.vstack(model)).T


def _penalty(coef: np.ndarray, schedule: Schedule) -> float:
    return float(schedule.l1 * np.abs(coef).sum() + 0.5 * schedule.l2 * np.vdot(coef, coef))


def _outlier_block(state: State, rows: Rows) -> _Block:
    is_densely_centred = len(state.centre) > len(state.centred_columns)
    if rows.matrix.is_sparse and not is_densely_centred:
        columns = np.union1d(rows.matrix.storage()[1].astype(np.int64), state.centred_columns)
    else:
        columns = np.arange(rows.matrix.shape[1])
    centre = state.centre_of(columns)
    X = read_block(rows.matrix, np.arange(len(rows.y)), columns) - centre
    return _Block(columns, centre, X, rows.family, rows.y, rows.full_weight())


def _remembered_block(state: State, outliers: Outliers, family: Family) -> _Block:
    """Each outlier counts as one row, whose other cells are at their columns' centres."""
    cells = outliers.cells.tocoo()
    columns, positions = np.unique(cells.col.astype(np.int64), return_inverse=True)
    X = np.zeros((len(outliers.y), len(columns)))
    np.add.at(X, (cells.row, positions), cells.data)
    return _Block(columns, state.centre_of(columns), X, family, outliers.y, np.ones(len(X)))


def _diagonal_hessian(
    state: State, features: np.ndarray, outliers: _Block, coef: np.ndarray, schedule: Schedule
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


def _newton_direction(outliers: _Block, scores: np.ndarray, spanned: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Solve (I + B.T @ B) @ direction = -gradient, where B.T @ B is the Hessian of the outliers' losses.

    `spanned` holds the outliers in an orthonormal basis of their span. Forming B.T @ B would round the identity away,
    so its factor comes from the QR decomposition of B stacked on I.
    """
    family = outliers.family
    p = family.probabilities(scores.T).T
    roots = np.sqrt(p * outliers.weight[:, None])
    # Row i's Hessian, weight * (diag(p) - p p'), is F.T @ F with F[a, k] = roots[a] * (delta_ak - p[k]).
    factors = roots[:, :, None] * (np.eye(family.n_classes) - p[:, None, :])
    factors = factors @ family.class_scores(np.eye(family.n_outputs))
    B = np.einsum("iak,ir->iark", factors, spanned).reshape(-1, gradient.size)
    B = B[np.abs(B).max(axis=1) > np.finfo(np.float32).eps]
    upper = np.linalg.qr(np.vstack([B, np.eye(gradient.size)]), mode="r")
    return -linalg.cho_solve((upper, False), gradient.ravel(), check_finite=False).reshape(gradient.shape)


def _best_length(
    rows: Rows | _Block, scores: np.ndarray, moves: np.ndarray, other_slope: Callable[[float], float]
) -> float:
    """Return the t in [0, 1] that minimises the rows' loss at scores + t * moves, plus a term with `other_slope`."""

    def derivative(t: float) -> float:
        return other_slope(t) + float(np.vdot(_terms(rows, scores + t * moves).slopes, moves))

    at_end = derivative(1.0)
    if at_end <= 0:
        return 1.0
    if not (derivative(0.0) < 0 < at_end):
        return 0.0
    return optimize.brentq(derivative, 0.0, 1.0, xtol=_SHORTEST_STEP, maxiter=_LINE_SEARCH_STEPS, disp=False)


def _linear(start: float, gain: float) -> Callable[[float], float]:
    return lambda t: float(start + t * gain)


def _common_shift(family: Family, coef: np.ndarray) -> np.ndarray:
    """Return, as a column, the part of each feature's coefficients that changes no probability."""
    return coef.mean(axis=1, keepdims=True) * family.is_shift_invariant


def _proximal_step(
    outliers: _Block, offsets: np.ndarray, h: np.ndarray, target: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Solve the problem at the top of this file, from `start` or from zero. `offsets` stands for b.

    `target` and `start` have no common shift, and nor has the result.
    """
    X = outliers.X
    is_free = np.isfinite(h)
    root = np.sqrt(np.where(is_free, h, 1.0))  # in units of 1 / root, the quadratic's Hessian is the identity
    basis, triangle = np.linalg.qr(X.T * is_free / root)

    def value(coef: np.ndarray) -> float:
        return 0.5 * np.square(root * (coef - target)).sum() + _terms(outliers, X @ coef + offsets).loss

    coef = best = min(start * is_free, np.zeros_like(start), key=value)
    n_idle_steps = 0
    for _ in range(_MAX_NEWTON_STEPS):
        scores = X @ coef + offsets
        residual = root * (coef - target) * is_free
        inside = basis.T @ residual
        gradient = inside + triangle @ _terms(outliers, scores).slopes
        step = basis @ _newton_direction(outliers, scores, triangle.T, gradient)
        if len(inside) < len(residual):
            step -= residual - basis @ inside  # outside the span only the quadratic counts
        step = (step - _common_shift(outliers.family, step)) * is_free  # that part is only rounding error
        moves = X @ (step / root)
        length = _best_length(outliers, scores, moves, _linear(np.vdot(residual, step), np.vdot(step, step)))
        if not length:
            break
        coef = coef + length * step / root
        if length > _SHORT_STEP:
            if (np.abs(moves) <= _SCORE_TOLERANCE * (1 + np.abs(scores))).all():
                break
            continue
        # Once a score's rounding error is wider than its kink, short steps would cross that to and fro for ever.
        n_idle_steps += 1
        if value(coef) < (1 - ROUNDING) * value(best):
            best = coef
            n_idle_steps = 0
        if n_idle_steps == _MOST_IDLE_STEPS:
            return min(best, coef, key=value)
    return coef


def _safe_step(
    outliers: _Block, offsets: np.ndarray, h: np.ndarray, target: np.ndarray, start: np.ndarray, eps: float
) -> np.ndarray:
    """Return the proximal step, with room enough that rounding cannot put an outlier on the wrong side of its kink.

    The room comes from widening the kink: t * loss(score / t) has the same slopes, and is least several t further out.
    """
    rounding = max(_ROUNDING_UNITS * eps, _NARROWEST_KINK) * np.abs(outliers.X)  # of a score, for each coefficient
    # A common shift, which an L1 penalty may want, is kept only where its rounding cannot swamp the margins.
    shift = _common_shift(outliers.family, target)
    target = target - shift
    shift *= rounding.max(axis=0)[:, None] * np.abs(shift) < _SCORE_TOLERANCE
    coef = _proximal_step(outliers, offsets, h, target, start - _common_shift(outliers.family, start))
    widths = (rounding @ np.maximum(np.abs(coef), np.abs(target))).max(axis=1, keepdims=True, initial=1.0)
    if widths.max() == 1:
        return coef + shift
    widened = outliers._replace(X=outliers.X / widths, weight=outliers.weight * widths[:, 0])
    moved = _proximal_step(widened, offsets / widths, h, target, coef)
    before, after = (_terms(outliers, outliers.X @ w + offsets).loss for w in (coef, moved))
    return shift + (moved if after <= before + _NEGLIGIBLE_LOSS else coef)


def _score_at_centre(state: State, model_of: Callable[[np.ndarray | None], Model]) -> np.ndarray:
    """Return the scores of a row that has the centre of every column."""
    coef, intercept = model_of(state.centred_columns if len(state.centred_columns) else np.arange(len(state.centre)))
    return intercept + state.centre @ coef


def _correct_iterate(state: State, outliers: _Block, schedule: Schedule, eps: float) -> Correction | None:
    """Return the proximal step from the iterate, or None if that fits the outliers already.

    `eps` is the precision in which the model will be stored.
    """
    target, intercept = state.iterate(outliers.columns)
    offsets = _score_at_centre(state, state.iterate)
    if _terms(outliers, outliers.X @ target + offsets).loss < _NEGLIGIBLE_LOSS:
        return None
    h = _diagonal_hessian(state, outliers.columns, outliers, target, schedule)
    start = state.model(outliers.columns).coef
    if state.correction and state.correction.shrinkage:
        start /= state.correction.shrinkage
    coef = _safe_step(outliers, offsets, h, target, start, eps)
    return Correction(outliers.columns, coef, intercept - outliers.centre @ (coef - target))


def correct_stream(state: State, ordinary: Rows, schedule: Schedule, eps: float) -> Correction | None:
    """Return what makes a stream's iterate fit its outliers too, or None if it does already.

    A diagonal h misses how columns correlate, so the step can cost more than the coefficients are worth. It is
    therefore shrunk towards the empty model, as far as that lowers the loss of the outliers and of the latest
    `ordinary` rows, whose sums go to `state.shrinking`. Shrinking leaves every outlier on its side of its kink.
    """
    if state.outliers is None:
        return None
    family = ordinary.family
    outliers = _remembered_block(state, state.outliers, family)
    step = _correct_iterate(state, outliers, schedule, eps)
    if step is None:
        return None
    sums = state.shrinking or Shrinking(np.zeros(len(_SHARES)), np.zeros(family.n_classes))
    if ordinary.full_weight().any():
        sums = state.shrinking = _add_shrinking(state, step, ordinary, sums, schedule)
    if not sums.class_totals.any():
        return step
    empty = empty_intercepts(family, sums.class_totals, schedule)
    slopes = sums.slopes * (state.mass / sums.class_totals.sum())
    moves = outliers.X @ step.coef + _score_at_centre(state, dataclasses.replace(state, correction=step).model) - empty
    share = _best_length(outliers, empty, moves, lambda t: float(np.interp(t, _SHARES, slopes)))
    return Correction(step.columns, share * step.coef, empty + share * (step.intercept - empty), share)


def _add_shrinking(state: State, step: Correction, rows: Rows, sums: Shrinking, schedule: Schedule) -> Shrinking:
    """Return the decayed `sums` plus those of the last of `rows`, with the iterate's probabilities as their labels."""
    rows = rows.take(np.flatnonzero(rows.full_weight())[-_SHRINKING_ROWS:])
    family = rows.family
    weight = rows.full_weight()
    decay = 1 - len(weight) / _SHRINKING_ROWS
    wanted = family.probabilities(_few_scores(rows.matrix, state.iterate).T)
    totals = decay * sums.class_totals + wanted @ weight
    empty = empty_intercepts(family, totals, schedule)[:, None]
    moves = _few_scores(rows.matrix, dataclasses.replace(state, correction=step).model).T - empty
    weighted_moves = weight * family.class_scores(moves)
    slopes = [np.vdot(family.probabilities(empty + share * moves) - wanted, weighted_moves) for share in _SHARES]
    return Shrinking(decay * sums.slopes + slopes, totals)


def _few_scores(matrix: Matrix, model_of: Callable[[np.ndarray | None], Model]) -> np.ndarray:
    """Return the scores of a few rows, from only the coefficients that they read."""
    if isinstance(matrix, Sparse) and matrix.n_entries:
        narrow, used = matrix.renumbered()
        return _scores(narrow, model_of(used))
    return _scores(matrix, model_of(None))


def correct_fit(state: State, outlying: Rows, ordinary: Rows, schedule: Schedule, eps: float) -> Correction | None:
    """Return what makes the iterate fit the outliers too, by proximal gradient steps, or None if it does already.

    Step lengths are Barzilai and Borwein's, cut on failure. Points hold the intercepts of centred rows.
    """
    outliers = _outlier_block(state, outlying)
    first = _correct_iterate(state, outliers, schedule, eps)
    if first is None:
        return None
    used = outliers.columns
    features = np.arange(len(state.table))
    centre = state.centre_of(features)
    coef = state.iterate().coef
    h = _diagonal_hessian(state, features, outliers, coef, schedule)
    intercept_h = _MAX_CURVATURE * ordinary.full_weight().sum() if schedule.fit_intercept else math.inf

    def evaluate(point: Model) -> tuple[float, Model]:
        """Return the summed objective and its gradient, which in the coefficients leaves out the outliers."""
        scores = _scores(ordinary.matrix, Model(point.coef, point.intercept - centre @ point.coef))
        terms = _terms(ordinary, scores)
        outlier_terms = _terms(outliers, outliers.X @ point.coef[used] + point.intercept)
        value = terms.loss + outlier_terms.loss
        sums = ordinary.matrix.weighted_sums(np.ascontiguousarray(terms.slopes.T))
        gradient = sums[:-1] - np.outer(centre, sums[-1])
        gradient += state.mass * (schedule.l2 * point.coef + schedule.l1 * np.sign(point.coef))
        intercept_gradient = sums[-1] + outlier_terms.slopes.sum(axis=0)
        return value + state.mass * _penalty(point.coef, schedule), Model(gradient, intercept_gradient)

    coef[used] = first.coef
    point = Model(coef, first.intercept + centre @ coef)
    value, gradient = evaluate(point)
    length = 1.0
    n_small_gains = 0
    for _ in range(_MAX_PROXIMAL_STEPS):
        intercept = point.intercept - min(length, 1.0) * gradient.intercept / intercept_h
        coef = point.coef - length * gradient.coef / h
        coef[used] = _safe_step(outliers, intercept, h[used] / length, coef[used], point.coef[used], eps)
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
    return Correction(features, point.coef, point.intercept - centre @ point.coef)


def objective(model: Model, rows: Rows, schedule: Schedule) -> float:
    """Return the mean loss plus the penalty."""
    return _terms(rows, _scores(rows.matrix, model)).loss / rows.mass + _penalty(model.coef, schedule)


def best_between(empty: Model, model: Model, rows: Rows, schedule: Schedule) -> Model:
    """Return the model of least objective on the segment from `empty`, whose coefficients are zero, to `model`."""
    moves = _scores(rows.matrix, model) - empty.intercept
    l1_slope = rows.mass * schedule.l1 * float(np.abs(model.coef).sum())
    l2_curvature = rows.mass * schedule.l2 * float(np.vdot(model.coef, model.coef))
    share = _best_length(rows, empty.intercept, moves, _linear(l1_slope, l2_curvature))
    return Model(share * model.coef, empty.intercept + share * (model.intercept - empty.intercept))


def empty_intercepts(family: Family, totals: np.ndarray, schedule: Schedule) -> np.ndarray:
    """Return the intercepts of the empty model, given the classes' total weights."""
    return family.null_intercepts(totals) * schedule.fit_intercept


def constant_loss(family: Family, intercept: np.ndarray, totals: np.ndarray) -> float:
    """Return the summed loss of a model with intercepts alone, given the classes' total weights."""
    targets = Targets(np.arange(len(totals), dtype=np.int32), totals.astype(np.float64), NO_OFFSET)
    return family.row_terms(intercept[:, None].repeat(len(totals), axis=1), targets).loss
