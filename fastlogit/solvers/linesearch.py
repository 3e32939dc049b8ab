"""Backtracking along a step."""

import math
from typing import NamedTuple

import numpy as np

from .problem import Point, Problem

ROUNDING = 1e-14  # the relative noise of a summed loss
_SUFFICIENT_DECREASE = 1e-3
_MAX_TRIALS = 25


class Found(NamedTuple):
    point: Point
    length: float
    next_length: float  # a good first trial for the next step, while far from the optimum


def search(problem: Problem, point: Point, direction: np.ndarray, length: float) -> Found | None:
    """Return the first point along `direction` that lowers the value enough, or None."""
    penalty = problem.penalty
    slope = float(np.vdot(point.gradient, direction))
    if not penalty.is_smooth:
        length = 1.0  # the step ends on kinks and bounds
        slope += float(
            np.vdot(np.abs(point.coef + direction) - np.abs(point.coef), penalty.l1 + np.zeros(problem.shape))
        )
    if not slope < 0:
        return None
    for n_failed in range(_MAX_TRIALS):
        coef = point.coef + (direction if length == 1.0 else length * direction)
        trial = problem.at(penalty.confine(coef))
        rise = trial.value - point.value
        if rise <= _SUFFICIENT_DECREASE * length * slope or (
            not n_failed and max(rise, -slope) <= ROUNDING * point.value
        ):
            # Where curvature fades along the step, as it does while margins grow, Newton's steps fall short.
            left = min(float(np.vdot(trial.gradient, direction)) / slope, 0.5)
            return Found(trial, length, min(max(length / (1 - left), 1.0), 2.5))
        # The minimum of the parabola through both values, kept from collapsing at an outlier's kink.
        vertex = -slope * length / (2 * (rise - slope * length)) if math.isfinite(rise) else 0.0
        length *= min(max(vertex, 0.1 ** (1 + n_failed // 3)), 0.5)
        if -slope * length <= 0.01 * ROUNDING * point.value:
            break
    return None
