"""Newton's method with the exact Hessian, in float64: the safe method for a smooth penalty.

Each step solves H d = -g by Cholesky (Nocedal and Wright, Numerical Optimization, chapter 3). A loss that is not
convex takes Fisher's expected Hessian, which converges only linearly, until the true one is positive definite.
"""

import math
from functools import partial

import numpy as np

from ..backends.base import NOTHING, Curvature, Want
from . import hessian
from .collinear import collinear_step
from .problem import Point, Problem, centre_gradient, uncentre_step
from .steps import NEAR, Approximation, Method, Step

# How many times the gap may exceed r' H^-1 r / 2, for a residual gradient r.
MARGIN = 2.0
UNRESOLVED_MARGIN = 1e3  # where columns are collinear down to the factor's jitter


class NewtonCholesky(Method):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._sampler = hessian.Sampler(problem, problem.family.hessian_shape(), is_exact=True)
        self._last_decrease = math.inf

    @property
    def want(self) -> Want:
        return NOTHING if self._barrier else Want(self._sampler.request())

    def _factor(self, curvature: Curvature) -> hessian.Factored:
        problem = self.problem
        sampler = self._sampler
        self.work += sampler.work
        return hessian.Factored(
            hessian.build(problem.family, problem.penalty, curvature, sampler.request(), sampler.centre)
        )

    def step(self, point: Point, target: float) -> Step:
        problem = self.problem
        centre = self._sampler.centre
        factored = None
        if not (problem.family.link.is_convex or self._barrier) and self._last_decrease < NEAR * point.value:
            factored = self._factor(point.curvature.observed())
        if factored is None or not factored.is_resolved or factored.diagonal.min() < 0:
            factored = self._factor(self._curvature(point))
        gradient = centre_gradient(point.gradient, centre)
        step = -factored.solve(gradient)
        decrease = -0.5 * float(np.vdot(step, gradient))
        self._last_decrease = decrease
        direction = uncentre_step(problem.balance(step), centre)
        if self._barrier:
            return Step(direction, decrease, 0.0, None)
        margin = MARGIN if factored.is_resolved else UNRESOLVED_MARGIN

        def estimate_gap(coef: np.ndarray, residual: np.ndarray) -> float:
            return margin * 0.5 * abs(float(np.vdot(residual, factored.solve(residual))))

        approximation = Approximation(
            point.curvature, centre, factored.diagonal, factored.unshared, estimate_gap, is_matrix=True
        )
        if not factored.is_resolved:
            approximation = approximation._replace(
                unresolved_step=partial(collinear_step, problem, point, centre, factored, True)
            )
        return Step(direction, decrease, 0.0, approximation)
