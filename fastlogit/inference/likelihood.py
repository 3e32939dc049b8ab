"""The likelihood of rows in memory, with any L2 penalty: its information, and its maximum to full precision."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backends.base import Curvature
from ..core import costs
from ..core.families import row_weights
from ..solvers.linesearch import search
from ..solvers.problem import Point, Problem
from ..solvers.solve import solve
from ..solvers.steps import Settings
from .information import Factor, Space
from .progress import tracked

# Newton decrements, in squared standard errors, at which to take the information and a last step. The
# information is then off by at most their root, and that only for a column with a handful of rows.
_DECREMENT = 1e-12
CHEAP_DECREMENT = 1e-20
_LARGEST_LAST_DECREMENT = 1e-4  # more is left only where the maximum is a kink
_MAX_ITER = 200
_LARGEST_EFFECT = 1e3  # of a column on the scores: a fit with a larger one has drifted


def intercept_only_loss(class_weights: Sequence[float]) -> float:
    """Return the loss of the model that gives each class its share of the weight as its probability."""
    total = sum(class_weights)
    return -sum(weight * math.log(weight / total) for weight in class_weights if weight)


class _Step(NamedTuple):
    """Newton's step from a point."""

    point: Point
    move: np.ndarray
    factor: Factor
    decrement: float

    def taken(self) -> tuple[Point, Factor]:
        """Return the optimum and its information, if this step is the last. It changes only the coefficients."""
        if not self.decrement <= _LARGEST_LAST_DECREMENT:
            raise ValueError("The likelihood has no smooth maximum near this fit, so it has no standard errors.")
        return self.point._replace(coef=self.point.coef + self.move), self.factor


class Likelihood:
    def __init__(self, problem: Problem, reference: int = 0) -> None:
        self.problem = problem
        self.data = data = problem.data
        self.family = data.family
        assert data.local is not None
        self.matrix, self.targets = data.local
        self.weight = row_weights(self.targets)  # their mean is 1
        self.space = Space(data.stats, data.family, problem.penalty.fit_intercept, reference)
        self._is_cheap = costs.affords_full_precision(data.sizes, data.family.hessian_shape())
        self._goal = CHEAP_DECREMENT if self._is_cheap else _DECREMENT

    def information(self, curvature: Curvature) -> Factor:
        """Return the factor of the Hessian that has this curvature of the loss, and the penalty's."""
        hessian = self.space.hessian(curvature)
        if not np.isfinite(hessian).all():
            raise ValueError("Input X contains a value too large: its square overflows. Rescale its columns.")
        if not self.problem.penalty.is_absent:
            self._add_penalty(hessian)
        return Factor(hessian)

    def _add_penalty(self, hessian: np.ndarray) -> None:
        space = self.space
        l2 = self.problem.penalty.l2[:, 0]
        n_outputs = len(space.outputs)
        coupling = np.eye(n_outputs)
        if self.problem.is_symmetric:  # the penalty is on each class's distance from the mean of all K classes
            coupling -= 1 / self.family.n_outputs
        features = np.arange(len(l2) - 1)
        blocks = hessian.reshape(n_outputs, space.width, n_outputs, space.width)
        blocks[:, features, :, features] += l2[:-1, None, None] * coupling
        if l2[-1]:  # LIBLINEAR's model of two classes penalises the intercept of the uncentred columns
            uncentring = np.append(-space.centre, 1.0)
            hessian += l2[-1] * np.outer(uncentring, uncentring)

    def _newton_step(self, point: Point, curvature: Curvature) -> _Step:
        factor = self.information(curvature)
        gradient = self.space.gradient(point.gradient)
        step = factor.solve(gradient)
        return _Step(point, self.space.expand(-step), factor, float(step @ gradient))

    def polish(self, point: Point) -> tuple[Point, Factor]:
        """Return the optimum to full precision, and the observed information there."""
        if self._is_cheap:
            step = self._newton_step(point, point.curvature.observed())
            if step.decrement <= self._goal and not len(step.factor.dropped):  # as after most fits of this size
                return step.taken()
        point = self.problem.at(solve(self.problem, point.coef, Settings(self._goal / point.value, _MAX_ITER)).coef)
        return self._newton_step(point, point.curvature.observed()).taken()

    def polish_singular(self, point: Point) -> tuple[Point, Factor]:
        """Do the same for what separation has left of a problem, where many directions are flat.

        The solvers can drift far along those, until rounding spoils the scores. Pivoting holds them still. The fit
        itself may have drifted, and then it is no start.
        """
        problem = self.problem
        if (np.abs(point.coef[:-1]) * self.data.stats.typical_size[:, None]).max(initial=0) > _LARGEST_EFFECT:
            point = problem.at(problem.null())
        for _ in tracked(range(_MAX_ITER), "Newton's steps"):
            step = self._newton_step(point, point.curvature)
            if step.decrement <= self._goal or not (found := search(problem, point, problem.balance(step.move))):
                break
            point = found.point
        # The steps of a loss that is not convex have used the expected information.
        return (step if self.family.link.is_convex else self._newton_step(point, point.curvature.observed())).taken()
