"""The one place that decides that a fit is done. Every route only brings it a point, and some evidence.

It makes its own float64 pass over all the rows. A fit is done when its objective is within the tolerance of the
optimum, and the rows' probabilities have settled. There are two kinds of evidence.

**A dual point** gives a true bound on the gap, if every feature is penalised; see kernels/gaps.py. The probabilities
have settled if they are near the dual point's.

**A Newton step** d. The pass multiplies it by the exact Hessian H, which gives the gradient after the step to first
order, r = g + H d. The gap there is at most sum(r^2 / (2 * l2)) under an L2 penalty, and is otherwise estimated from
the method's approximate Hessian. Either rests on the rows keeping their curvature. An outlier need not: it can supply
nearly all of a column's curvature, and so make every step look tiny, while it loses that curvature as soon as it
moves. So the pass also finds the rows that the step moves far, and those that have lost their curvature since the
approximate Hessian was taken. If such rows carry a column, the step proves nothing.

A small fit's pass is in the same compiled call as its solve; see kernels/small.py. `is_done` judges its numbers.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ..backends.base import FADED_RATIO, StepQuestion
from ..kernels.floats import TINY
from . import duality
from .problem import Models, Point, Problem, centre_gradient, uncentre_step
from .steps import Approximation, Step

# The last step may change a probability by this much. It is taken, so a fraction of that remains.
_SHIFT_LIMIT = 0.01
_SHIFT_PER_ROOT_GAP = 10.0  # a looser tolerance loosens the limit too
_CARRIED_SHARE = 0.25  # rows that supply more of a column's unshared curvature carry that column
# The ridge bound takes only the column centres from the approximation. They survive the loss of this many times the
# penalty's curvature.
_BOUND_SLACK = 100.0

# A column's centre times its coefficient is this large only if the intercept cancels it.
_CANCELLING_SCORE = 1e6
_LARGE_CENTRE = 100.0
_FAR_SCORE = 1e4  # between two classes, on a typical entry of a column
_KEPT_GAP = 0.01  # of that: classes so far apart are still wholly separated
_HIDDEN_SHARE = 0.1  # of the target

# The gap that the quadratic model's error may leave, as a share of the step's decrease. The rows that move far add
# to it; see StepEffect.
_LOGIT_MODEL_ERROR = 0.03  # a change m of a score changes its curvature by a factor of at most exp(m)
_MODEL_ERROR = 0.25
_FISHER_MODEL_ERROR = 3.0  # the expected curvature of a loss that is not convex is no Hessian

# "far": the gap is too large. "shifting": probabilities still change. "stale": the approximate Hessian is out of date.
# "fading": rows that carry a column lose their curvature in the step.
Finding = Literal["done", "far", "shifting", "stale", "fading"]


class Verdict(NamedTuple):
    finding: Finding
    coef: np.ndarray  # the point that was judged
    value: float
    gap: float  # absolute
    is_bound: bool  # whether the gap is a bound, and not an estimate
    is_shifting: bool  # whether a probability still changes, whatever else was found


def shift_limit(relative_gap: float) -> float:
    return max(_SHIFT_LIMIT, _SHIFT_PER_ROOT_GAP * math.sqrt(relative_gap))


def _model_error(problem: Problem) -> float:
    if problem.family.is_canonical:
        return _LOGIT_MODEL_ERROR
    return _MODEL_ERROR if problem.family.link.is_convex else _FISHER_MODEL_ERROR


def is_promising(problem: Problem, step: Step, target: float) -> bool:
    """Return whether a step is worth the pass that `examine_step` takes."""
    return step.approximation is not None and _model_error(problem) * abs(step.decrease) + step.leftover <= target


def ridge_bound(problem: Problem, slopes: np.ndarray, diagonal: np.ndarray) -> float:
    """Return the most that the objective can fall from a point with these steepest slopes, given the L2 term alone.

    The columns must be centred at their curvature-weighted means, which decouples the intercepts.
    """
    penalty = problem.penalty
    if not penalty.convexity:
        return math.inf
    features = slopes[:-1]
    intercepts = float(np.sum(slopes[-1] ** 2 / np.maximum(diagonal[-1], TINY), dtype=np.float64))
    return 0.5 * float(np.vdot(features, features)) / penalty.convexity + intercepts


def _has_rows(diagonal: np.ndarray | float) -> bool:
    """Return whether a diagonal of a StepEffect is that of any rows."""
    return np.ndim(diagonal) > 0


def _is_carried(diagonal: np.ndarray | float, approximation: Approximation, problem: Problem, slack: Any = 0.0) -> bool:
    """Return whether some rows supply much of a free coefficient's unshared curvature, by more than `slack`.

    `diagonal` is that of those rows' own Hessian.
    """
    if not _has_rows(diagonal):
        return False
    if problem.free is not None:
        diagonal = diagonal * problem.free
    return not np.all(diagonal <= _CARRIED_SHARE * approximation.unshared() + slack)


def examine_step(problem: Problem, point: Point, step: Step, target: float) -> Verdict:
    """Judge the point that `step` leads to. `target` is the absolute gap allowed."""
    penalty = problem.penalty
    approximation = step.approximation
    assert approximation is not None
    direction = step.direction
    question = StepQuestion(direction, shift_limit(target / point.value), approximation.centre, approximation.origin)
    effect = point.curvature.effect_of(question)

    coef = penalty.confine(point.coef + direction)
    hessian_product = effect.product
    hessian_product += penalty.l2 * direction
    if problem.free is not None:
        hessian_product *= problem.free
    decrease = -float(np.vdot(direction, point.gradient + 0.5 * hessian_product)) - penalty.l1_change(point.coef, coef)
    residual = np.add(hessian_product, point.gradient, out=hessian_product)  # the gradient after the step
    if _has_rows(effect.fading_diagonal) and not approximation.is_matrix:
        # A diagonal cannot show what correlated columns owe to those rows, so their true slopes are taken.
        residual[:] = problem.at(coef).gradient
    residual[:] = centre_gradient(residual, approximation.centre)
    model_error = _model_error(problem) * max(abs(decrease), abs(step.decrease)) + effect.model_error
    bound = math.inf
    if not approximation.is_matrix:
        bound = ridge_bound(problem, penalty.steepest(coef, residual), approximation.diagonal)
    is_bound = model_error + bound <= target
    gap = model_error + (bound if is_bound else approximation.estimate_gap(coef, residual))

    fading_diagonal = effect.fading_diagonal * (1.0 if approximation.origin is point.curvature else FADED_RATIO)
    finding: Finding = "done"
    if _is_carried(effect.faded_diagonal, approximation, problem, _BOUND_SLACK * penalty.l2 if is_bound else 0.0):
        finding = "stale"
    elif _is_carried(fading_diagonal, approximation, problem):
        finding = "fading"
    elif not gap <= target:
        finding = "far"
    elif effect.n_shifted:
        finding = "shifting"
    return Verdict(finding, coef, point.value - decrease, gap, is_bound, effect.n_shifted > 0)


def hidden_step(problem: Problem, coef: np.ndarray, approximation: Approximation, target: float) -> np.ndarray | None:
    """Return a step whose gain no Hessian can show, if it may exceed `target`. No fit is done while it gains."""
    least_gain = _HIDDEN_SHARE * target
    direction = _uncancelling_step(problem, coef, approximation.centre, least_gain)
    if direction is None and approximation.is_matrix and problem.penalty.has_l1:
        direction = _closing_step(problem, coef, least_gain)
    if direction is None and approximation.unresolved_step:
        direction = approximation.unresolved_step(least_gain)
    return direction


def _uncancelling_step(problem: Problem, coef: np.ndarray, centre: np.ndarray, least_gain: float) -> np.ndarray | None:
    """Return a step that takes to zero the coefficients which the intercept cancels.

    A column that is constant but for its flat rows has a centred gradient of pure rounding error, so the methods give
    it false curvature. That also hides the penalty's pull on its coefficient.
    """
    penalty = problem.penalty
    if not max(centre.max(initial=0), -centre.min(initial=0)) > _LARGE_CENTRE:
        return None
    direction = np.zeros_like(coef)
    direction[:-1] = np.where(np.abs(centre[:, None] * coef[:-1]) > _CANCELLING_SCORE, -coef[:-1], 0.0)
    direction = penalty.confine(coef + direction) - coef
    held_back = penalty.l1_value(direction) + 0.5 * float(np.vdot(penalty.l2 * direction, direction))
    return uncentre_step(direction, centre) if held_back > least_gain else None


def _closing_step(problem: Problem, coef: np.ndarray, least_gain: float) -> np.ndarray | None:
    """Return a step that closes huge gaps among a feature's coefficients, under an L1 penalty.

    Classes whose scores are so far apart have no curvature between them, while the penalty falls as they close.
    Coefficients that are near each other move together, and zero stays where it is.
    """
    penalty = problem.penalty
    widest = _FAR_SCORE * problem.data.stats.scale[:, None]
    if not (np.abs(coef[:-1]) > widest).any():
        return None
    with_zero = np.column_stack([coef[:-1], np.zeros(len(widest))])
    order = with_zero.argsort(axis=1)
    ascending = np.take_along_axis(with_zero, order, axis=1)
    gaps = np.diff(ascending, axis=1, prepend=ascending[:, :1])
    moves = np.empty_like(with_zero)
    np.put_along_axis(moves, order, -np.where(gaps > widest, gaps - _KEPT_GAP * widest, 0.0).cumsum(axis=1), axis=1)
    direction = np.zeros_like(coef)
    direction[:-1] = moves[:, :-1] - moves[:, -1:]
    end = penalty.confine(coef + direction)
    return end - coef if penalty.l1_change(end, coef) > least_gain else None


def examine_dual(
    models: Models, coef: np.ndarray, slopes: np.ndarray, relative_gap: float, subset: duality.Subset | None = None
) -> tuple[np.ndarray, duality.Gaps]:
    """Return which models are done at `coef`, by the dual point `slopes`, and their gaps. See `duality.measure`."""
    gaps = duality.measure(models, coef, slopes, shift_limit(relative_gap), subset)
    return is_done(gaps.value, gaps.gap, gaps.n_shifted, relative_gap), gaps


def is_done(value: Any, gap: Any, n_shifted: Any, relative_gap: float) -> Any:
    """Judge one model or many by a bound on the gap, and by the count of rows that are past `shift_limit`."""
    return (gap <= relative_gap * value) & (value > 0) & (value < math.inf) & (n_shifted == 0)
