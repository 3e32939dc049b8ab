"""The plain likelihood of rows in memory: its information matrices, and its maximum to full precision."""

import numpy as np

from ..backends.base import Backend
from ..core import costs
from ..core.families import row_weights
from ..solvers.penalty import elastic_net
from ..solvers.problem import Point, Problem
from ..solvers.solve import solve
from ..solvers.steps import Settings
from .information import Factor, Space

# Newton decrements, in squared standard errors, at which to take the information and a last step. The
# information is then off by at most their root, and that only for a column with a handful of rows.
_DECREMENT = 1e-12
_CHEAP_DECREMENT = 1e-20
_LARGEST_LAST_DECREMENT = 1e-4  # more is left only where the maximum is a kink
_MAX_ITER = 200


class Likelihood:
    def __init__(self, data: Backend, intercept: bool, reference: int = 0) -> None:
        self.data = data
        self.family = data.family
        assert data.local is not None
        self.matrix, self.targets = data.local
        self.weight = row_weights(self.targets)  # their mean is 1
        self.space = Space(data.stats, data.family, intercept, reference)
        self.problem = Problem(data, elastic_net(self.matrix.shape[1], 0.0, fit_intercept=intercept))

    def scores(self, coef: np.ndarray) -> np.ndarray:
        return self.matrix.scores(coef, self.targets.offset)

    def information(self, coef: np.ndarray, observed: bool) -> Factor:
        curvature = self.data.evaluate(coef).curvature
        return self._factor(self.space.hessian(curvature.observed() if observed else curvature.expected()))

    def _factor(self, hessian: np.ndarray) -> Factor:
        if not np.isfinite(hessian).all():
            raise ValueError("Input X contains a value too large: its square overflows. Rescale its columns.")
        return Factor(hessian)

    def polish(self, point: Point) -> tuple[Point, Factor]:
        """Return the optimum to full precision, and the observed information there."""
        is_cheap = costs.affords_full_precision(self.data.sizes, self.family.hessian_shape())
        goal = _CHEAP_DECREMENT if is_cheap else _DECREMENT
        point = self.problem.at(solve(self.problem, point.coef, Settings(goal / point.value, _MAX_ITER)).coef)
        factor = self._factor(self.space.hessian(point.curvature.observed()))
        gradient = self.space.gradient(point.gradient)
        step = -factor.solve(gradient)
        if not -step @ gradient <= _LARGEST_LAST_DECREMENT:
            raise ValueError("The likelihood has no smooth maximum near this fit, so it has no standard errors.")
        return point._replace(coef=point.coef + self.space.expand(step)), factor
