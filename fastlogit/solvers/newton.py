"""The Newton driver. It owns the stop rule; a model supplies the steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .linesearch import ROUNDING, search
from .problem import Point, Problem, centre_gradient, uncentre_step

Stop = Literal["converged", "max_iter", "stalled", "unbounded", "overflow"]

# Below this relative gap the gradient is mostly rounding error.
FULL_PRECISION = 1e-22
# An estimate below this, on a line where the value no longer falls, is as good as float64 can show.
_RESOLUTION = 1e-11
# With no penalty, a loss this far below the total weight means that the classes are separated.
_VANISHED = 1e-10
CHEAP_STEP = 0.25  # what an epoch, or a cheap step after the tenth, counts toward max_iter
_PROBE = 1e-3  # of a column's usual size: a step this short still finds a hidden gap of 1e-6


@dataclass(frozen=True)
class Settings:
    gap: float = 1e-6  # the promised relative distance to the optimum's value
    max_iter: float = 100
    method: str = "auto"
    seed: int = 0
    final: bool = True  # whether the result is the answer, or only a start for more work
    near: bool = True  # whether a given start may be near the optimum, or is only better than zero
    report: Callable[[float, float], None] | None = None  # hears the value and the estimated gap

    @property
    def is_free(self) -> bool:
        """Whether shortcuts are allowed. Someone who asks for a few iterations gets plain Newton steps."""
        return self.max_iter >= 10


class Result(NamedTuple):
    coef: np.ndarray
    value: float
    gap: float  # estimated, relative
    n_iter: float
    stop: Stop


class Step(NamedTuple):
    direction: np.ndarray
    gap: float  # a cautious estimate of the point's distance to the optimum's value
    certain: bool = False  # the estimate is a bound
    exact: bool = False  # from the exact Hessian, so worth taking even once the gap is small
    is_cheap: bool = False  # it needed no new Hessian matrix, nor a long solve


class Model(ABC):
    """A quadratic model of the problem about the current point."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def step(self, point: Point, target: float) -> Step:
        """Return a descent step. Its gap must be trustworthy if it is at most `target`."""

    def moved(self, old: Point, new: Point, length: float) -> None:  # noqa: B027
        """Hear that `length` times the last step was taken."""

    @abstractmethod
    def sharpen(self) -> bool:
        """Become more exact after a failed step; return False if there is no way left."""


def minimise(model: Model, point: Point, settings: Settings) -> Result:
    """Take damped Newton steps from `point` until the estimated relative gap is within the settings'."""
    problem, n_iter, length = model.problem, 0.0, 1.0
    floor = 0.0 if problem.penalty.convexity > 0 else _VANISHED * problem.data.class_weights().sum()
    previous = math.inf
    while True:
        if not math.isfinite(point.value + point.gradient.sum()):
            return Result(point.coef, point.value, math.inf, n_iter, "overflow")
        if point.value <= floor and not problem.penalty.l1[:-1].all():
            return Result(point.coef, point.value, math.inf, n_iter, "unbounded")
        target = max(settings.gap, FULL_PRECISION) * point.value
        try:
            step = model.step(point, target)
        except OverflowError:
            return Result(point.coef, point.value, math.inf, n_iter, "overflow")
        gap = step.gap / point.value if point.value else 0.0
        if settings.report:
            settings.report(point.value, gap)
        if not math.isfinite(gap):
            if model.sharpen():
                continue
            return Result(point.coef, point.value, math.inf, n_iter, "overflow")
        # Near the limit of precision, an estimate that has stopped shrinking is noise.
        done, previous = step.gap <= target or 0.5 * previous < gap < ROUNDING, gap
        found = None
        if not done:
            if n_iter >= settings.max_iter:
                return Result(point.coef, point.value, gap, n_iter, "max_iter")
            found = search(problem, point, step.direction, length if gap > 0.05 and settings.is_free else 1.0)
            if found is None and gap > _RESOLUTION:
                if model.sharpen():
                    continue
                return Result(point.coef, point.value, gap, n_iter, "stalled")
        if found is None:
            trusted = step.certain or not settings.final or n_iter >= settings.max_iter
            freed = None if trusted else _release(problem, point, target)
            if freed is None:
                if done and step.exact and n_iter < settings.max_iter:
                    point = _polish(problem, point, step.direction)
                return Result(point.coef, point.value, gap, n_iter, "converged")
            model.moved(point, freed, 0.0)
            point, length, previous = freed, 1.0, math.inf
        else:
            model.moved(point, found.point, found.length)
            point, length = found.point, found.next_length
        n_iter += CHEAP_STEP if step.is_cheap and n_iter >= 10 else 1


def _polish(problem: Problem, point: Point, direction: np.ndarray) -> Point:
    trial = problem.at(problem.penalty.confine(point.coef + direction))
    return trial if trial.value <= point.value * (1 + ROUNDING) else point


def _release(problem: Problem, point: Point, target: float) -> Point | None:
    """Return a better point if an outlier's curvature is holding a coefficient back.

    One huge, well-classified entry can swamp its column's curvature, so that Newton's estimate is tiny far
    from the optimum. The gradient then looks large beside the column's usual entries: try a step of their size.
    """
    penalty = problem.penalty
    if np.vdot(point.gradient, point.gradient) <= 2 * penalty.convexity * target:
        return None  # the L2 term alone shows that nothing is hidden
    size, centre = problem.data.sketch.typical
    centre = centre * penalty.can_centre
    slope = centre_gradient(point.gradient, centre)[:-1]
    pull = np.abs(slope) - penalty.l1[:-1] if penalty.has_l1 else np.abs(slope)
    gain = (np.maximum(pull, 0.0) / np.sqrt(point.value * size[:, None] ** 2 + penalty.l2[:-1])).ravel()
    suspects = np.flatnonzero(gain > math.sqrt(max(20 * target, 1e-7 * point.value)))
    for at in suspects[np.argsort(-gain[suspects])[:4]]:
        j, k = divmod(at, slope.shape[1])
        move = np.zeros(problem.shape)
        move[j, k] = -math.copysign(_PROBE / size[j], slope[j, k])
        coef = penalty.admit(point.coef + uncentre_step(move, centre))
        if coef[j, k] != point.coef[j, k] and (trial := problem.at(coef)).value < point.value * (1 - 1e-8):
            return trial
    return None
