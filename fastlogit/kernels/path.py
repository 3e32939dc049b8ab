"""A run of elastic-net fits at falling strengths, with no return to Python. solvers/active_set.py drives it.

Each point is predicted from those before, and corrected by Newton steps on a Hessian that may be some points old.
The kernel only proposes: it stops at a point when it expects the finish to accept it.
"""

import math
from typing import NamedTuple

import numpy as np

from .columns import Sweep, sweep
from .faces import Face, Loss, UnitPenalty, admit, make_face, rebuild, step
from .floats import TINY
from .jit import helper, kernel
from .passes import clear, combine, copy

HISTORY = 3  # points from which the next is predicted
_LONGEST_STRIDE = 0.4  # in the logarithm of the strength: a prediction goes no further
_MOST_SWEEPS = 60  # for one point
_MOST_CORRECTIONS = 4  # of its dual point
_ROUNDING = 1e-13  # of the objective
_FAR = 0.05  # a relative decrease
_SHORTFALL = 1.15  # a step's gain over its promise; in the loss's exponential tail it is 1.26
_REACH = 1.6
_SHORTENING = 0.3  # of a step that has failed
_FRESH_RATE = 1e-4  # by which a step on a new Hessian shrinks the decrease, near the optimum
_LAST_RATE = 1e-3  # by which the decrease is expected to shrink, when foreseeing the last step
_FREE_WORK = 2e4  # a Hessian this cheap is built at every step
_SLOW_RATE = 0.1  # a Hessian that does worse than this is built again, whatever that costs


class Points(NamedTuple):
    """The first axis is the point. The first `n_known` of them are given."""

    n_known: int
    strengths: np.ndarray
    coefs: np.ndarray  # where each was last evaluated
    gradients: np.ndarray  # of the loss there
    proposals: np.ndarray  # one step further on
    slopes: np.ndarray  # a dual point for each point that is not given
    n_sweeps: np.ndarray
    ends_fresh: bool  # whether each point's last step takes a new Hessian, which squares its error


class Costs(NamedTuple):
    """The work of a sweep and of a Hessian of m coefficients, as polynomials in m, lowest power first."""

    sweep: tuple[float, float, float, float]
    hessian: tuple[float, float, float, float]
    capacity: int  # the most coefficients that may be in use


class Scratch(NamedTuple):
    coef: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    move: np.ndarray


@helper(forceinline=True)
def _polynomial(terms: tuple[float, float, float, float], m: int) -> float:
    return terms[0] + m * (terms[1] + m * (terms[2] + m * terms[3]))


@helper(fastmath={"contract", "reassoc"})
def _penalty_value(penalty: UnitPenalty, coef: np.ndarray) -> float:
    value = 0.0
    for k in range(len(coef)):
        for j in range(coef.shape[1]):
            value += penalty.l1[j] * abs(coef[k, j]) + 0.5 * penalty.l2[j] * coef[k, j] ** 2
    return value


@helper
def _expected_gap(penalty: UnitPenalty, strength: float, coef: np.ndarray, gradient: np.ndarray) -> float:
    """Estimate from above the penalty's terms of the duality gap; gaps.py has them exactly."""
    gap = 0.0
    l1_value = 0.0
    worst_ratio = 1.0
    for k in range(len(coef)):
        for j in range(coef.shape[1] - 1):
            w = coef[k, j]
            g = gradient[k, j]
            l1 = strength * penalty.l1[j]
            l2 = strength * penalty.l2[j]
            if w:
                residual = abs(g + l2 * w + math.copysign(l1, w))
            elif abs(g) > l1 and (l1 or l2):
                residual = abs(g) - l1
            else:
                continue
            if l2:
                gap += residual**2 / (2 * l2)
            elif l1:
                gap += residual * abs(w)
                l1_value += l1 * abs(w)
                worst_ratio = max(worst_ratio, abs(g) / l1)
    return gap + (worst_ratio - 1) * l1_value + (worst_ratio - 1) ** 2 * strength


@helper
def _extrapolate(points: Points, at: int, out: Scratch) -> None:
    """Extend the polynomial through the last few points' coefficients and gradients to the strength of point `at`."""
    strengths = points.strengths
    stride = math.log(strengths[at - 1] / strengths[at])
    first = at - 1
    while first > max(at - HISTORY, 0) and stride < _LONGEST_STRIDE:
        if not stride / 2 < math.log(strengths[first - 1] / strengths[first]) < _LONGEST_STRIDE:
            break
        first -= 1
    clear(out.coef)
    clear(out.gradient)
    for known in range(first, at):
        weight = 1.0  # Lagrange's
        for other in range(first, at):
            if other != known:
                weight *= math.log(strengths[at] / strengths[other]) / math.log(strengths[known] / strengths[other])
        combine(weight, points.coefs[known], 1.0, out.coef)
        combine(weight, points.gradients[known], 1.0, out.gradient)


@helper
def _certify(
    loss: Loss, penalty: UnitPenalty, target: float, points: Points, at: int, face: Face, scratch: Scratch
) -> bool:
    """Move a point's slopes along its last step until their gap should be within `target`. Return whether it is.

    Under L1 the gap is of first order in the gradient's error. But the slopes that the quadratic model predicts meet
    the optimality conditions exactly, however old its curvature, and differ from the true ones by the second order.
    """
    strength = points.strengths[at]
    proposal = points.proposals[at]
    product = Sweep(loss.family, loss.targets, face.origin, True)
    copy(points.coefs[at], scratch.coef)
    copy(points.gradients[at], scratch.gradient)
    for n_corrections in range(_MOST_CORRECTIONS):
        if _expected_gap(penalty, strength, proposal, scratch.gradient) <= target:
            return True
        if n_corrections:
            if not admit(loss, penalty, strength, scratch.gradient, face):
                return False
            step(penalty, strength, scratch.coef, scratch.gradient, face, proposal)
        copy(proposal, scratch.move)
        combine(-1.0, scratch.coef, 1.0, scratch.move)
        sweep(loss.columns, product, scratch.move, points.slopes[at - points.n_known], scratch.gradient)
        points.n_sweeps[at] += 1
        copy(proposal, scratch.coef)
    return False


@kernel
def shift_intercepts(sign: float, centre: np.ndarray, coef: np.ndarray) -> None:
    """Write the models in the rows of `coef` for centred columns, or with the sign -1 for the original ones."""
    for k in range(len(coef)):
        shift = 0.0
        for j in range(len(centre)):
            shift += centre[j] * coef[k, j]
        coef[k, len(centre)] += sign * shift


@kernel(_nrt=True)
def follow(loss: Loss, penalty: UnitPenalty, relative_gap: float, costs: Costs, points: Points) -> int:
    """Solve the points that are not given, in order. Return the number of the first that failed, or of all."""
    shape = points.coefs.shape[1:]
    weight = loss.targets.weight
    n_rows = len(loss.targets.y)
    face = make_face(shape[0], shape[1], n_rows, min(shape[0] * shape[1], costs.capacity))
    scratch = Scratch(np.empty(shape), np.empty(shape), np.empty((shape[0], n_rows)), np.empty(shape))
    end = _follow(loss, penalty, relative_gap, costs, points, face, scratch)
    for at in range(end - points.n_known):
        for k in range(shape[0]):
            for i in range(len(weight)):
                points.slopes[at, k, i] /= weight[i] + TINY
    return end


@helper
def _follow(
    loss: Loss, penalty: UnitPenalty, relative_gap: float, costs: Costs, points: Points, face: Face, scratch: Scratch
) -> int:
    evaluation = Sweep(loss.family, loss.targets, scratch.curvature, False)
    waste = math.inf  # the work that a new Hessian would have saved since the last one
    last_loss = math.inf  # at the last coefficients that were accepted
    for at in range(points.n_known, len(points.strengths)):
        strength = points.strengths[at]
        coef = points.coefs[at]
        gradient = points.gradients[at]
        trial = points.proposals[at]
        copy(points.coefs[at - 1], coef)
        is_predicted = at > points.n_known
        copy(points.proposals[at - 1] if is_predicted else coef, trial)
        if is_predicted:
            _extrapolate(points, at, scratch)
            if not admit(loss, penalty, strength, scratch.gradient, face):
                return at
            step(penalty, strength, scratch.coef, scratch.gradient, face, trial)
        value = last_loss + strength * _penalty_value(penalty, coef)
        decrease = math.inf
        while True:
            points.n_sweeps[at] += 1
            if points.n_sweeps[at] > _MOST_SWEEPS:
                return at
            trial_loss = sweep(loss.columns, evaluation, trial, points.slopes[at - points.n_known], gradient)
            trial_value = trial_loss + strength * _penalty_value(penalty, trial)
            if not trial_value <= value * (1 + _ROUNDING):
                if not value < math.inf:
                    return at
                share = 0.0 if is_predicted else _SHORTENING
                combine(1 - share, coef, share, trial)
                is_predicted = False
                waste = math.inf  # the face is no longer that of `trial`
                continue
            is_predicted = False
            # While margins grow, curvature fades along each step, which gains more than promised and falls short.
            is_short = decrease > _FAR * value and value - trial_value > _SHORTFALL * decrease
            last_loss = trial_loss
            value = trial_value
            copy(trial, coef)
            last_decrease = decrease
            is_fresh = waste + _FREE_WORK > _polynomial(costs.hessian, face.size[0])
            is_fresh |= points.ends_fresh and decrease * _LAST_RATE < relative_gap * value
            if is_fresh:
                if not rebuild(loss, penalty, strength, coef, scratch.curvature, face):
                    return at
                waste = 0.0
                last_decrease = math.inf
            if not admit(loss, penalty, strength, gradient, face):
                return at
            decrease = step(penalty, strength, coef, gradient, face, trial, _REACH if is_short else 1.0)
            if not decrease < math.inf:
                return at
            rate = decrease / last_decrease
            if decrease > _ROUNDING * value and rate > _FRESH_RATE:
                waste += _polynomial(costs.sweep, face.size[0]) * (1 - math.log(rate) / math.log(_FRESH_RATE))
                waste = math.inf if rate > _SLOW_RATE else waste
            may_end = not is_short and (is_fresh or not points.ends_fresh)
            target = relative_gap * value - decrease if may_end else -1.0
            if target > 0 and _certify(loss, penalty, target, points, at, face, scratch):
                break
            if target > 0:
                waste += _MOST_CORRECTIONS * _polynomial(costs.sweep, face.size[0])
    return len(points.strengths)
