"""The plain likelihood of rows in memory: its information matrices, and its maximum to full precision."""

from functools import cached_property
from typing import Any

import numpy as np

from ..backends.memory import Memory
from ..core import links
from ..solvers.hessian import build_work
from ..solvers.linesearch import ROUNDING, search
from ..solvers.newton import Settings
from ..solvers.penalty import elastic_net
from ..solvers.problem import Point, Problem
from ..solvers.strategy import solve
from .information import Factor, Space
from .row_sums import gram

# Newton decrements, in squared standard errors, at which to take the information and a last step. The
# information is then off by at most their root, and that only for a column with a handful of rows.
_DECREMENT, _CHEAP_DECREMENT = 1e-12, 1e-20
_CHEAP_WORK = 2e7
_MAX_STEPS = 50


def null_start(data: Any, link: Any, intercept: bool) -> np.ndarray:
    """Return the coefficients with which a binary model predicts the share of its positive class."""
    coef, totals = np.zeros((data.n_features + 1, 1)), data.class_weights()
    coef[-1] = links.curve(link).quantile(totals[1] / totals.sum()) if intercept else 0.0
    return coef


class Watched(Problem):
    """Remembers its best point, so that what follows a solver need not pass over the data again."""

    best: Point | None = None

    def at(self, coef: np.ndarray) -> Point:
        if self.best is not None and np.array_equal(coef, self.best.coef):
            return self.best
        point = super().at(coef)
        if point.value < (self.best.value * (1 + ROUNDING) if self.best else np.inf):
            self.best = point
        return point


class Likelihood:
    def __init__(self, data: Memory, link: Any, intercept: bool, reference: int = 0) -> None:
        self.link, self.curve, self.matrix = link, links.curve(link), data.matrix
        self.space = Space(data.matrix, data.n_outputs, intercept, reference, data.sketch)
        self.data = self.space.adopt(data, link)
        self.problem = Watched(self.data, elastic_net(data.n_features, 0.0, fit_intercept=intercept))

    @cached_property
    def weight(self) -> np.ndarray:
        """The back end's weights, whose mean is 1."""
        return self.data.targets.weight if len(self.data.targets.weight) else np.ones(self.data.n_rows)

    def scores(self, coef: np.ndarray) -> np.ndarray:
        return self.matrix.scores(coef, self.data.targets.offset)

    def information(self, coef: np.ndarray, observed: bool) -> Factor:
        # The back end has the observed curvature of a convex link, and the expected one of any other.
        if links.is_logit(self.link) or observed == self.curve.is_convex:
            hessian = self.space.hessian(self.data, coef)
        else:
            bend = self.curve.information(self.scores(coef)[0], self.data.targets.y, observed)
            hessian = gram(self.matrix, self.space, np.where(self.weight > 0, self.weight * bend, 0.0))
        if not np.isfinite(hessian).all():
            raise ValueError("Input X contains a value too large: its square overflows. Rescale its columns.")
        return Factor(hessian)

    def polish(self, point: Point) -> tuple[Point, Factor]:
        """Return the optimum to full precision, and the observed information there if that is positive."""
        is_cheap = build_work(self.data, False, self.data.n_rows) < _CHEAP_WORK
        goal, previous, fisher = _CHEAP_DECREMENT if is_cheap else _DECREMENT, np.inf, None
        if not (is_cheap and self.curve.is_convex):  # sampled Hessians get there for less than an exact one
            point = self.problem.at(solve(self.problem, point.coef, Settings(goal / point.value, 200)).coef)
        if not self.curve.is_convex:
            fisher = self.information(point.coef, observed=False)
        for _ in range(_MAX_STEPS):
            factor, gradient = (
                self.information(point.coef, observed=True),
                self.space.gradient(point.gradient),
            )
            step = -(fisher if fisher and fisher.rank > factor.rank else factor).solve(gradient)
            decrement, move = -step @ gradient, self.space.expand(step)
            if decrement <= goal or previous / 2 < decrement < 1e-8:
                return point._replace(coef=point.coef + move), factor
            found = None if decrement < 1e-8 else search(self.problem, point, move, 1.0)
            if found is None and decrement > 1e-4:
                break
            point, previous = found.point if found else self.problem.at(point.coef + move), decrement
        raise ValueError("The likelihood has no smooth maximum near this fit, so it has no standard errors.")
