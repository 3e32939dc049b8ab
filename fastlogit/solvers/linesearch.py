"""How far to go along a step.

The whole step is tried first, by an ordinary pass, and stands if it meets Armijo's condition. Otherwise the objective
is minimised along the line, on the rows' scores alone, until the strong Wolfe conditions hold (Nocedal and Wright,
Numerical Optimization, chapter 3). An outlier puts a kink in the line: the slope jumps where that row crosses the
boundary. Backtracking stops short of the kink, where the row has no curvature, so the next step hits it again. The
Wolfe conditions only hold inside it, and there the next Hessian sees the row.

A loss that is not convex backtracks instead. Its line may have several minima, and true corners, on which an exact
search would come to rest.
"""

import math
from typing import NamedTuple

import numpy as np

from ..backends.base import NOTHING, Want
from .problem import Point, Problem

ROUNDING = 1e-14  # the relative noise of a summed loss
_RESOLVED = 1e-9  # a relative decrease that a search can tell from that noise
_SUFFICIENT_DECREASE = 1e-3  # Armijo's constant
_FLAT_ENOUGH = 0.1  # Wolfe's: the share of the first slope that may remain
_STILL_STEEP = 0.25  # after a whole step. In the loss's exponential tail 1 / e remains, and longer steps pay.
_MILD_OVERSHOOT = 0.1  # of a failed length: a parabola's vertex beyond this share is worth one trial
_GROWTH = 4.0  # of the length, until the minimum is bracketed
_SHRINKAGE = 1e-3  # while the bracket starts at zero
_LONGEST_GUESS = 2.5  # for the next step's first trial
_MAX_ROUNDS = 40
_BLIND_LENGTHS = (1.0, 1 - 1e-8, 1 - 1e-4, 0.9, 0.5)
_BLIND_GAIN = 0.05


class Found(NamedTuple):
    point: Point
    length: float
    next_length: float  # a good first trial for the next step, while far from the optimum


class _Trial(NamedTuple):
    length: float
    rise: float  # of the objective, from length zero
    slope: float  # just past this length
    loss_slope: float


def search(
    problem: Problem,
    point: Point,
    direction: np.ndarray,
    *,
    length: float = 1.0,
    extends: bool = False,
    skips_trial: bool = False,
    want: Want = NOTHING,
) -> Found | None:
    """Return a lower point along `direction`, or None. Only a search that `extends` goes past `length`.

    One that `skips_trial` expects the whole step to miss, and saves its pass.
    """
    penalty = problem.penalty
    if not penalty.is_smooth:
        length = 1.0  # the step ends on kinks and bounds
    slope = float(np.vdot(point.gradient, direction)) + penalty.l1_change(point.coef, point.coef + direction)
    if not slope < 0:
        return None
    if skips_trial and problem.family.link.is_convex and -slope > _RESOLVED * point.value:
        return _at_minimum(problem, point, direction, slope, _minimise_on_line(problem, point, direction, length), want)
    first = problem.at(penalty.confine(point.coef + length * direction), want)
    rise = first.value - point.value
    found = None
    if rise <= _SUFFICIENT_DECREASE * length * slope or max(rise, -slope) <= ROUNDING * point.value:
        end_slope = float(np.vdot(first.gradient, direction)) + _l1_slope(problem, first.coef, direction)
        # Where curvature fades along the step, as it does while margins grow, Newton's steps fall short.
        steepness = min(end_slope / slope, 0.5)
        found = Found(first, length, min(max(length / (1 - steepness), 1.0), _LONGEST_GUESS))
        if not (extends and steepness > _STILL_STEEP and _longest(problem, point.coef, direction) > _LONGEST_GUESS):
            return found
    if not extends and math.isfinite(rise):
        # A mild overshoot is a parabola's, and its vertex costs one pass where the exact search costs two.
        vertex = -slope * length**2 / (2 * (rise - slope * length))
        if vertex > _MILD_OVERSHOOT * length:
            first = problem.at(penalty.confine(point.coef + vertex * direction), want)
            if first.value - point.value <= _SUFFICIENT_DECREASE * vertex * slope:
                return Found(first, vertex, 1.0)
    if not problem.family.link.is_convex:
        return found or _backtrack(problem, point, direction, length * slope, length)
    best = _minimise_on_line(problem, point, direction, length)
    if not best or (found and best == length):
        return found
    del first, found  # to free their rows' curvature before the next pass
    return _at_minimum(problem, point, direction, slope, best, want)


def search_without_gradient(problem: Problem, point: Point, direction: np.ndarray, target: float) -> Found | None:
    """Return a point near the end of `direction` that gains a share of `target`, where the gradient is only noise."""
    for length in _BLIND_LENGTHS:
        trial = problem.at(problem.penalty.confine(point.coef + length * direction))
        if point.value - trial.value > _BLIND_GAIN * target:
            return Found(trial, 1.0, 1.0)
    return None


def _at_minimum(
    problem: Problem, point: Point, direction: np.ndarray, slope: float, best: float, want: Want
) -> Found | None:
    """Evaluate the length `best`, which the search on the scores has found. `slope` is that at length zero."""
    if not best:
        return None
    end = problem.at(problem.penalty.confine(point.coef + best * direction), want)
    if end.value - point.value <= ROUNDING * point.value:
        return Found(end, best, 1.0)
    # Along nearly collinear columns, a long step magnifies the rounding of the scores that the search relied on.
    return _backtrack(problem, point, direction, best * slope, best)


def _backtrack(problem: Problem, point: Point, direction: np.ndarray, expected: float, length: float) -> Found | None:
    """Halve a failed `length`, at which the tangent `expected` this change, until Armijo's condition holds."""
    while -expected > ROUNDING * point.value:
        length /= 2
        expected /= 2
        trial = problem.at(problem.penalty.confine(point.coef + length * direction))
        if trial.value - point.value <= _SUFFICIENT_DECREASE * expected:
            return Found(trial, length, 1.0)
    return None


def _l1_slope(problem: Problem, coef: np.ndarray, direction: np.ndarray) -> float:
    """Return the derivative of the L1 term along `direction`, from the right."""
    if not problem.penalty.has_l1:
        return 0.0
    signs = np.where(coef == 0, np.sign(direction), np.sign(coef))
    return float(np.dot(problem.penalty.l1[:, 0], signs * direction).sum())


def _longest(problem: Problem, coef: np.ndarray, direction: np.ndarray) -> float:
    """Return the length at which the line leaves the bounds."""
    if problem.penalty.bounds is None:
        return math.inf
    lower, upper = problem.penalty.bounds
    moving = direction != 0
    room = (np.where(direction > 0, upper, lower) - coef)[moving] / direction[moving]
    return max(float(room.min(initial=math.inf)), 1.0)


def _minimise_on_line(problem: Problem, point: Point, direction: np.ndarray, length: float) -> float:
    """Return a length near the minimum along `direction`, or zero if none lowers the objective."""
    penalty = problem.penalty
    line = problem.data.along(point.coef, direction)
    ridge_slope = float(np.vdot(penalty.l2 * point.coef, direction))
    ridge_curvature = float(np.vdot(penalty.l2 * direction, direction))
    longest = _longest(problem, point.coef, direction)

    def measure(lengths: np.ndarray) -> list[_Trial]:
        trials = []
        for t, loss, loss_slope in zip(lengths.tolist(), *line.at(lengths), strict=True):
            coef = point.coef + t * direction if penalty.has_l1 else point.coef
            rise = loss + t * (ridge_slope + 0.5 * t * ridge_curvature) + penalty.l1_change(point.coef, coef)
            slope = loss_slope + ridge_slope + t * ridge_curvature + _l1_slope(problem, coef, direction)
            trials.append(_Trial(t, rise, slope, loss_slope))
        return trials

    origin, *trials = measure(np.append(0.0, _first_lengths(length, longest, line.batch)))
    if not origin.slope < 0:
        return 0.0
    noise = ROUNDING * point.value
    flat = -_FLAT_ENOUGH * origin.slope
    low = origin._replace(rise=0.0)  # the objective is still falling here
    high = None  # and has turned before here
    for _ in range(_MAX_ROUNDS):
        trials = [trial._replace(rise=trial.rise - origin.rise) for trial in trials]
        for trial in trials:
            if trial.slope < 0 and trial.rise <= low.rise + noise:
                low = trial
            else:
                high = trial
                break
        ends = [end for end in (low, high) if end and end.length and end.rise <= noise]
        if settled := [end for end in ends if abs(end.slope) <= flat]:
            return min(settled, key=lambda end: end.rise).length
        if high is None:
            if low.length >= longest:
                break
            lengths = np.minimum(low.length * _GROWTH ** np.arange(1, line.batch + 1), longest)
        elif ends and high.loss_slope - low.loss_slope <= flat:  # only the penalty turns between them
            return min(ends, key=lambda end: end.rise).length
        else:
            lengths = _inner_lengths(low, high, line.batch)
        if not len(lengths):
            break
        trials = measure(np.unique(lengths))
    return high.length if high and high.rise < low.rise - noise else low.length


def _first_lengths(length: float, longest: float, batch: int) -> np.ndarray:
    powers = np.arange(batch) - batch // 2
    return np.unique(np.minimum(length * 2.0**powers, longest))


def _inner_lengths(low: _Trial, high: _Trial, batch: int) -> np.ndarray:
    """Return lengths to try inside a bracket: one for each shape that the line may have, and a grid if that is free."""
    width = high.length - low.length
    is_wide = high.length > _GROWTH**2 * low.length
    middle = max(math.sqrt(low.length * high.length), _SHRINKAGE * high.length) if is_wide else low.length + width / 2
    lengths = [middle, *np.linspace(low.length, high.length, batch // 2 + 2)]
    turn = high.slope - low.slope
    if 0 < turn < math.inf and math.isfinite(high.rise):
        parabola = low.length - low.slope * width / turn
        # The two tangents meet at a kink, and this far before `high` where the loss grows exponentially.
        back = (high.rise - low.rise - low.slope * width) / turn
        lengths.append(parabola)
        if 0 < back < width:
            lengths += list(high.length - np.geomspace(back, width, batch // 2 + 3))
    inner = np.array(lengths)
    return inner[(inner > low.length) & (inner < high.length)]
